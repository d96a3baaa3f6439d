import numpy as np
import pytest
from scipy.signal import butter, iirnotch, sosfiltfilt, tf2sos
from support.recordings import make_noise, make_sine, open_file_signal, write_edf

from ictaflow.channels.montage import BEHIND_THE_EAR_PAIRS, Layout
from ictaflow.detectors.cnn_rnn.preprocessing import (
    apply_filters,
    extract_windows,
    flip_hemispheres,
    prepare_filtered_signal,
)
from ictaflow.detectors.cnn_rnn.settings import PreprocessingSettings
from ictaflow.preprocessing.signal import make_spans


@pytest.mark.parametrize(
    ("hertz", "low", "high"),
    [(0.25, 0.05, 0.07), (1, 0.49, 0.51), (10, 0.98, 1), (25, 0.49, 0.51), (50, 0, 1e-4), (60, 0, 1e-4)],
)
def test_filters_have_paper_response_and_zero_phase(hertz, low, high):
    wave, middle = make_sine(hertz, 60), slice(20 * 256, 40 * 256)
    filtered = apply_filters(wave[None], PreprocessingSettings())[0, middle]
    gain = filtered.std() / wave[middle].std()
    assert low <= gain <= high
    np.testing.assert_allclose(filtered, gain * wave[middle], atol=0.02)


@pytest.mark.parametrize(
    "settings",
    [
        PreprocessingSettings(),
        PreprocessingSettings(notches_hz=[16.7], notch_q=5, highpass_hz=0.25, lowpass_hz=70),
    ],
)
def test_filters_match_scipy_sosfiltfilt(settings):
    sections = [tf2sos(*iirnotch(hertz, settings.notch_q, 256)) for hertz in settings.notches_hz]
    sections.append(butter(1, settings.highpass_hz, "highpass", fs=256, output="sos"))
    sections.append(butter(4, settings.lowpass_hz, fs=256, output="sos"))
    samples = (500 + make_noise(33) + make_sine(50, 33))[None].astype(np.float32)
    expected = sosfiltfilt(np.vstack(sections), samples, padtype="even", padlen=20 * 256)
    np.testing.assert_allclose(apply_filters(samples, settings), expected, atol=0.002)


@pytest.mark.parametrize(("slopes", "rising_db", "falling_db"), [("stated", 6, 24), ("doubled", 12, 48)])
def test_filter_slopes_follow_setting(slopes, rising_db, falling_db):
    settings = PreprocessingSettings(slopes=slopes, notches_hz=[], highpass_hz=4, lowpass_hz=8)

    def measure_level_db(hertz):
        return 20 * np.log10(
            apply_filters(make_sine(hertz, 60)[None], settings)[0, 20 * 256 : 40 * 256].std()
        )

    assert measure_level_db(0.5) - measure_level_db(0.25) == pytest.approx(rising_db, rel=0.05)
    assert measure_level_db(16) - measure_level_db(32) == pytest.approx(falling_db, rel=0.07)


def read_filtered_windows(path, montage):
    signal, layout = open_file_signal(path), Layout(montage, BEHIND_THE_EAR_PAIRS, 4)
    parts = [
        extract_windows(prepare_filtered_signal(signal, s, PreprocessingSettings()), s, layout, (0.01, 5000))
        for s in make_spans(signal.segments, 2, 2)
    ]
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def test_filtering_by_span_matches_filtering_whole_file(tmp_path):
    p7, t7, p8, t8 = electrodes = np.array([make_noise(700, seed) for seed in range(4)])
    path = write_edf(tmp_path / "a.edf", zip(["T5", "T3", "T6", "T4"], electrodes, strict=True))
    expected = {
        "average": electrodes - electrodes.mean(axis=0),
        "bipolar": np.array([p7 - t7, p8 - t8, p7 - p8, t7 - t8]),
    }
    for montage, channels in expected.items():
        windows, plausible = read_filtered_windows(path, montage)
        np.testing.assert_allclose(
            np.hstack(list(windows)), apply_filters(channels, PreprocessingSettings()), atol=0.05
        )
        assert plausible.all()


@pytest.mark.parametrize("montage", ["average", "bipolar", "wearable"])
def test_flip_matches_swapping_left_and_right_electrodes(tmp_path, montage):
    electrodes = [make_noise(4, seed) for seed in range(4)]
    original = write_edf(tmp_path / "a.edf", zip(["P7", "T7", "P8", "T8"], electrodes, strict=True))
    mirrored = write_edf(tmp_path / "b.edf", zip(["P8", "T8", "P7", "T7"], electrodes, strict=True))
    np.testing.assert_allclose(
        flip_hemispheres(read_filtered_windows(original, montage)[0], montage),
        read_filtered_windows(mirrored, montage)[0],
        atol=1e-3,
    )


def test_flat_and_high_amplitude_windows_are_implausible(tmp_path):
    gains = np.repeat([0.01, 0, 0.01, 30], 4 * 256)
    signals = {name: gains * make_noise(16, seed) for seed, name in enumerate(["P7", "T7", "P8", "T8"])}
    path = write_edf(tmp_path / "a.edf", signals, fields={"unit": "mV", "low": -90, "high": 90})
    assert read_filtered_windows(path, "bipolar")[1].tolist() == [1, 1, 0, 0, 1, 1, 0, 0]
