"""From a command line and YAML files to typed configs. The only place that knows Hydra."""
