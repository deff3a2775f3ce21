"""Trains a GPT and reports where each step's time goes: `workload=gpt`."""
