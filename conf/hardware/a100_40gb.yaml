# The same chip as a100, with less and slower memory.
defaults:
  - a100
  - _self_

datasheet:
  name: A100-SXM-40GB
  memory_gb: 40
  memory_bandwidth_gbytes_s: 1555
