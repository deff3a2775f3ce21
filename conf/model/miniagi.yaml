# mini-AGI's own shapes, for workload=machine: 64 experts of 25.2 MB. A GPU gets them by default.
d_model: 512
n_head: 8
d_ff: 1408
experts: 64
width: 2048
top_k: 8
