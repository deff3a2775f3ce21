# The shape of Meta's Llama 2 70B, for predictions.
kind: llm
layers: 80
hidden: 8192
heads: 64
kv_heads: 8
ffn: 28672
mlp: swiglu
vocab: 32000
context_len: 4096
