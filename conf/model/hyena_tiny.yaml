# Learns visibly within seconds on a CPU.
depth: 8
width: 32
head_size: 32
seq_len: 32
tokens_per_step: 1024
eval_tokens: 8192
lr_scale: 0.1
filter_frequencies: 1
