# For workload=predict: PyTorch's fully sharded data parallelism.
stack: pytorch
zero_stage: 3
gradient_bytes: 2
