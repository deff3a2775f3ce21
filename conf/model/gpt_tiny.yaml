# Learns visibly within seconds on a CPU.
depth: 4
width: 64
head_size: 32
seq_len: 128
tokens_per_step: 4096
eval_tokens: 16384
lr_scale: 0.25
tokenizer: bytes
