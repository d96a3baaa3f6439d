"""The public API for training, saving and loading a user's PyTorch network."""

from dataclasses import replace

from ictaflow.training.networks import (
    ComputeContext,
    Lesson,
    batch_rows,
    load_network,
    save_network,
    tensors,
    train,
)
from ictaflow.training.networks import choose_compute as _choose_compute
from ictaflow.training.settings import Hardware, Training

__all__ = [
    "Lesson",
    "Training",
    "batch_rows",
    "choose_compute",
    "load_network",
    "save_network",
    "tensors",
    "train",
]


def choose_compute(hardware: Hardware) -> ComputeContext:
    """Return the device and threads for a user's network, with float32: bfloat16 would change its outputs."""
    return _choose_compute(replace(hardware, precision="float32"))
