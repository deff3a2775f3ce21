# The shape of OpenAI's smallest GPT-2, for predictions.
kind: llm
layers: 12
hidden: 768
heads: 12
ffn: 3072
mlp: gelu
vocab: 50257
context_len: 1024
tied_embeddings: true
learned_positions: true
biases: true
