"""Benchmarks that compare autoops with similar tools. `python -m benchmarks` runs them all."""
