"""Training the `cnn-*` networks on windows streamed from their prepared input."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ictaflow.channels.montage import Layout
from ictaflow.datasets.shards import CachedRecording
from ictaflow.detectors.base import TrainingSet
from ictaflow.detectors.cnn_rnn.network import CnnRnnNetwork
from ictaflow.detectors.cnn_rnn.preprocessing import extract_windows, flip_hemispheres
from ictaflow.detectors.cnn_rnn.settings import CnnSettings
from ictaflow.errors import UserError
from ictaflow.metrics.windows import compute_roc_auc
from ictaflow.preprocessing.signal import TICK_S, Span, label_windows, make_spans
from ictaflow.training.networks import (
    History,
    Lesson,
    batch_rows,
    choose_compute,
    tensors,
    to_channels_last,
    train,
)

Batch = tuple[np.ndarray, np.ndarray]  # windows (batch, channels, samples) and their labels
_BUFFER_WINDOWS = 20_000
_SPANS_PER_CAPPED_EPOCH = 1000  # reading every span for a few windows would cost more than training on them
_SCALER_WINDOWS = 4000


def compute_robust_auc(aucs: Sequence[float], epoch_count: int, penalty: float) -> float:
    """Return mean - `penalty` * standard deviation of the last `epoch_count` AUCs, or -inf if there are fewer."""
    recent = aucs[-epoch_count:]
    return float(np.mean(recent) - penalty * np.std(recent)) if len(recent) == epoch_count else -math.inf


class _LabelledSpan(NamedTuple):
    source: CachedRecording
    span_index: int
    span: Span  # with the training hop
    labels: np.ndarray
    is_eligible: np.ndarray


class WindowStream:
    """The labelled, plausible windows of some recordings, in buffers of bounded size."""

    def __init__(
        self, sources: Sequence[CachedRecording], layout: Layout, settings: CnnSettings, overlap_s: float
    ) -> None:
        self._layout = layout
        self._plausible_uv = settings.plausible_uv
        self._spans = []
        window_s = settings.preprocessing.window_s
        for source in sources:
            recording = source.recording
            for span_index, span in enumerate(make_spans(recording.segments_s, window_s, window_s)):
                hop = span.window_ticks - round(overlap_s / TICK_S)
                span = span._replace(
                    hop_ticks=hop, windows=(span.stop_tick - span.first_tick - span.window_ticks) // hop + 1
                )
                labels = label_windows(span.start_s, span.end_s, recording.seizures)
                is_eligible = np.ones_like(labels)
                if settings.training.annotated_only and recording.background is not None:
                    is_eligible = labels | label_windows(span.start_s, span.end_s, recording.background)
                if is_eligible.any():
                    self._spans.append(_LabelledSpan(source, span_index, span, labels, is_eligible))
        self._window_count = sum(int(span.is_eligible.sum()) for span in self._spans)
        self._seizure_count = sum(int(span.labels.sum()) for span in self._spans)

    def generate_buffers(self, rng: np.random.Generator, max_windows: int | None) -> Iterator[Batch]:
        """Yield about `max_windows` windows in all, from spans in random order."""
        keep_rates = self._compute_keep_rates(max_windows)
        background_read_rate = max(keep_rates[0], min(1, _SPANS_PER_CAPPED_EPOCH / max(1, len(self._spans))))
        parts, buffered_count = [], 0
        for index in rng.permutation(len(self._spans)):
            source, span_index, span, labels, is_eligible = self._spans[index]
            read_rate = max(background_read_rate, keep_rates[1]) if labels.any() else background_read_rate
            if rng.random() >= read_rate:
                continue
            prepared = source.read_prepared(span_index)
            windows, is_plausible = extract_windows(prepared, span, self._layout, self._plausible_uv)
            is_drawn = rng.random(len(labels)) * read_rate < keep_rates[labels.astype(int)]
            is_kept = is_eligible & is_plausible & is_drawn
            parts.append((windows[is_kept], labels[is_kept].astype(np.int64)))
            buffered_count += int(is_kept.sum())
            if buffered_count >= _BUFFER_WINDOWS:
                yield _concatenate_batches(parts)
                parts, buffered_count = [], 0
        if buffered_count:
            yield _concatenate_batches(parts)

    def _compute_keep_rates(self, max_windows: int | None) -> np.ndarray:
        """Return the fractions of background and seizure to keep. Background is reduced first, down to 10:1."""
        total, seizure = self._window_count, self._seizure_count
        kept = min(max_windows or total, total)
        kept_seizure = min(seizure, max(kept / 11, kept * seizure / max(1, total)))
        return np.array([(kept - kept_seizure) / max(1, total - seizure), kept_seizure / max(1, seizure)])


def _concatenate_batches(batches: list[Batch]) -> Batch:
    windows, labels = zip(*batches, strict=True)
    return np.concatenate(windows), np.concatenate(labels)


def fit_scaler(windows: np.ndarray) -> np.ndarray:
    """Return each channel's median and 5% to 95% range, (2, channels, 1), over windows where it is not zero."""
    scaler = np.ones((2, windows.shape[1], 1), np.float32)
    for index, values in enumerate(windows.transpose(1, 0, 2)):
        nonzero = values[values.any(axis=1)] if values.any() else [-1, 1]
        low, median, high = np.quantile(nonzero, [0.05, 0.5, 0.95])
        scaler[:, index, 0] = median, max(high - low, 1e-3)
    return scaler


def train_cnn_rnn(
    architecture: str, settings: CnnSettings, data: TrainingSet
) -> tuple[CnnRnnNetwork, dict[str, Any]]:
    """Return the network and the metadata to save with it."""
    options, montage = settings.training, data.layout.kind
    compute = choose_compute(data.hardware)
    train_stream = WindowStream(data.train, data.layout, settings, options.overlap_s)
    validation_stream = WindowStream(data.validation, data.layout, settings, 0)
    sample, _ = next(
        train_stream.generate_buffers(np.random.default_rng(data.seed), _SCALER_WINDOWS), (None, None)
    )
    if sample is None:
        raise UserError("the training persons have no plausible window; is the signal flat?")
    scaler = fit_scaler(
        np.concatenate([sample, flip_hemispheres(sample, montage)]) if options.flip else sample
    )
    torch.manual_seed(data.seed)
    network = to_channels_last(CnnRnnNetwork(architecture, scaler.shape[1], settings))
    class_weights = torch.tensor([1, options.seizure_weight], device=compute.device)

    def generate_batches(
        stream: WindowStream, should_flip: bool, rng: np.random.Generator
    ) -> Iterator[Batch]:
        for windows, labels in stream.generate_buffers(rng, options.max_windows):
            for rows in batch_rows(rng.permutation(len(labels)), options.batch_size):
                batch = windows[rows]
                if should_flip:
                    batch[::2] = flip_hemispheres(batch[::2], montage)
                yield (batch - scaler[0]) / scaler[1], labels[rows]

    def compute_loss(scaled: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(network(scaled), labels, class_weights)

    def validate() -> dict[str, float]:
        parts = []
        for batch in generate_batches(validation_stream, False, np.random.default_rng(data.seed)):
            scaled, labels = tensors(batch, compute)
            with compute.autocast():
                parts.append((network(scaled), labels))
        if len({int(label) for _, labels in parts for label in labels.unique()}) < 2:
            raise UserError("the validation persons need plausible windows of both seizure and background")
        logits, labels = (torch.cat(part) for part in zip(*parts, strict=True))
        log_odds = logits[:, 1] - logits[:, 0]
        return {
            "validation_loss": float(cross_entropy(logits, labels, class_weights)),
            "validation_roc_auc": compute_roc_auc(labels.cpu().numpy(), log_odds.cpu().numpy()),
        }

    def compute_merit(history: History) -> float:
        aucs = [epoch["validation_roc_auc"] for epoch in history]
        return compute_robust_auc(aucs, options.robust_epochs, options.robust_penalty)

    lesson = Lesson(
        partial(generate_batches, train_stream, options.flip), compute_loss, validate, compute_merit
    )
    return network, {"scaler": scaler, **train(network, lesson, options, compute, data.seed, data.resume)}
