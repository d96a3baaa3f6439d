"""The base class of detectors, the scoring loop, and one package for each detector."""
