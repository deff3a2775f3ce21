# The baseline of workload=gpt.
compile: false
batch_size: 16
precision: auto
optimizer: muon
attention: auto
window_pattern: SSSL
threads: null
