import math

import numpy as np
import pytest
import torch
from support.workflows import QUICK_CONFIG
from torch import nn
from torch.nn.utils import parametrizations

import ictaflow
from ictaflow.config import merge_settings
from ictaflow.custom import networks
from ictaflow.detectors.cnn_rnn.network import CnnRnnNetwork
from ictaflow.detectors.cnn_rnn.settings import CnnSettings
from ictaflow.detectors.cnn_rnn.training import compute_robust_auc, fit_scaler
from ictaflow.detectors.vae_trees.settings import VaeSettings
from ictaflow.detectors.vae_trees.vae import Upsampling, VaeNetwork, train_vae
from ictaflow.errors import UserError
from ictaflow.training.networks import (
    Lesson,
    choose_compute,
    claim_gpu,
    find_usable_gpus,
    optimize_for_inference,
    to_image,
    train,
)
from ictaflow.training.settings import Checkpoint, Hardware, Training

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def list_convolutions(module):
    return [(layer.out_channels, layer.kernel_size[1]) for layer in module if isinstance(layer, nn.Conv2d)]


@pytest.mark.parametrize(
    ("detector", "recurrent", "width"),
    [
        ("cnn-lstm", nn.LSTM, 512),
        ("cnn-gru", nn.GRU, 512),
        ("cnn-ft", None, 128),
        ("cnn-merged", nn.LSTM, 640),
    ],
)
def test_cnn_rnn_layers_match_paper(detector, recurrent, width):
    network = CnnRnnNetwork(detector, 4, CnnSettings())
    if recurrent:
        assert list_convolutions(network.temporal) == [(32, 7), (64, 5), (128, 3)]
        layer = network.recurrent
        assert (type(layer), layer.hidden_size, layer.num_layers, layer.bidirectional) == (
            recurrent,
            128,
            2,
            True,
        )
    if width != 512:
        assert list_convolutions(network.spectral) == [(32, 7), (64, 5), (128, 3), (128, 3)]
    head = [(layer.in_features, layer.out_features) for layer in network.head if isinstance(layer, nn.Linear)]
    assert head == [(width, 256), (256, 64), (64, 2)]
    assert network(torch.randn(3, 4, 512)).shape == (3, 2)


def test_vae_layers_match_paper():
    network = VaeNetwork(21, 1280, VaeSettings())
    assert [filters for filters, _ in list_convolutions(network.encoder)][:4] == [32, 64, 128, 256]
    assert [part.shape for part in network(to_image(torch.randn(2, 21, 1280)))] == [(2, 96), (2, 96), (2, 21)]


def test_robust_auc_prefers_stable_epochs_to_peak():
    assert compute_robust_auc([0.1, 0.8, 0.9, 0.7], 3, 0.5) == pytest.approx(0.8 - 0.5 * math.sqrt(0.02 / 3))
    assert (
        compute_robust_auc([0.8, 0.8, 0.8], 3, 0.5)
        > compute_robust_auc([0.7, 0.99, 0.72], 3, 0.5)
        > compute_robust_auc([1, 1], 3, 0.5)
    )


def test_scaler_uses_median_and_5_to_95_percent_range():
    np.testing.assert_allclose(fit_scaler(np.arange(1001.0).reshape(7, 1, 143)).ravel(), [500, 900])


@pytest.mark.parametrize(("kernel", "stride"), [(4, 2), (10, 10)])
def test_upsampling_matches_transposed_convolution(kernel, stride):
    layer, image = Upsampling(5, 3, kernel, stride), to_image(torch.randn(2, 5, 8))
    torch.testing.assert_close(layer.train()(image), nn.ConvTranspose2d.forward(layer, image))


def test_folding_batch_normalisation_changes_no_output():
    torch.manual_seed(0)
    network, image = VaeNetwork(3, 256, VaeSettings()), to_image(3 + 2 * torch.randn(8, 3, 256))
    network(image)
    expected = network.eval()(image)
    torch.testing.assert_close(
        optimize_for_inference(network, choose_compute(Hardware("cpu", "float32")))(image),
        expected,
        atol=1e-4,
        rtol=1e-4,
    )


def train_small_network(device, resume=None, failing_epoch=None, **options):
    torch.manual_seed(0)
    network, epochs = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 1)), []

    def generate_batches(rng):
        epochs.append(rng)
        if len(epochs) == failing_epoch:
            raise KeyboardInterrupt
        return [[rng.normal(size=(16, 3)).astype(np.float32)] for _ in range(3)]

    lesson = Lesson(
        generate_batches,
        lambda x: network(x).float().square().mean(),
        lambda: {"validation_loss": 1},
        lambda h: -abs(len(h) - 5),
    )
    metadata = train(
        network,
        lesson,
        Training(epochs=9, plateau_patience=1, **options),
        choose_compute(Hardware(device)),
        0,
        resume,
    )
    return metadata, network.state_dict(), len(epochs)


@pytest.mark.parametrize("device", DEVICES)
def test_resumed_training_matches_uninterrupted_training(tmp_path, device):
    resume, (metadata, weights, _) = Checkpoint(tmp_path / "resume", "stamp"), train_small_network(device)
    with pytest.raises(KeyboardInterrupt):
        train_small_network(device, resume, failing_epoch=4)
    resumed = train_small_network(device, resume)
    assert (resumed[0], resumed[2]) == (metadata, 6)
    torch.testing.assert_close(resumed[1], weights, atol=0, rtol=0)
    assert train_small_network(device, resume._replace(inputs_hash="other settings"))[2] == 9


class MaxNormConvolution(nn.Conv2d):
    def forward(self, input):
        self.weight.data = torch.renorm(self.weight.data, p=2, dim=0, maxnorm=0.25)
        return super().forward(input)


class FlattenByView(nn.Module):
    def forward(self, input):
        return input.view(len(input), -1)


class ComplexGain(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(8, dtype=torch.complex64))

    def forward(self, input):
        return (input * self.gain).real


def build_tied_layers():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return [first, nn.Tanh(), second, first]


USER_LAYERS = {
    "max_norm": lambda: [MaxNormConvolution(2, 2, 3, padding=1), nn.BatchNorm2d(2)],
    "weight_norm": lambda: [parametrizations.weight_norm(nn.Conv2d(2, 2, 3, padding=1)), nn.BatchNorm2d(2)],
    "spectral_norm": lambda: [parametrizations.spectral_norm(nn.Conv2d(2, 2, 1)), nn.BatchNorm2d(2)],
    "tied_weights": build_tied_layers,
    "complex_weights": lambda: [ComplexGain(), nn.Linear(8, 8)],
    "conv3d": lambda: [nn.Unflatten(1, (2, 1)), nn.Conv3d(2, 2, 1)],
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", USER_LAYERS)
def test_user_network_is_unchanged_by_train_save_and_load(tmp_path, monkeypatch, name, device):
    def build_network():
        return nn.Sequential(*USER_LAYERS[name](), FlattenByView(), nn.Linear(64, 1))

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    torch.manual_seed(0)
    network, compute = build_network(), networks.choose_compute(Hardware(device))
    batch = np.random.default_rng(0).normal(size=(16, 2, 4, 8)).astype(np.float32)
    lesson = Lesson(
        lambda rng: [[batch]] * 3, lambda x: network(x).square().mean(), lambda: {"validation_loss": 1}
    )
    networks.train(network, lesson, Training(epochs=2), compute, 0)
    networks.save_network(tmp_path / "network", network, {})
    loaded = networks.load_network(build_network, tmp_path / "network", compute)
    inputs = torch.from_numpy(batch).to(compute.device, compute.dtype)
    assert repr(loaded) == repr(build_network())
    assert len(list(loaded.parameters())) == len(list(network.parameters()))
    torch.testing.assert_close(loaded(inputs), network(inputs), atol=1e-6, rtol=0)


def test_training_stops_early_and_keeps_the_best_epoch():
    metadata, weights, epochs = train_small_network("cpu", patience=2)
    assert (metadata["best_epoch"], epochs) == (5, 7)
    torch.testing.assert_close(weights, train_small_network("cpu", patience=1)[1], atol=0, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_vae_has_active_units_and_lower_error_than_zero_output(device):
    rng = np.random.default_rng(0)
    waves = 50 * np.cumsum(rng.normal(size=(600, 2, 256)), axis=2) / 10
    sample = (waves - waves.mean(axis=2, keepdims=True)).astype(np.float16), np.ones((600, 2), bool)
    settings = VaeSettings(latent=16, filters=(16, 16, 32, 32), epochs=8, batch_size=32)
    _, metadata = train_vae(
        [p[:500] for p in sample], [p[500:] for p in sample], settings, choose_compute(Hardware(device)), 0
    )
    assert metadata["history"][-1]["active_units"] > 12
    assert metadata["history"][-1]["error_over_zeros"] < 0.5


@pytest.mark.parametrize(
    ("losses", "best"), [([2, math.nan, 1, math.nan], 3), ([math.nan, 1, 2, math.inf], 2)]
)
def test_epoch_with_non_finite_validation_loss_is_never_best(losses, best):
    def train_with_losses(losses):
        network, remaining = nn.Linear(3, 1), iter(losses)
        lesson = Lesson(
            lambda rng: [[np.ones((4, 3), np.float32)]],
            lambda values: network(values).float().mean(),
            lambda: {"validation_loss": next(remaining)},
        )
        return train(network, lesson, Training(epochs=4), choose_compute(Hardware("cpu")), 0)

    assert train_with_losses(losses)["best_epoch"] == best
    with pytest.raises(UserError, match="no epoch had a finite validation loss"):
        train_with_losses([math.nan] * 4)


def test_auto_device_skips_unsupported_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(7, 0), (8, 6)].__getitem__)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert find_usable_gpus() == (1,)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert choose_compute(Hardware("auto")).device.type == "cpu"


@needs_cuda
@pytest.mark.filterwarnings("error:RNN module weights")  # cuDNN would copy them at every call
@pytest.mark.parametrize("detector", ["cnn-merged", "cnn-gru"])
def test_cnn_rnn_training_loss_decreases_on_gpu(clinic, tmp_path, detector):
    config = merge_settings(QUICK_CONFIG, {"device": "cuda", "cnn": {"training": {"epochs": 8}}})
    model = ictaflow.load_model(
        ictaflow.fit(clinic, out=tmp_path / "model", detector=detector, config=config)
    )
    history = model.manifest["training"]["history"]
    assert history[-1]["training_loss"] < history[0]["training_loss"]


def test_gpu_uses_float32(monkeypatch):
    monkeypatch.setattr("ictaflow.training.networks.find_usable_gpus", lambda: (0,))
    compute = choose_compute(Hardware("auto", "auto"))
    assert (compute.device.type, compute.dtype) == ("cuda", torch.float32)


def test_gpu_claims_are_distributed_evenly(tmp_path):
    assert [claim_gpu(3, tmp_path) for _ in range(7)] == [0, 1, 2, 0, 1, 2, 0]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_requesting_missing_gpu_raises_user_error():
    with pytest.raises(UserError, match="asked for a GPU"):
        choose_compute(Hardware("cuda"))
