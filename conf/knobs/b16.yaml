defaults:
  - baseline
  - _self_

batch_size: 16
