"""A hybrid attention and Hyena language model over bytes: `workload=hyena`."""
