# The same chip as h100, with more and faster memory.
defaults:
  - h100
  - _self_

gpu_name: H200
datasheet:
  name: H200-SXM-141GB
  memory_gb: 141
  memory_bandwidth_gbytes_s: 4800
