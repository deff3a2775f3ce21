device: cuda
gpu_name: A10G
time_budget_s: 900
