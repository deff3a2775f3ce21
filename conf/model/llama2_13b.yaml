# The shape of Meta's Llama 2 13B, for predictions.
kind: llm
layers: 40
hidden: 5120
heads: 40
kv_heads: 40
ffn: 13824
mlp: swiglu
vocab: 32000
context_len: 4096
