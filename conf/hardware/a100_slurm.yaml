defaults:
  - a100
  - _self_

# Clusters name these differently: override them, or copy this file.
slurm:
  partition: a100
  gres: gpu:a100:${hardware.gpus_per_trial}
