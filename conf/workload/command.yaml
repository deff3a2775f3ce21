# Any trainer: knobsweep workload=command workload.command="python train.py"
command: null
