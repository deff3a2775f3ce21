# A desktop card, for validating one configuration.
device: cuda
gpu_name: RTX 3060
time_budget_s: 300
