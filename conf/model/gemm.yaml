# One (m × k)(k × n) product, for predictions.
kind: gemm
m: 8192
k: 8192
n: 8192
