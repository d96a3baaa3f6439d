"""Scoring with `channelwise` and its shipped model, on simulated EEG."""

from itertools import pairwise

import numpy as np
import pytest
from support.recordings import ELECTRODES, open_array_signal, simulate_scalp_eeg

import ictaflow
from ictaflow.channels.montage import DOUBLE_BANANA
from ictaflow.detectors.channelwise import inputs
from ictaflow.detectors.channelwise.descriptors import (
    DESCRIPTOR_NAMES,
    compute_channel_descriptors,
    compute_geometry,
    read_slopes,
)
from ictaflow.detectors.channelwise.settings import HISTORY_S
from ictaflow.detectors.channelwise.streaming import BLOCKS_PER_BASELINE
from ictaflow.inference.manifest import get_model_directory
from ictaflow.preprocessing.signal import Segment
from ictaflow.preprocessing.stay_signal import StaySignal

TEMPORAL_CHANNELS = ["F7-T7", "T7-P7", "F8-T8", "T8-P8"]


@pytest.fixture(scope="module")
def builtin():
    return ictaflow.load_model("builtin")


def simulate_microvolts(seconds, seizures=(), labels=ELECTRODES, seed=0):
    return np.array(list(simulate_scalp_eeg(seconds, seizures, seed=seed, labels=labels).values()))


def make_signal(microvolts, labels=ELECTRODES):
    return open_array_signal(microvolts, labels, 256)


def compute_raw_scores(model, microvolts, labels=ELECTRODES):
    return model.scorer.score_stay(StaySignal.from_signal(make_signal(microvolts, labels)))["probability"]


def detect_events(model, microvolts, labels=ELECTRODES):
    return [event[:2] for event in model.detect(microvolts, channels=labels, rate_hz=256).events]


def test_builtin_is_small_and_has_no_sleep_data_or_absolute_path(builtin):
    files = list(get_model_directory("builtin").iterdir())
    assert sum(file.stat().st_size for file in files) < 3e6
    assert "sleep" not in [corpus["corpus"] for corpus in builtin.manifest["trained_on"]]
    assert '"/' not in (get_model_directory("builtin") / "model.json").read_text()


@pytest.mark.parametrize(("onset_s", "offset_s"), [(100, 140), (0, 40)])
def test_seizure_is_one_accurate_event_with_or_without_baseline(builtin, onset_s, offset_s):
    [event] = detect_events(builtin, simulate_microvolts(200, [(onset_s, offset_s)]))
    assert event == pytest.approx((onset_s, offset_s), abs=10)


def test_saturated_second_does_not_split_event(builtin):
    microvolts = simulate_microvolts(200, [(100, 160)])
    microvolts[:, 130 * 256 + 50 : 131 * 256 + 50] = 3000
    assert np.isnan(compute_raw_scores(builtin, microvolts)).any()
    assert len(detect_events(builtin, microvolts)) == 1


@pytest.mark.parametrize("gain", [1 / 3, 3])
def test_scores_are_gain_invariant(builtin, gain):
    microvolts = simulate_microvolts(100, [(60, 90)])
    np.testing.assert_allclose(
        compute_raw_scores(builtin, gain * microvolts), compute_raw_scores(builtin, microvolts), atol=5e-3
    )


def test_raw_scores_are_causal(builtin):
    microvolts = simulate_microvolts(120, [(60, 100)])
    early = compute_raw_scores(builtin, microvolts[:, : 70 * 256])
    np.testing.assert_allclose(early, compute_raw_scores(builtin, microvolts)[: len(early)], atol=1e-4)


def test_scores_do_not_depend_on_span_boundaries(builtin):
    microvolts = simulate_microvolts(300, [(70, 150)], TEMPORAL_CHANNELS)
    microvolts[0, 30 * 256 : 45 * 256] = 0
    signal = make_signal(microvolts, TEMPORAL_CHANNELS)
    [whole] = builtin.scorer.make_spans(signal.segments)
    memory = {}
    edges = [0, 1, 2, 9, 10, 37, *range(38, 65), 120, whole.windows]
    parts = [
        builtin.scorer.score_span(signal, whole.slice_windows(a, b - a), memory) for a, b in pairwise(edges)
    ]
    for name, expected in builtin.scorer.score_span(signal, whole, {}).items():
        np.testing.assert_allclose(np.concatenate([part[name] for part in parts]), expected, atol=1e-4)


@pytest.mark.slow
def test_long_seizure_is_excluded_from_baseline_and_lookback_is_bounded(builtin):
    labels = TEMPORAL_CHANNELS[1::2]
    seizure = simulate_microvolts(70, [(0, 70)], labels)[:, 10 * 256 :]
    microvolts = np.hstack([simulate_microvolts(420, [], labels), np.tile(seizure, 135)])
    whole = compute_raw_scores(builtin, microvolts, labels)
    minutes = whole[210 : 210 + 60 * 30].reshape(60, 30)
    assert minutes[1].mean() > builtin.point.threshold
    assert (minutes[2:] > minutes[1] - 1e-4).all()
    later = compute_raw_scores(builtin, microvolts[:, 600 * 256 :], labels)
    assert np.abs(later - whole[300:])[: HISTORY_S // 4].max() > 1e-3
    np.testing.assert_allclose(later[HISTORY_S // 2 :], whole[300 + HISTORY_S // 2 :], atol=1e-5)


@pytest.mark.parametrize(("gap_s", "is_kept"), [(7, True), (3600, False)])
def test_baseline_is_kept_only_across_short_gap(builtin, gap_s, is_kept):
    signal = make_signal(simulate_microvolts(100, [], TEMPORAL_CHANNELS), TEMPORAL_CHANNELS)
    single_segment = builtin.scorer.score_stay(StaySignal.from_signal(signal))["probability"]
    read_block = signal.read_block
    signal.read_block = lambda segment, index: read_block(0, index)
    signal.segments = [Segment(0, 100), Segment(100 + gap_s, 200 + gap_s)]
    after_gap = builtin.scorer.score_stay(StaySignal.from_signal(signal))["probability"][
        len(single_segment) :
    ]
    assert np.allclose(after_gap, single_segment, rtol=1e-3, atol=0) != is_kept


def test_baseline_is_median_of_usable_blocks():
    values = np.random.default_rng(0).normal(size=(len(DESCRIPTOR_NAMES), 50, 3)).astype(np.float32)
    usable = np.ones((50, 3), bool)
    usable[:16, 1] = False
    usable[:, 2] = False
    actual = inputs.compute_baselines(inputs.summarise_blocks(values, usable), np.array([[4, 3, 1, 0, -1]]))
    means = values[0].reshape(5, 10, 3).mean(axis=1)
    assert actual.block_counts.tolist() == [[4, 2, 0]]
    expected = [np.median(means[[0, 1, 3, 4], 0]), means[3:, 1].mean(), 0]
    np.testing.assert_allclose(actual.means[0, 0], expected, atol=1e-6)


@pytest.mark.parametrize("count", range(1, BLOCKS_PER_BASELINE + 1))
def test_baseline_matches_numpy_median(count):
    rng = np.random.default_rng(count)
    summaries = rng.normal(size=(inputs.SUMMARY_SIZE, 40, 3)).astype(np.float32)
    block_indices = rng.integers(40, size=(20, count))
    actual = inputs.compute_baselines(summaries, block_indices)
    np.testing.assert_array_equal(np.vstack(actual[:2]), np.median(summaries[:, block_indices], axis=2))


@pytest.mark.parametrize("first", [0, 1, 119])
def test_read_filtered_matches_filtering_after_derivation(first):
    microvolts = simulate_microvolts(130) + np.arange(len(ELECTRODES))[:, None] * 300
    microvolts[ELECTRODES.index("Cz"), 50 * 256 : 70 * 256] = 0
    signal = make_signal(microvolts)
    filters = np.random.default_rng(0).normal(size=(2, 32, 3)).astype(np.float32)
    derived, usable = signal.read(DOUBLE_BANANA, 0, first, 250)
    actual, filtered_usable = signal.read_filtered(DOUBLE_BANANA, 0, first, 250, filters)
    np.testing.assert_allclose(actual, (derived.reshape(-1, 32) @ filters).reshape(2, 18, -1), atol=0.02)
    assert (filtered_usable == usable).all() and not usable.all()


def test_band_powers_match_fft():
    slopes = np.random.default_rng(0).normal(size=(4, 256)).astype(np.float32)
    values = dict(
        zip(
            DESCRIPTOR_NAMES,
            compute_channel_descriptors(slopes, compute_geometry(tuple(TEMPORAL_CHANNELS))),
            strict=True,
        )
    )
    power = np.abs(np.fft.rfft(slopes * np.sin(np.pi * (np.arange(256) + 0.5) / 256), norm="ortho")) ** 2
    frequency_hz = np.fft.rfftfreq(256, 1 / 64)
    alpha = (frequency_hz >= 8) & (frequency_hz < 10)
    plain = power[:, alpha] / (2 * np.sin(np.pi * frequency_hz[alpha] / 64)) ** 2
    np.testing.assert_allclose(np.exp(values["power_8_10_hz"][0]), plain.sum(axis=1), rtol=1e-4)
    sharp = power[:, (frequency_hz >= 0.75) & (frequency_hz < 26)]
    np.testing.assert_allclose(np.exp(values["sharp_power"][0]), sharp.sum(axis=1), rtol=1e-4)


@pytest.mark.parametrize(
    ("frequency_hz", "low", "high"), [(5, 0.99, 1.01), (24, 0.95, 1.01), (50, 0, 1e-3), (60, 0, 1e-3)]
)
def test_slope_filter_passes_eeg_and_rejects_mains(frequency_hz, low, high):
    wave = 1000 * np.sin(2 * np.pi * frequency_hz * np.arange(2560) / 256)
    slopes, _ = read_slopes(
        make_signal(np.array([wave, wave]), TEMPORAL_CHANNELS[:2]), TEMPORAL_CHANNELS[:2], 0, 2, 18
    )
    assert low <= slopes[0].std() / (wave[4:] - wave[:-4]).std() <= high


def test_descriptors_identify_frequency_and_electrode_of_rhythm():
    geometry = compute_geometry(DOUBLE_BANANA)
    slopes = np.random.default_rng(0).normal(size=(18, 640)).astype(np.float32)
    affected_channels = [DOUBLE_BANANA.index(name) for name in ("F7-T7", "T7-P7")]
    slopes[affected_channels] += np.outer([-10, 10], np.sin(2 * np.pi * 5 * np.arange(640) / 64))
    values = dict(zip(DESCRIPTOR_NAMES, compute_channel_descriptors(slopes, geometry), strict=True))
    np.testing.assert_allclose(np.exp(values["plain_peak_hz"][:, affected_channels]), 5, atol=0.1)
    assert np.flatnonzero(values["common_electrode"].min(axis=0) > 2).tolist() == affected_channels
    assert values["closest_likeness"].max() < 1
