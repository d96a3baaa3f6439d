"""Corpus readers, labels, cohorts, splits and cached signals."""
