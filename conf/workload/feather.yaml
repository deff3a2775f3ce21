# The feather trainer, in workload.cwd. Its HYDRA_* variables have nothing to do with Hydra.
defaults:
  - override /knobs: baseline

command: ["${trial:python}", -u, train.py]
env:
  HYDRA_TIME_BUDGET: ${trial:time_budget_s}
pass_knobs: none
knobs:
  batch_size: {env: HYDRA_BATCH_SIZE}
  hyena_layers: {env: HYDRA_HYENA_LAYERS}
  conv: {env: HYDRA_HYENA_FLASH_FFT, values: {fft: 0, flash: 1}}
  train_cache: {env: HYDRA_HYENA_TRAIN_CACHE, values: {off: 0, on: 1}}
  filter_cache: {env: HYDRA_HYENA_FILTER_CACHE, values: {off: 0, on: 1}}
  htm_subsample: {env: HYDRA_HTM_SUBSAMPLE}
min_tokens_per_s:
  A100: 200000
  A10G: 200000
