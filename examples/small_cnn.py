"""A PyTorch module under ictaflow's training loop, with its early stopping, resumption and GPUs.

From this directory:  ictaflow run DATA --out run --detector small_cnn:SmallCnn
"""

import numpy as np
import torch
from torch import nn

from ictaflow.custom import Detector, bipolar_windows, networks


def build_network():
    first, second = nn.Conv1d(1, 16, 9, stride=4), nn.Conv1d(16, 16, 9, stride=4)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Conv1d(16, 1, 1))


class SmallCnn(Detector):
    Settings = networks.Training  # epochs, patience, batch_size and so on, under `options` in the config
    input_settings = ()
    uses_gpu = needs_validation = True

    def prepare(self, signal, span):
        """Return each window's largest usable channel."""
        microvolts, usable = bipolar_windows(signal, span)
        largest = microvolts[np.arange(span.windows), (microvolts.std(axis=2) * usable).argmax(axis=1), None]
        return {"waves": (largest - largest.mean(axis=2, keepdims=True)) / 50, "usable": usable.any(axis=1)}

    def fit(self, training, folder):
        torch.manual_seed(training.seed)
        network, compute = build_network(), networks.choose_compute(training.hardware)

        def generate_batches(sources, rng):
            for prepared, seizure in self.labelled([sources[n] for n in rng.permutation(len(sources))]):
                for rows in networks.batch_rows(rng.permutation(len(seizure)), self.settings.batch_size):
                    yield prepared["waves"][rows], seizure[rows].astype(np.float32)

        def compute_loss(waves, seizure):
            return nn.functional.binary_cross_entropy_with_logits(network(waves).flatten(), seizure)

        def validate():
            batches = generate_batches(training.validation, np.random.default_rng(0))
            losses = [compute_loss(*networks.tensors(batch, compute)).item() for batch in batches]
            return {"validation_loss": np.mean(losses)}

        lesson = networks.Lesson(lambda rng: generate_batches(training.train, rng), compute_loss, validate)
        metadata = networks.train(network, lesson, self.settings, compute, training.seed, training.resume)
        networks.save_network(folder / "network.safetensors", network, metadata)

    def load(self, fitted):
        compute = networks.choose_compute(fitted.hardware)
        network = networks.load_network(build_network, fitted.folder / "network.safetensors", compute)

        def score(piece):
            waves = torch.tensor(piece.prepared["waves"]).to(compute.device)
            return np.where(piece.prepared["usable"], network(waves).flatten().sigmoid().cpu(), np.nan)

        return score
