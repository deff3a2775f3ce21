# The shape of Mistral AI's Mixtral 8x7B, for predictions.
kind: llm
layers: 32
hidden: 4096
heads: 32
kv_heads: 8
ffn: 14336
mlp: swiglu
vocab: 32000
context_len: 32768
experts: 8
top_k: 2
