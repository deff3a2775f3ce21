"""Built-in config groups. Hydra finds data inside a package only if it is importable."""
