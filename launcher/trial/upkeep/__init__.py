"""What a sweep's folder needs after a trial, whether a driver or a Slurm job ran it."""
