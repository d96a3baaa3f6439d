"""An ensemble of a CNN and boosted trees that scores each window without a baseline."""

import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, linear, pad

from ictaflow import settings
from ictaflow.detectors.base import Arrays, Detector, Fitted, Piece, PieceScorer, TrainingSet
from ictaflow.detectors.legacy_channelwise import features
from ictaflow.detectors.legacy_channelwise.features import compute_spatial_weights
from ictaflow.errors import UserError
from ictaflow.files import read_json
from ictaflow.preprocessing.signal import Signal, Span
from ictaflow.training import boosters
from ictaflow.training.networks import ComputeContext, choose_compute, load_network, optimize_for_inference


class LegacySettings(settings.Settings):
    hop_s: int = 2
    network_share: float = 0.33  # the network's weight in the ensemble's logit
    prior: float = 0.1  # the prior probability of seizure; training used balanced classes


class LegacyChannelwiseDetector(Detector):
    Settings = LegacySettings
    window_s = features.WINDOW_S
    margin_s = 1

    def __init__(self, settings: LegacySettings | None = None, name: str = "channelwise") -> None:
        super().__init__(settings, name)
        self.hop_s = self.settings.hop_s

    def prepare(self, signal: Signal, span: Span) -> Arrays:
        return features.prepare_span(signal, span)

    def fit(self, training: TrainingSet, folder: Path) -> None:
        raise UserError("the channelwise of formats 1 to 3 cannot be trained; fit the detector `channelwise`")

    def load(self, fitted: Fitted) -> PieceScorer:
        return _EnsembleScorer(fitted, self.settings)


class _EnsembleScorer:
    def __init__(self, fitted: Fitted, settings: LegacySettings) -> None:
        self._fitted = fitted
        self._settings = settings
        self._compute = choose_compute(fitted.hardware)
        self._network = load_channel_network(fitted.folder / "network.safetensors", self._compute)
        self._trees = boosters.load_booster("lightgbm", fitted.folder / "boosters")
        path = fitted.folder / "boosters" / "linear.json"  # formats 2 and 3 add a logistic regression
        self._linear = read_json(path) if path.exists() else None

    def __call__(self, piece: Piece) -> Arrays:
        slopes = piece.prepared["slopes"]
        mask = np.ascontiguousarray(piece.prepared["mask"])
        weights = compute_spatial_weights(piece.prepared["positions"], mask)
        network, channel_scores = self._run_network(slopes, mask, weights)
        descriptors = features.extract_descriptors(
            piece.span.split_into_windows(slopes, features.DECIMATED_TICK_SAMPLES)
        )
        pooled = features.pool_channels(descriptors.transpose(1, 0, 2), mask, weights)
        trees = self._compute_tree_logits(pooled)
        share = self._settings.network_share
        logits = {"network": network, "trees": trees, "ensemble": share * network + (1 - share) * trees}
        prior_logit = math.log(self._settings.prior / (1 - self._settings.prior))
        scores = {name: 1 / (1 + np.exp(-(logits[name] + prior_logit).clip(-80))) for name in logits}
        columns = {name: np.where(mask.any(axis=1), scores[name], np.nan) for name in self._fitted.candidates}
        names = self._fitted.layout.find_available_channels(piece.signal.channels)
        by_channel = zip(names, (channel_scores * mask).T, strict=True)
        return columns | {f"channel:{name}": values for name, values in by_channel}

    def _run_network(self, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits (windows,), and the probabilities (windows, channels) from single channels."""
        with self._compute.activate(), torch.inference_mode():
            slopes, mask, weights = (torch.tensor(array, device=self._compute.device) for array in arrays)
            embeddings = self._network.embed_channels(slopes, self._settings.hop_s).transpose(0, 1)
            logits = self._network.compute_window_logits(embeddings, mask, weights)
            channel_scores = self._network.compute_channel_logits(embeddings).sigmoid()
            return logits.cpu().numpy(), channel_scores.cpu().numpy()

    def _compute_tree_logits(self, pooled: np.ndarray) -> np.ndarray:
        known_columns = pooled[:, : self._trees.num_feature()]  # format 1 reads only the leading quantiles
        logits = self._trees.predict(known_columns, raw_score=True, num_threads=self._compute.threads)
        if self._linear is None:
            return logits
        keys = ("low", "high", "weights", "intercept")
        low, high, weights, intercept = (np.array(self._linear[key], np.float32) for key in keys)
        return logits + ((pooled.clip(low, high) * weights).sum(axis=1) + intercept)


_WIDTHS, _STRIDES = (8, 32, 32, 48, 48), (1, 2, 1, 2)
_OUTPUTS_PER_WINDOW, _OUTPUTS_PER_S = 11, 4  # of the last convolution
_POOLING_COUNT = 5  # attention, the mean and three spatial gradients
_GRADIENT_GAIN = 3
_FRAME_SAMPLES = 32


class ChannelNetwork(nn.Module):
    """Attribute names and layer indices are the saved tensors' keys. `Identity` replaces dropout."""

    front_end: Tensor  # from two frames of slopes to the second's slopes and high-passed EEG, interleaved

    def __init__(self) -> None:
        super().__init__()
        lag = _FRAME_SAMPLES + np.arange(_FRAME_SAMPLES) - np.arange(2 * _FRAME_SAMPLES)[:, None]
        integrator = np.where((lag >= 0) & (lag <= _FRAME_SAMPLES), 0.9 ** np.abs(lag), 0)
        front_end = np.dstack([lag == 0, integrator]) / (15, 40)  # in microvolts
        self.register_buffer("front_end", torch.tensor(front_end, dtype=torch.float32).flatten(1))
        self.convolutions = nn.Sequential()
        for (in_width, out_width), stride in zip(pairwise(_WIDTHS), _STRIDES, strict=True):
            convolution = nn.Conv2d(in_width, out_width, (1, 3), (1, stride), bias=False)
            self.convolutions.extend([convolution, nn.BatchNorm2d(out_width), nn.ReLU(True)])
        width = _WIDTHS[-1]
        self.channel = nn.Sequential(nn.Identity(), nn.Linear(width, width), nn.ReLU())
        self.attention = nn.Linear(width, 1)
        hidden_layer = nn.Linear(_POOLING_COUNT * width, 32)
        self.head = nn.Sequential(nn.Identity(), hidden_layer, nn.ReLU(), nn.Linear(32, 1))

    def embed_channels(self, slopes: Tensor, hop_s: int = 1) -> Tensor:
        """Return (channels, windows, width) from `slopes` (channels, samples), a window every `hop_s`."""
        frames = slopes.to(self.front_end.dtype).unfold(1, 2 * _FRAME_SAMPLES, _FRAME_SAMPLES)
        frames = frames @ self.front_end
        compressed = frames * (1 + frames.abs()).rsqrt()
        image = compressed.reshape(len(slopes), 1, -1, _WIDTHS[0]).permute(0, 3, 1, 2)
        pooled = avg_pool2d(self.convolutions(image), (1, _OUTPUTS_PER_WINDOW), (1, hop_s * _OUTPUTS_PER_S))
        return self.channel(pooled[:, :, 0].transpose(1, 2))

    def compute_window_logits(self, embeddings: Tensor, mask: Tensor, spatial_weights: Tensor) -> Tensor:
        """Return logits (windows,) from `embeddings` (windows, channels, width)."""
        attention = self.attention(embeddings)[..., 0].float().masked_fill(~mask, -1e4).softmax(dim=1)
        weights = torch.stack([attention, mask / mask.sum(dim=1, keepdim=True).clamp(min=1)], dim=1)
        pooled = torch.cat([weights, _GRADIENT_GAIN * spatial_weights], dim=1) @ embeddings.float()
        side_invariant = torch.cat([pooled[:, :-1].flatten(1), pooled[:, -1].abs()], dim=1)
        return self.head(side_invariant.to(embeddings.dtype))[:, 0].float()

    def compute_channel_logits(self, embeddings: Tensor) -> Tensor:
        """Return (windows, channels): the logit that each channel would give if it were the only one."""
        first = self.head.get_submodule("1")
        weight = first.get_parameter("weight").unflatten(1, (_POOLING_COUNT, -1))[:, :2].sum(dim=1)
        return self.head[2:](linear(embeddings, weight, first.get_parameter("bias")))[..., 0].float()


def load_channel_network(path: Path, compute: ComputeContext) -> ChannelNetwork:
    def build_network() -> ChannelNetwork:
        network = ChannelNetwork()
        network.register_load_state_dict_pre_hook(_pad_head_weight)
        return network

    return optimize_for_inference(load_network(build_network, path, compute), compute)


def _pad_head_weight(_: nn.Module, weights: dict[str, Tensor], *__: object) -> None:
    """Add zero weights for the spatial gradients, which format 1 lacks."""
    head = weights["head.1.weight"]
    weights["head.1.weight"] = pad(head, (0, _POOLING_COUNT * _WIDTHS[-1] - head.shape[1]))
