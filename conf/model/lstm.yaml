# A word-level LSTM language model, for predictions.
kind: lstm
layers: 2
hidden: 2048
vocab: 100000
seq_len: 20
