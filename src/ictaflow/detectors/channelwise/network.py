"""The classifier: a permutation-invariant network over channels, in NumPy.

The first layer reads one channel's inputs. The second reads that channel's activations and their mean over the
window's channels, and gives a logit for the channel. The window's logit is the log-mean-exp of its channels' logits.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save

_FILE_NAME = "classifier.safetensors"
# The saved names of the fields of `Network`.
_TENSOR_KEYS = ("first", "first_bias", "own", "others", "second_bias", "last", "last_bias")
_INPUT_LIMIT = 5  # standardised inputs are clipped to this many standard deviations


class WindowBatch(NamedTuple):
    """A ragged batch: one row of inputs for each usable channel, window after window."""

    rows: np.ndarray  # (rows, inputs)
    channel_counts: np.ndarray  # (windows,): at least 1

    @classmethod
    def from_dense(cls, inputs: np.ndarray, usable: np.ndarray) -> WindowBatch:
        """Return the windows of `inputs` (inputs, windows, channels) that have a `usable` channel."""
        rows = inputs.reshape(len(inputs), -1).T
        counts = usable.sum(axis=1)
        return cls(rows if usable.all() else rows[usable.ravel()], counts[counts > 0])

    @property
    def first_rows(self) -> np.ndarray:
        return np.cumsum(self.channel_counts) - self.channel_counts

    def sum_channels(self, values: np.ndarray) -> np.ndarray:
        """Return (n, windows): the sums of `values` (n, rows) over each window's channels."""
        count = self.channel_counts[0]
        if (self.channel_counts == count).all():  # the usual case, and five times as fast
            return (values.reshape(-1, count) @ np.ones(count, np.float32)).reshape(len(values), -1)
        return np.add.reduceat(values, self.first_rows, axis=1)

    def select_windows(self, indices: np.ndarray, first_rows: np.ndarray | None = None) -> WindowBatch:
        """Return a copy of the windows at `indices`. Pass `first_rows` to avoid recomputing it in a loop."""
        first_rows = self.first_rows if first_rows is None else first_rows
        counts = self.channel_counts[indices]
        shifts = np.repeat(first_rows[indices] - (np.cumsum(counts) - counts), counts)
        return WindowBatch(self.rows[shifts + np.arange(len(shifts))], counts)


class Activations(NamedTuple):
    hidden1: np.ndarray  # (width, rows)
    pooled: np.ndarray  # (width, windows): the mean of `hidden1` over channels
    hidden2: np.ndarray  # (width // 2, rows)
    channel_logits: np.ndarray  # (rows,)
    softmax: np.ndarray  # (rows,): of `channel_logits` within each window
    logits: np.ndarray  # (windows,)


class Network(NamedTuple):
    weight1: np.ndarray  # (width, inputs)
    bias1: np.ndarray  # (width, 1)
    weight2: np.ndarray  # (width // 2, width)
    pooled_weight2: np.ndarray  # (width // 2, width)
    bias2: np.ndarray  # (width // 2, 1)
    output_weight: np.ndarray  # (width // 2,)
    output_bias: np.ndarray  # (1,)

    @classmethod
    def initialise(cls, input_count: int, width: int, rng: np.random.Generator) -> Network:
        def draw_weights(*shape: int) -> np.ndarray:
            return (rng.standard_normal(shape) / np.sqrt(shape[-1])).astype(np.float32)

        return cls(
            weight1=draw_weights(width, input_count),
            bias1=np.zeros((width, 1), np.float32),
            weight2=draw_weights(width // 2, width),
            pooled_weight2=draw_weights(width // 2, width),
            bias2=np.zeros((width // 2, 1), np.float32),
            output_weight=draw_weights(width // 2),
            output_bias=np.zeros(1, np.float32),
        )

    def forward(self, batch: WindowBatch) -> Activations:
        """Return the activations for a standardised `batch`."""
        first_rows, counts = batch.first_rows, batch.channel_counts
        float_counts = counts.astype(np.float32)
        hidden1 = self.weight1 @ batch.rows.T
        hidden1 += self.bias1
        zeros = np.zeros(len(batch.rows), np.float32)  # np.maximum is three times slower with a scalar
        np.maximum(hidden1, zeros, out=hidden1)
        pooled = batch.sum_channels(hidden1) / float_counts
        hidden2 = self.weight2 @ hidden1
        hidden2 += np.repeat(self.pooled_weight2 @ pooled + self.bias2, counts, axis=1)
        np.maximum(hidden2, zeros, out=hidden2)
        channel_logits = self.output_weight @ hidden2 + self.output_bias
        maxima = np.maximum.reduceat(channel_logits, first_rows)
        odds = np.exp(np.maximum(channel_logits - np.repeat(maxima, counts), -20))
        totals = np.add.reduceat(odds, first_rows)
        logits = maxima + np.log(totals / float_counts)
        return Activations(hidden1, pooled, hidden2, channel_logits, odds / np.repeat(totals, counts), logits)

    def backward(self, batch: WindowBatch, activations: Activations, grad_logits: np.ndarray) -> Network:
        """Return the loss's gradient for each weight, given `grad_logits` (windows,)."""
        counts = batch.channel_counts
        grad_channel_logits = activations.softmax * np.repeat(grad_logits, counts)
        grad_hidden2 = np.outer(self.output_weight, grad_channel_logits)
        grad_hidden2 *= activations.hidden2 > 0
        grad_sums = batch.sum_channels(grad_hidden2)
        grad_hidden1 = self.weight2.T @ grad_hidden2
        grad_pooled = self.pooled_weight2.T @ grad_sums / counts.astype(np.float32)
        grad_hidden1 += np.repeat(grad_pooled, counts, axis=1)
        grad_hidden1 *= activations.hidden1 > 0
        return Network(
            weight1=grad_hidden1 @ batch.rows,
            bias1=grad_hidden1.sum(axis=1, keepdims=True),
            weight2=grad_hidden2 @ activations.hidden1.T,
            pooled_weight2=grad_sums @ activations.pooled.T,
            bias2=grad_sums.sum(axis=1, keepdims=True),
            output_weight=activations.hidden2 @ grad_channel_logits,
            output_bias=grad_channel_logits.sum(keepdims=True),
        )


class Classifier(NamedTuple):
    centre: np.ndarray  # (inputs,)
    scale: np.ndarray  # (inputs,)
    network: Network

    @classmethod
    def load(cls, directory: Path) -> Classifier:
        tensors = load_file(directory / _FILE_NAME)
        return cls(tensors["centre"], tensors["scale"], Network(*(tensors[key] for key in _TENSOR_KEYS)))

    def save(self, directory: Path) -> None:
        weights = dict(zip(_TENSOR_KEYS, self.network, strict=True))
        (directory / _FILE_NAME).write_bytes(save({"centre": self.centre, "scale": self.scale, **weights}))

    def standardise_inputs(self, batch: WindowBatch) -> WindowBatch:
        rows = batch.rows - self.centre
        rows /= self.scale
        return WindowBatch(rows.clip(-_INPUT_LIMIT, _INPUT_LIMIT, out=rows), batch.channel_counts)

    def forward(self, batch: WindowBatch) -> Activations:
        return self.network.forward(self.standardise_inputs(batch))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(logits, -30, 30)))
