"""The convolutional β-VAE: its input, network, encoder and training."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from ictaflow.channels.montage import Layout
from ictaflow.datasets.shards import CachedRecording, get_window_times, sample_evenly, select_windows
from ictaflow.detectors.base import TrainingSet
from ictaflow.detectors.vae_trees.settings import VaeSettings, WindowSettings
from ictaflow.errors import UserError
from ictaflow.files import read_network_metadata
from ictaflow.preprocessing.signal import (
    FLOAT16_MAX_UV,
    RATE_HZ,
    TICK_SAMPLES,
    Signal,
    Span,
    compute_window_mask,
    find_overlapping_windows,
)
from ictaflow.progress import track_progress
from ictaflow.training.networks import (
    ComputeContext,
    Lesson,
    batch_rows,
    build_convolution,
    choose_compute,
    load_network,
    optimize_for_inference,
    save_network,
    tensors,
    to_channels_last,
    to_image,
    train,
)
from ictaflow.training.settings import Checkpoint, Hardware

_KERNEL_SIZES = (7, 5, 5, 3)
_LATENT_STEPS = 8
_CPU_BATCH_SAMPLES = 81_920  # a larger batch is no faster


class AlignedWindows(NamedTuple):
    """Windows in a layout's channel order, as chunks: whole windows, or halves that adjacent windows share."""

    microvolts: np.ndarray  # (chunks, channels, samples)
    chunk_mask: np.ndarray  # (chunks, channels), true where usable
    chunk_indices: np.ndarray  # (windows, chunks per window)
    mask: np.ndarray  # (windows, channels), true where usable


def read_aligned_windows(
    signal: Signal, spans: Iterable[Span], layout: Layout, as_halves: bool = False
) -> AlignedWindows:
    """Return the windows of `spans`. With `as_halves`, their hop must be half their length."""
    is_available = np.isin(layout.channels, layout.find_available_channels(signal.channels))
    chunks_per_window = 2 if as_halves else 1
    parts = []
    chunk_count = 0
    for span in spans:
        microvolts, usable = signal.read(layout.channels, span.segment_index, span.first_tick, span.stop_tick)
        chunks = span._replace(
            windows=span.windows + chunks_per_window - 1, window_ticks=span.window_ticks // chunks_per_window
        )
        part = AlignedWindows(
            chunks.split_into_windows(microvolts, TICK_SAMPLES).transpose(1, 0, 2),
            compute_window_mask(chunks, usable) & is_available,
            chunk_count + np.arange(span.windows)[:, None] + np.arange(chunks_per_window),
            compute_window_mask(span, usable) & is_available,
        )
        parts.append(part)
        chunk_count += chunks.windows
    return parts[0] if len(parts) == 1 else AlignedWindows(*map(np.concatenate, zip(*parts, strict=True)))


def scale_input(microvolts: np.ndarray, mask: np.ndarray, scale_uv: float, limit: float | None) -> np.ndarray:
    """Return (windows, channels, samples) centred, scaled and clipped to ±`limit`, with masked channels zero."""
    mean_weights = np.full(microvolts.shape[2], 1 / microvolts.shape[2], np.float32)
    centred = np.subtract(microvolts, np.vecdot(microvolts, mean_weights)[..., None], order="C")
    centred *= (mask / np.float32(scale_uv))[..., None]
    return centred.clip(-limit, limit, out=centred) if limit else centred


class Upsampling(nn.ConvTranspose2d):
    """A transposed convolution, computed as a polyphase convolution where that is faster on a CPU.

    That is in training, where it halves the cost of the gradient, and wherever the kernels do not overlap.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int) -> None:
        padding = (kernel_size - stride) // 2
        super().__init__(in_channels, out_channels, (1, kernel_size), (1, stride), (0, padding))

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        stride, crop = self.stride[1], int(self.padding[1])
        if self.bias is None or (crop and not self.training):
            return super().forward(input)
        weight = self.weight.unflatten(3, (-1, stride)).flip(3).permute(4, 1, 0, 2, 3).flatten(0, 1)
        phases = conv2d(input, weight, self.bias.repeat(stride), padding=(0, weight.shape[3] - 1))
        interleaved = phases.permute(0, 2, 3, 1).reshape(len(input), 1, -1, self.out_channels)
        return interleaved[:, :, crop : interleaved.shape[2] - crop].contiguous().permute(0, 3, 1, 2)


class VaeNetwork(nn.Module):
    """A convolutional VAE whose latent units are divided among eight time steps that share their weights."""

    def __init__(self, channel_count: int, sample_count: int, settings: VaeSettings) -> None:
        super().__init__()
        widths = (channel_count, *settings.filters)
        step_length = sample_count // 16 // _LATENT_STEPS
        units_per_step = settings.latent // _LATENT_STEPS
        self.encoder = nn.Sequential()
        for (in_channels, out_channels), kernel_size in zip(pairwise(widths), _KERNEL_SIZES, strict=True):
            self.encoder.extend(build_convolution(in_channels, out_channels, kernel_size, stride=2))
            self.encoder.extend([nn.LeakyReLU(0.2, inplace=True), nn.Dropout(settings.dropout)])
        self.encoder.append(nn.Conv2d(widths[-1], 2 * units_per_step, (1, step_length), (1, step_length)))
        self.decoder = nn.Sequential(Upsampling(units_per_step, widths[-1], step_length, step_length))
        for in_channels, out_channels in pairwise(widths[::-1]):
            self.decoder.extend([nn.BatchNorm2d(in_channels), nn.LeakyReLU(0.2, inplace=True)])
            self.decoder.append(Upsampling(in_channels, out_channels, 4, 2))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return latent mean and log-variance (batch, latent), and mean squared errors (batch, channels).

        In training the latent is sampled; otherwise its mean is decoded.
        """
        mean, log_variance = self.encoder(image).chunk(2, dim=1)
        log_variance = log_variance.clamp(-12, 8)
        latent = mean + torch.randn_like(mean) * (0.5 * log_variance).exp() if self.training else mean
        difference = self.decoder(latent.contiguous(memory_format=torch.channels_last)) - image
        # The mean over time takes two steps, since torch does not vectorise rows as short as the channel count.
        squares = difference.square().permute(0, 2, 3, 1).reshape(len(image), -1, 16, image.shape[1])
        errors = squares.sum(dim=1).float().mean(dim=1) / squares.shape[1]
        return mean.flatten(1).float(), log_variance.flatten(1).float(), errors


class VaeEncoder:
    """A saved VAE, loaded to compute features."""

    def __init__(self, path: Path, input_limit: float | None, hardware: Hardware) -> None:
        metadata = read_network_metadata(path)
        settings = VaeSettings(latent=metadata["latent"], filters=metadata["filters"])
        self._compute = choose_compute(hardware)
        network = load_network(
            lambda: VaeNetwork(metadata["channels"], metadata["samples"], settings), path, self._compute
        )
        self._network = optimize_for_inference(network, self._compute)
        self._scale_uv = metadata["scale_uv"]
        self._input_limit = input_limit
        self.latent_size = settings.latent

    def encode_windows(
        self, signal: Signal, spans: Iterable[Span], layout: Layout, as_halves: bool
    ) -> list[np.ndarray]:
        """Return latent mean and log-variance (windows, latent), then error, power and mask (windows, channels)."""
        microvolts, chunk_mask, chunk_indices, mask = read_aligned_windows(signal, spans, layout, as_halves)
        *latents, errors, powers = self._encode_chunks(microvolts, chunk_mask)
        is_counted = chunk_mask[chunk_indices] & mask[:, None]
        weights = is_counted / is_counted.sum(axis=1, keepdims=True, dtype=np.float32).clip(1)
        return [
            *(latent[chunk_indices].transpose(0, 2, 1, 3).reshape(len(mask), -1) for latent in latents),
            *((values[chunk_indices] * weights).sum(axis=1) for values in (errors, powers)),
            mask,
        ]

    @torch.inference_mode()
    def _encode_chunks(self, microvolts: np.ndarray, mask: np.ndarray) -> list[np.ndarray]:
        """Return latent mean and log-variance (chunks, units, steps), then error and power (chunks, channels)."""
        device = self._compute.device
        batch_size = max(1, _CPU_BATCH_SAMPLES * (1 if device.type == "cpu" else 16) // microvolts.shape[2])
        parts = []
        for first in range(0, len(mask), batch_size):
            rows = slice(first, first + batch_size)
            scaled = scale_input(microvolts[rows], mask[rows], self._scale_uv, self._input_limit)
            with self._compute.activate():
                outputs = self._network(to_image(torch.from_numpy(scaled).to(device), self._compute.dtype))
            power = np.vecdot(scaled, scaled) / scaled.shape[2]
            parts.append([*(output.cpu().numpy() for output in outputs), power])
        mean, log_variance, errors, powers = map(np.concatenate, zip(*parts, strict=True))
        shape = len(mask), self.latent_size // _LATENT_STEPS, -1
        return [mean.reshape(shape), log_variance.reshape(shape), errors, powers]


MaskedWindows = tuple[np.ndarray, np.ndarray]  # values (windows, channels, samples), mask (windows, channels)
_MIN_ACTIVE_VARIANCE = 0.01  # of a latent unit's mean over the validation windows


def write_vae(path: Path, training: TrainingSet, windows: WindowSettings, settings: VaeSettings) -> None:
    """Train the VAE on interictal windows of the training persons, with early stopping on validation."""
    compute = choose_compute(training.hardware)
    layout = training.layout

    def find_interictal_windows(source: CachedRecording) -> np.ndarray:
        start_s, end_s = get_window_times(windows.make_spans(source.recording.segments_s))
        margin_s = settings.margin_s - 1e-6  # a window that only touches the margin is interictal
        return ~find_overlapping_windows(start_s - margin_s, end_s + margin_s, source.recording.seizures)

    def sample_windows(sources: Sequence[CachedRecording], max_count: int) -> MaskedWindows:
        """Return centred microvolts in float16."""
        rng = np.random.default_rng(training.seed)
        selected_masks = sample_evenly(sources, find_interictal_windows, max_count, 1, rng)
        shape = sum(int(mask.sum()) for mask in selected_masks), len(layout.channels)
        values = np.empty((*shape, round(windows.window_s * RATE_HZ)), np.float16)
        masks = np.empty(shape, bool)
        row_count = 0
        for source, selected_mask in zip(track_progress(sources, "recordings"), selected_masks, strict=True):
            signal = source.open_signal()
            for selected in select_windows(windows.make_spans(source.recording.segments_s), selected_mask):
                microvolts, _, _, mask = read_aligned_windows(signal, selected.iter_runs(), layout)
                is_usable = mask.sum(axis=1) >= layout.minimum
                rows = slice(row_count, row_count := row_count + int(is_usable.sum()))
                centred, masks[rows] = microvolts[is_usable], mask[is_usable]
                centred -= centred.mean(axis=2, keepdims=True)
                centred.clip(-FLOAT16_MAX_UV, FLOAT16_MAX_UV, out=centred)
                torch.from_numpy(values[rows]).copy_(torch.from_numpy(centred))  # numpy converts slowly
        return values[:row_count], masks[:row_count]

    train_set = sample_windows(training.train, settings.max_windows)
    validation_set = sample_windows(training.validation, max(2, settings.max_windows // 8))
    save_network(
        path, *train_vae(train_set, validation_set, settings, compute, training.seed, training.resume)
    )


def train_vae(
    train_set: MaskedWindows,
    validation_set: MaskedWindows,
    settings: VaeSettings,
    compute: ComputeContext,
    seed: int,
    resume: Checkpoint | None = None,
) -> tuple[VaeNetwork, dict[str, Any]]:
    """Return the network and the metadata to save with it. `validation_set` only selects the epoch."""
    train_uv, train_mask = train_set
    if min(len(train_mask), len(validation_set[1])) < 2:
        raise UserError("the VAE needs usable interictal windows from both training and validation persons")
    subsample = slice(None, None, max(1, len(train_mask) // 500))
    scale_uv = float(np.median(train_uv[subsample].astype(np.float32).std(axis=2)[train_mask[subsample]]))
    _, channel_count, sample_count = train_uv.shape
    torch.manual_seed(seed)
    network = to_channels_last(VaeNetwork(channel_count, sample_count, settings))

    def generate_batches(dataset: MaskedWindows, order: np.ndarray) -> Iterator[MaskedWindows]:
        for rows in batch_rows(order, settings.batch_size):
            microvolts, mask = torch.from_numpy(dataset[0][rows]).float().numpy(), dataset[1][rows]
            yield scale_input(microvolts, mask, scale_uv, settings.input_limit), mask

    def compute_losses(scaled: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each window's loss, reconstruction error and latent mean."""
        mean, log_variance, errors = network(to_image(scaled, compute.dtype))
        error = (errors * mask).sum(dim=1) / mask.sum(dim=1)
        divergence = 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(dim=1)
        return settings.reconstruction_weight * error + settings.beta * divergence, error, mean

    def validate() -> dict[str, float]:
        parts = []
        for batch in generate_batches(validation_set, np.arange(len(validation_set[1]))):
            scaled, mask = tensors(batch, compute)
            with compute.autocast():
                power = scaled.square().mean(dim=2).sum(dim=1) / mask.sum(dim=1)
                parts.append((*compute_losses(scaled, mask), power))
        loss, error, mean, power = (torch.cat(part) for part in zip(*parts, strict=True))
        return {
            "validation_loss": float(loss.mean()),
            "error_over_zeros": float(error.mean() / power.mean()),
            "active_units": float((mean.var(dim=0) > _MIN_ACTIVE_VARIANCE).sum()),
        }

    lesson = Lesson(
        batches=lambda rng: generate_batches(train_set, rng.permutation(len(train_mask))),
        loss=lambda scaled, mask: compute_losses(scaled, mask)[0].mean(),
        validate=validate,
    )
    metadata: dict[str, Any] = {"channels": channel_count, "samples": sample_count, "latent": settings.latent}
    metadata |= {"filters": settings.filters, "scale_uv": scale_uv}
    return network, metadata | train(network, lesson, settings, compute, seed, resume)
