"""What a trainer is started with: its command, its variables and the probe."""
