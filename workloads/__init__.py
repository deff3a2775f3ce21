"""Built-in workloads. Each runs in a process of its own and knows nothing of the launcher."""
