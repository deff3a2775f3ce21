# For workload=predict: tensor and sequence parallelism across a node.
tp: 8
