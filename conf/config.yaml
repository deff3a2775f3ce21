defaults:
  # Every key with its default value, from launcher/config/schema.py.
  - knobsweep_defaults
  - hardware: auto
  # A workload chooses its own default model and knobs.
  - model: none
  - knobs: none
  - workload: hyena
  - _self_
