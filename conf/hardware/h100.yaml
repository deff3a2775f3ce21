device: cuda
gpu_name: H100
time_budget_s: 900
