# The shape of Meta's Llama 3.1 405B, for predictions.
kind: llm
layers: 126
hidden: 16384
heads: 128
kv_heads: 8
ffn: 53248
mlp: swiglu
vocab: 128256
context_len: 8192
