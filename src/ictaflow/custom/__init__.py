"""The public API for writing a detector. `ictaflow.custom.networks` adds the PyTorch training loop."""

import numpy as np

from ictaflow.channels.montage import choose_bipolar_montage
from ictaflow.detectors.base import Detector, Fitted, Piece, TrainingSet
from ictaflow.preprocessing.signal import RATE_HZ, TICK_SAMPLES, Signal, Span, compute_window_mask
from ictaflow.settings import Settings

__all__ = ["RATE_HZ", "Detector", "Fitted", "Piece", "Settings", "TrainingSet", "bipolar_windows"]


def bipolar_windows(signal: Signal, span: Span) -> tuple[np.ndarray, np.ndarray]:
    """Return microvolts (windows, channels, samples) in the bipolar pairs that the recording provides.

    The second result, (windows, channels), says where a channel is usable.
    """
    channels = choose_bipolar_montage(signal.channels)
    microvolts, usable = signal.read(channels, span.segment_index, span.first_tick, span.stop_tick)
    windows = span.split_into_windows(microvolts, TICK_SAMPLES).transpose(1, 0, 2)
    return windows, compute_window_mask(span, usable)
