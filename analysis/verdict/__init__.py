"""From trials to a verdict: what is compared, on what, how surely, and who may win."""
