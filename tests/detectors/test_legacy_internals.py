import numpy as np
import pytest
import torch
from support.recordings import make_noise, make_sine

from ictaflow.channels.montage import DOUBLE_BANANA
from ictaflow.detectors.legacy_channelwise import features
from ictaflow.detectors.legacy_channelwise.detector import ChannelNetwork
from ictaflow.detectors.legacy_channelwise.features import compute_channel_positions, compute_spatial_weights


def test_rhythm_descriptors_are_invariant_to_polarity():
    windows = np.diff(
        [make_sine(5, 4.02, 64) + make_noise(4.02, 0, 64) / 10, make_noise(4.02, 1, 64)]
    ).astype(np.float32)
    rhythmic, noisy = (
        dict(zip(features.DESCRIPTOR_NAMES, row, strict=True))
        for row in features.extract_descriptors(windows)
    )
    assert np.exp(rhythmic["peak_hz"]) == pytest.approx(5, abs=0.1)
    assert rhythmic["rhythm_fast"] > 0.9 > 0.4 > noisy["rhythm_fast"]
    np.testing.assert_array_equal(
        features.extract_descriptors(-windows), features.extract_descriptors(windows)
    )


def test_channel_quantiles_ignore_absent_channels():
    values, mask = (
        np.random.default_rng(0).normal(size=(1, 7, 2)).astype(np.float32),
        np.array([[1, 0, 1, 1, 0, 1, 1]], bool),
    )
    expected = np.quantile(values[0, mask[0]], features.QUANTILES, axis=0).T.ravel()
    np.testing.assert_allclose(
        features.pool_channels(values, mask, np.ones((1, 3, 7)))[0, :12], expected, atol=1e-6
    )


def test_spatial_gradients_ignore_offset_side_and_absent_channels():
    positions, mask = compute_channel_positions(DOUBLE_BANANA), np.ones((3, 18), bool)
    mask[1, 5:], mask[2, 1:] = False, False

    def compute_gradients(values):
        values = np.where(mask, values, 1e4)[..., None].astype(np.float32)
        return features.pool_channels(values, mask, compute_spatial_weights(positions, mask))[:, -3:]

    frontal, left = (
        np.array([n[:2] == "FP" for n in DOUBLE_BANANA]),
        np.array([n[-1] in "137" for n in DOUBLE_BANANA]),
    )
    assert compute_gradients(frontal)[0, 1] > 0.1
    assert compute_gradients(left)[0, 2] > 0.1
    np.testing.assert_allclose(compute_gradients(-1.0 * left)[0, 2], compute_gradients(left)[0, 2])
    np.testing.assert_allclose(compute_gradients(frontal + 7), compute_gradients(frontal), atol=1e-5)
    assert not compute_gradients(frontal)[2].any()


@pytest.mark.parametrize("hop_s", [1, 2])
def test_continuous_input_matches_separate_windows(hop_s):
    torch.manual_seed(0)
    network, steps = ChannelNetwork().eval(), 20 * torch.randn(3, 640)
    windows = steps.unfold(1, 256, 64 * hop_s).transpose(0, 1)
    weights = torch.ones(windows.shape[:2], dtype=torch.bool), torch.randn(len(windows), 3, 3)
    separate = network.embed_channels(windows.flatten(0, 1)).view(*windows.shape[:2], -1)
    torch.testing.assert_close(
        network.compute_window_logits(network.embed_channels(steps, hop_s).transpose(0, 1), *weights),
        network.compute_window_logits(separate, *weights),
    )


def test_channel_logit_matches_single_channel_input():
    network, embedded = ChannelNetwork().eval(), torch.rand(5, 1, 48)
    pooled = network.compute_window_logits(embedded, torch.ones(5, 1, dtype=torch.bool), torch.zeros(5, 3, 1))
    torch.testing.assert_close(network.compute_channel_logits(embedded)[:, 0], pooled)
