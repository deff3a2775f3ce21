defaults:
  - cache
  - _self_

conv: flash
htm_subsample: 128
