defaults:
  - b16
  - _self_

train_cache: true
filter_cache: true
