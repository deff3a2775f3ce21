device: cuda
gpu_name: A100
time_budget_s: 900
