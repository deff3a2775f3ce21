"""The hot paths of RLHF: rewards, policy losses and experience buffers."""
