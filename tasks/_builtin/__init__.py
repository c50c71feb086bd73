"""The built-in tasks. Each module offers `build(federation, **settings)` for its YAML file."""
