# The shape of Meta's Llama 3, 3.1 and 3.3 70B, for predictions.
kind: llm
layers: 80
hidden: 8192
heads: 64
kv_heads: 8
ffn: 28672
mlp: swiglu
vocab: 128256
context_len: 8192
