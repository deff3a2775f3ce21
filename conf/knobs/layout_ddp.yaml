# For workload=predict: every GPU holds the whole model and its optimizer.
zero_stage: 0
