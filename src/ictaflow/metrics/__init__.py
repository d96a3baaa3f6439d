"""Event and window metrics, their intervals, and result tables."""
