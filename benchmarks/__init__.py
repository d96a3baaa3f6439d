"""Benchmarks of speed and memory against a baseline. docs/speed.md has the results and the method."""
