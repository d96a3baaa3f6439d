"""Readers of every recording format, and the stores of arrays."""
