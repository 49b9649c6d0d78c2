"""The workloads that `commands.py` times, their inputs, and their measurement."""
