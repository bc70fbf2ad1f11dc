"""The command that times a model kernel by kernel."""
