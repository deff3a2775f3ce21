# A desktop card, for validating one configuration.
device: cuda
gpu_name: RTX 3060
time_budget_s: 300

# From third parties' tables; the tensor rates are derived, for fp32 accumulation. No prediction for
# this card has been checked against a measurement. Its link is PCIe 4.
datasheet:
  name: RTX-3060-12GB
  memory_gb: 12
  memory_bandwidth_gbytes_s: 360
  peak_tflops: {fp32: 12.74, tf32: 12.7, fp16: 25.5, bf16: 25.5}
  sms: 28
  gpus_per_node: 1
  intra_node: {bandwidth_gbytes_s: 31, topology: ring}
