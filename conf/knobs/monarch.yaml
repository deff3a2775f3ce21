defaults:
  - cache
  - _self_

conv: monarch
