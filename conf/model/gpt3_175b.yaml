# The shape of OpenAI's GPT-3, for predictions.
kind: llm
layers: 96
hidden: 12288
heads: 96
ffn: 49152
mlp: gelu
vocab: 50257
context_len: 2048
tied_embeddings: true
learned_positions: true
biases: true
