device: cuda
gpu_name: A10G
time_budget_s: 900

# From third parties' tables, which disagree on the tensor rates (70 or 125). No prediction for this
# card has been checked against a measurement. Its link is PCIe 4.
datasheet:
  name: A10G
  memory_gb: 24
  memory_bandwidth_gbytes_s: 600
  peak_tflops: {fp32: 31.2, tf32: 35, fp16: 70, bf16: 70}
  sms: 80
  gpus_per_node: 1
  intra_node: {bandwidth_gbytes_s: 31, topology: ring}
