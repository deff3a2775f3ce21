# No knobs: the workload's own defaults.
