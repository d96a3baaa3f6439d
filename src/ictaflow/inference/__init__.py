"""Saved models, and the events that they detect in recordings and streams."""
