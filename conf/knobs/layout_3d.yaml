# For workload=predict: tensor, interleaved pipeline and data parallelism, for the largest models.
gpus: 1024
tp: 8
pp: 8
interleave: 2
batch_size: 2048
