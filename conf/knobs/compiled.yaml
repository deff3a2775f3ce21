defaults:
  - eager
  - _self_

compile: true
