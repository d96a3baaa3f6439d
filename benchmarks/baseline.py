"""Unoptimised reference implementations of `vae-trees` and `cnn-merged`.

pyedflib reads, scipy estimates each window's spectrum, torch runs eagerly in float32, and a loop evaluates
the calibration grid. The method and the settings are ictaflow's, and its weights load here.
"""

from itertools import pairwise

import numpy as np
import pyedflib
import safetensors.torch
import torch
from scipy.ndimage import label, uniform_filter1d
from scipy.signal import welch
from torch import nn

from ictaflow.channels.montage import compute_derivation_matrix, parse_label
from ictaflow.detectors.vae_trees.settings import BANDS_HZ


def read_edf(path, layout):
    with pyedflib.EdfReader(str(path)) as reader:
        labels = {
            index: pair for index, name in enumerate(reader.getSignalLabels()) if (pair := parse_label(name))
        }
        signals = {name: sign * reader.readSignal(index) for index, (name, sign) in labels.items()}
    return compute_derivation_matrix(tuple(signals), layout) @ np.array(list(signals.values()))


def split_windows(signals):
    return np.array(
        [signals[:, start : start + 1280] for start in range(0, signals.shape[1] - 1279, 640)], np.float32
    )


def compute_descriptors(window):
    frequencies_hz, power = welch(window, 256, nperseg=256)
    power[:, (np.abs(frequencies_hz - 50) <= 1) | (np.abs(frequencies_hz - 60) <= 1)] = 0
    bands = np.array(
        [power[:, (frequencies_hz >= low) & (frequencies_hz < high)].sum(axis=1) for _, low, high in BANDS_HZ]
    )
    slopes = np.diff(window)
    amplitudes = [
        window.std(axis=1),
        np.ptp(window, axis=1),
        np.abs(slopes).mean(axis=1),
        np.sqrt((slopes**2).mean(axis=1)),
    ]
    return np.vstack([np.log(amplitudes), bands / bands.sum(axis=0)]).T


class BaselineVae(nn.Module):
    def __init__(self, channels):
        super().__init__()
        widths, encoder, decoder = (channels, 32, 64, 128, 256), [], [nn.ConvTranspose1d(12, 256, 10, 10)]
        for (inputs, outputs), kernel in zip(pairwise(widths), (7, 5, 5, 3), strict=True):
            encoder += [
                nn.Conv1d(inputs, outputs, kernel, 2, kernel // 2, bias=False),
                nn.BatchNorm1d(outputs),
            ]
            encoder += [nn.LeakyReLU(0.2), nn.Dropout(0.1)]
        for inputs, outputs in pairwise(widths[::-1]):
            decoder += [
                nn.BatchNorm1d(inputs),
                nn.LeakyReLU(0.2),
                nn.ConvTranspose1d(inputs, outputs, 4, 2, 1),
            ]
        self.encoder = nn.Sequential(*encoder, nn.Conv1d(256, 24, 10, 10))
        self.decoder = nn.Sequential(*decoder)

    def forward(self, scaled_batch):
        mean, log_variance = self.encoder(scaled_batch).chunk(2, dim=1)
        latent = mean + torch.randn_like(mean) * (0.5 * log_variance).exp() if self.training else mean
        return (
            mean.flatten(1),
            log_variance.flatten(1),
            ((self.decoder(latent) - scaled_batch) ** 2).mean(dim=2),
        )

    def load_weights(self, path):
        weights = safetensors.torch.load_file(path)
        self.load_state_dict(
            {name: weight[:, :, 0] if weight.dim() == 4 else weight for name, weight in weights.items()}
        )
        return self.eval()


def scale_batch(batch, scale_uv):
    return torch.from_numpy(((batch - batch.mean(axis=2, keepdims=True)) / scale_uv).clip(-20, 20))


@torch.no_grad()
def compute_features(windows, descriptors, vae, scale_uv):
    """Return the hybrid matrix, in the order of ictaflow's columns."""
    rows = []
    for start in range(0, len(windows), 64):
        batch = scale_batch(np.concatenate(np.split(windows[start : start + 64], 2, axis=2)), scale_uv)
        *latents, errors, power = (
            np.split(tensor.numpy(), 2) for tensor in (*vae(batch), (batch**2).mean(dim=2))
        )
        mean, log_variance = (
            np.dstack([half.reshape(-1, 12, 4) for half in pair]).reshape(-1, 96) for pair in latents
        )
        errors, power = np.mean(errors, axis=0), np.mean(power, axis=0)
        values = np.dstack([descriptors[start : start + 64], errors / power])
        summaries = np.stack(
            [statistic(values, axis=1) for statistic in (np.mean, np.std, np.min, np.median, np.max)], axis=1
        )
        overall = [errors.mean(axis=1), errors.sum(axis=1) / power.sum(axis=1)]
        values = np.hstack([values, summaries]).reshape(len(values), -1)
        rows.append(np.column_stack([mean, log_variance, *overall, values, np.ones(errors.shape)]))
    return np.vstack(rows)


def count_calibration_grid(scores, labels, thresholds):
    """Return the counts for one recording and one booster at every point of the default grid."""
    counts = []
    for width in (1, 3, 5, 9):
        smoothed = uniform_filter1d(scores, width)
        for threshold in thresholds:
            runs = label(smoothed >= threshold)[0]
            lengths = np.bincount(runs)[runs] * (runs > 0)
            counts += [
                ((alarms & labels).sum(), (alarms & ~labels).sum())
                for alarms in (lengths >= min_length for min_length in (1, 2, 4))
            ]
    return counts


class BaselineCnnMerged(nn.Module):
    def __init__(self):
        super().__init__()

        def build_conv_stack(widths, kernels):
            layers = []
            for (inputs, outputs), kernel in zip(pairwise(widths), kernels, strict=True):
                layers += [nn.Conv1d(inputs, outputs, kernel, padding="same"), nn.BatchNorm1d(outputs)]
                layers += [nn.ReLU(), nn.MaxPool1d(2), nn.Dropout(0.3)]
            return nn.Sequential(*layers)

        self.temporal = build_conv_stack((4, 32, 64, 128), (7, 5, 3))
        self.spectral = build_conv_stack((4, 32, 64, 128, 128), (7, 5, 3, 3))
        self.recurrent = nn.LSTM(128, 128, 2, batch_first=True, bidirectional=True)
        head = [
            layer
            for sizes in ((640, 256), (256, 64))
            for layer in (nn.Linear(*sizes), nn.ReLU(), nn.Dropout(0.4))
        ]
        self.head = nn.Sequential(*head, nn.Linear(64, 2))

    def forward(self, batch):
        states = self.recurrent(self.temporal(batch.clamp(-0.5, 0.5)).transpose(1, 2))[0]
        spectrum = torch.log10(torch.fft.rfft(batch * torch.hann_window(512)).abs() ** 2 / 512 + 1e-4)
        return self.head(
            torch.cat([states.mean(dim=1), states.amax(dim=1), self.spectral(spectrum).mean(dim=2)], dim=1)
        )
