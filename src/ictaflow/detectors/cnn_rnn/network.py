"""The second paper's networks (CNN with an RNN, spectral CNN, both merged), their scorer and ONNX export."""

import io
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ictaflow.detectors.base import Fitted, Piece
from ictaflow.detectors.cnn_rnn.preprocessing import extract_windows
from ictaflow.detectors.cnn_rnn.settings import CnnSettings
from ictaflow.files import read_network_metadata, write_json
from ictaflow.preprocessing.signal import RATE_HZ
from ictaflow.training.networks import (
    build_convolution,
    choose_compute,
    load_network,
    optimize_for_inference,
    to_image,
)

# Each detector's recurrent layer, and whether it has the spectral branch.
_ARCHITECTURES: dict[str, tuple[type[nn.LSTM | nn.GRU] | None, bool]] = {
    "cnn-lstm": (nn.LSTM, False),
    "cnn-gru": (nn.GRU, False),
    "cnn-ft": (None, True),
    "cnn-merged": (nn.LSTM, True),
}
POWER_FLOOR = 1e-4


def _build_cnn(widths: tuple[int, ...], kernel_sizes: tuple[int, ...], dropout: float) -> nn.Sequential:
    layers = nn.Sequential()
    for (in_channels, out_channels), kernel_size in zip(pairwise(widths), kernel_sizes, strict=True):
        layers.extend(build_convolution(in_channels, out_channels, kernel_size))
        # Pooling before the ReLU gives the same values at half the cost.
        layers.extend([nn.MaxPool2d((1, 2)), nn.ReLU(inplace=True), nn.Dropout(dropout)])
    return layers


class CnnRnnNetwork(nn.Module):
    def __init__(self, architecture: str, channel_count: int, settings: CnnSettings) -> None:
        super().__init__()
        recurrent_class, has_spectral_branch = _ARCHITECTURES[architecture]
        self.clip = settings.clip
        feature_count = 0
        self.temporal = self.recurrent = self.spectral = None
        if recurrent_class:
            self.temporal = _build_cnn((channel_count, 32, 64, 128), (7, 5, 3), settings.conv_dropout)
            self.recurrent = recurrent_class(128, settings.hidden, num_layers=2, bidirectional=True)
            feature_count += 4 * settings.hidden
        if has_spectral_branch:
            self.spectral = _build_cnn((channel_count, 32, 64, 128, 128), (7, 5, 3, 3), settings.conv_dropout)
            feature_count += 128
        head: list[nn.Module] = []
        for in_features, out_features in pairwise((feature_count, 256, 64)):
            head += [nn.Linear(in_features, out_features), nn.ReLU(), nn.Dropout(settings.head_dropout)]
        self.head = nn.Sequential(*head, nn.Linear(64, 2))

    def forward(self, scaled: Tensor) -> Tensor:
        """Return the logits (batch, 2) of background and seizure from scaled windows (batch, channels, time)."""
        dtype = next(self.head.parameters()).dtype
        waveforms = to_image(scaled.clamp(-self.clip, self.clip), dtype) if self.temporal else None
        spectra = to_image(_compute_log_power(scaled), dtype) if self.spectral else None
        return self.compute_logits(waveforms, spectra)

    def compute_logits(self, waveforms: Tensor | None, spectra: Tensor | None) -> Tensor:
        """Return the logits from clipped waveforms and log spectra, both as images of height 1."""
        parts = []
        if self.temporal is not None and self.recurrent is not None:
            states, _ = self.recurrent(self.temporal(waveforms).squeeze(2).permute(2, 0, 1).contiguous())
            parts += [states.mean(dim=0), states.amax(dim=0)]
        if self.spectral is not None:
            parts.append(self.spectral(spectra).mean(dim=(2, 3)))
        return self.head(torch.cat(parts, dim=1)).float()


def _compute_log_power(scaled: Tensor) -> Tensor:
    """Return the Hann-tapered log power spectrum. `POWER_FLOOR` masks residual mains interference."""
    sample_count = scaled.shape[2]
    spectrum = torch.fft.rfft(scaled * torch.hann_window(sample_count, device=scaled.device))
    return torch.log10((spectrum.real**2 + spectrum.imag**2) / sample_count + POWER_FLOOR)


class CnnRnnScorer:
    """A saved network with its scaler. Calling it returns each window's probability, NaN if implausible."""

    def __init__(self, path: Path, architecture: str, settings: CnnSettings, fitted: Fitted) -> None:
        self._plausible_uv = settings.plausible_uv
        self._layout = fitted.layout
        self._compute = choose_compute(fitted.hardware)
        self.median_uv, self.range_uv = np.array(read_network_metadata(path)["scaler"], np.float32)
        network = load_network(
            lambda: CnnRnnNetwork(architecture, len(self.median_uv), settings), path, self._compute
        )
        self.network = optimize_for_inference(network, self._compute)

    def __call__(self, piece: Piece) -> np.ndarray:
        windows, is_plausible = extract_windows(piece.prepared, piece.span, self._layout, self._plausible_uv)
        with self._compute.activate(), torch.inference_mode():
            scaled = torch.from_numpy((windows - self.median_uv) / self.range_uv).to(self._compute.device)
            probability = self.network(scaled).softmax(dim=1)[:, 1].cpu().numpy()
        return np.where(is_plausible, probability, np.nan)


_CHANNELS_BY_MONTAGE = {
    "average": [f"{name} less the mean of P7, T7, P8 and T8" for name in ("P7", "T7", "P8", "T8")],
    "bipolar": ["P7-T7", "P8-T8", "P7-P8", "T7-T8"],
    "wearable": ["P7-T7", "P8-T8", "T7-T8"],
}


class _OnnxNetwork(nn.Module):
    """Maps filtered microvolts to a probability, using only operators that every ONNX runtime has."""

    def __init__(self, scorer: CnnRnnScorer, sample_count: int) -> None:
        super().__init__()
        self.network = scorer.network
        self.median = torch.from_numpy(scorer.median_uv)
        self.range = torch.from_numpy(scorer.range_uv)
        # The Hann-tapered Fourier transform as two real matrices.
        transform = np.fft.rfft(np.diag(torch.hann_window(sample_count).numpy()))
        self.cosines = torch.tensor(transform.real, dtype=torch.float32)
        self.sines = torch.tensor(transform.imag, dtype=torch.float32)

    def forward(self, microvolts: Tensor) -> Tensor:
        scaled = (microvolts - self.median) / self.range
        power = ((scaled @ self.cosines) ** 2 + (scaled @ self.sines) ** 2) / len(self.cosines)
        clipped = scaled.clamp(-self.network.clip, self.network.clip)
        logits = self.network.compute_logits(
            clipped[:, :, None], torch.log10(power + POWER_FLOOR)[:, :, None]
        )
        return logits.softmax(dim=1)[:, 1]


def write_onnx(
    directory: Path, scorer: CnnRnnScorer, settings: CnnSettings, manifest: dict[str, Any]
) -> None:
    """Write `network.onnx` and `preprocessing.json` from a scorer that runs on the CPU in float32."""
    channels = _CHANNELS_BY_MONTAGE[manifest["layout"]["kind"]]
    sample_count = round(settings.preprocessing.window_s * RATE_HZ)
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns about tracing and about RNNs with a variable batch size
        torch.onnx.export(
            _OnnxNetwork(scorer, sample_count).eval(),
            (torch.zeros(1, len(channels), sample_count),),
            content,  # type: ignore[arg-type]
            input_names=["microvolts"],
            output_names=["probability"],
            dynamic_axes={"microvolts": {0: "windows"}, "probability": {0: "windows"}},
            dynamo=False,
        )
    directory.mkdir()
    (directory / "network.onnx").write_bytes(content.getvalue())
    write_json(
        directory / "preprocessing.json",
        _describe_processing(channels, settings, manifest["operating_point"]),
    )


def _describe_processing(
    channels: list[str], settings: CnnSettings, operating_point: dict[str, Any]
) -> dict[str, Any]:
    filters = settings.preprocessing
    application = (
        "forwards and backwards" if filters.slopes == "doubled" else "with the gain of one pass, and no delay"
    )
    return {
        "input": "microvolts: float32 (windows, channels, samples), filtered as below. Scaling is inside the network.",
        "output": "probability: float32 (windows), of seizure",
        "rate_hz": RATE_HZ,
        "window_s": filters.window_s,
        "hop_s": filters.window_s,
        "channels": channels,
        "filters": {
            "notches": {"kind": "second-order IIR", "hertz": filters.notches_hz, "q": filters.notch_q},
            "highpass": {"kind": "Butterworth", "hertz": filters.highpass_hz, "order": 1},
            "lowpass": {"kind": "Butterworth", "hertz": filters.lowpass_hz, "order": 4},
            "applied": f"to the continuous signal, mirrored at its ends, {application}",
        },
        "unanalysed": {
            "if_any_channel_deviates_over_uv": settings.plausible_uv[1],
            "if_no_channel_deviates_over_uv": settings.plausible_uv[0],
        },
        "events": {
            "rule": "Take the centred mean over the largest odd number of windows within smoothing_s. "
            "An event is a run of at least min_run_s at or above the threshold.",
            **{key: operating_point[key] for key in ("smoothing_s", "min_run_s", "threshold")},
        },
    }
