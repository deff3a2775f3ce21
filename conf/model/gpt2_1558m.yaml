# The shape of OpenAI's largest GPT-2, for predictions.
kind: llm
layers: 48
hidden: 1600
heads: 25
ffn: 6400
mlp: gelu
vocab: 50257
context_len: 1024
tied_embeddings: true
learned_positions: true
biases: true
