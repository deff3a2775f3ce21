# 12M parameters, for a laptop or a desktop GPU.
depth: 4
head_size: 128
seq_len: 2048
tokens_per_step: 65536
eval_tokens: 131072
tokenizer: bpe
