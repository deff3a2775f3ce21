# 26M parameters, for a desktop GPU.
depth: 8
width: 512
head_size: 128
seq_len: 1024
tokens_per_step: 32768
eval_tokens: 262144
lr_scale: 0.7
filter_frequencies: 1
