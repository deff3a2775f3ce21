# The shape of Meta's Llama 3 and 3.1 8B, for predictions.
kind: llm
layers: 32
hidden: 4096
heads: 32
kv_heads: 8
ffn: 14336
mlp: swiglu
vocab: 128256
context_len: 8192
