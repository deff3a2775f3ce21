# 50M parameters: the size of karpathy/autoresearch, which uses knobs.batch_size=128 on an H100.
depth: 8
head_size: 128
seq_len: 2048
tokens_per_step: 524288
eval_tokens: 524288
tokenizer: bpe
