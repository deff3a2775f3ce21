# The shape of Meta's Llama 2 7B, for predictions.
kind: llm
layers: 32
hidden: 4096
heads: 32
kv_heads: 32
ffn: 11008
mlp: swiglu
vocab: 32000
context_len: 4096
