"""What the detectors share for fitting: settings, boosted trees and PyTorch networks."""
