"""Arrays and MNE's Raw objects as recordings."""

from datetime import timedelta

import numpy as np
import pytest
from support.other_formats import START, make_raw
from support.recordings import (
    make_noise,
    make_sine,
    open_array_signal,
    open_file_signal,
    open_raw_signal,
    write_edf,
)

from ictaflow.errors import UserError
from ictaflow.io.reader import read_annotations
from ictaflow.preprocessing.blocks import read_ecg

LABELS = ["Fz", "Cz", "Pz"]
EEG = np.array([make_noise(seed=seed) for seed in range(3)])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((EEG.T, LABELS, 256), "transpose it"),
        ((EEG[0], LABELS, 256), r"shape is \(2560,\)"),
        ((EEG, LABELS[:2], 256), "2 channel names"),
        ((EEG[:, :0], LABELS, 256), "no samples"),
        (([[1, 2], [3]], LABELS, 256), "rows of equal length"),
        ((EEG.astype(complex), LABELS, 256), "real numbers"),
        ((EEG, "Fz", 256), "a name for each row"),
        ((EEG, None, 256), "a name for each row"),
        ((EEG, LABELS, None), "samples a second"),
        ((EEG, LABELS, float("nan")), "samples a second"),
        ((EEG, LABELS, 1 / 256), "limits are 50"),
        ((EEG * 1e-6, LABELS, 256), "may be volts"),
        ((EEG * 1e-3, LABELS, 256), "may be millivolts"),
    ],
)
def test_invalid_argument_error_names_cause(arguments, cause):
    with pytest.raises(UserError, match=cause):
        open_array_signal(*arguments)


@pytest.mark.parametrize("rate_hz", [256, 250])
@pytest.mark.parametrize("missing_value", [np.nan, np.inf, np.ma.masked])
def test_dropout_masks_only_its_ticks(rate_hz, missing_value):
    eeg = np.ma.array(np.array([5000 + make_sine(hertz, 10, rate_hz) for hertz in (3, 5, 7)]))
    eeg[0, 2 * rate_hz : 3 * rate_hz] = missing_value
    before = eeg.copy()
    microvolts, usable = open_array_signal(eeg, LABELS, rate_hz).read(["FZ-CZ", "CZ-PZ"], 0, 0, 20)
    assert np.argwhere(~usable).tolist() == [[0, 4], [0, 5]]
    assert np.abs(microvolts).max() < 250
    np.testing.assert_allclose(microvolts[0, 800:-64], (make_sine(3) - make_sine(5))[800:-64], atol=0.3)
    np.testing.assert_array_equal(eeg.data, before.data)


def test_array_and_edf_have_same_quality_flags(tmp_path):
    eeg = EEG.copy()
    eeg[0, :512] = np.round(eeg[0, :512] / 400, 1)
    eeg[1, 512:1024] = 12.5
    eeg[2, 1024:1536] = np.clip(eeg[2, 1024:1536], -10, 10)
    faulty = open_array_signal(eeg, LABELS, 256).read_block(0, 0).faulty
    assert faulty.sum(axis=1).tolist() == [4, 0, 4]  # Cz, Fz, Pz
    edf = write_edf(tmp_path / "a.edf", dict(zip(LABELS, eeg, strict=True)))
    np.testing.assert_array_equal(faulty, open_file_signal(edf).read_block(0, 0).faulty)


def test_raw_is_read_without_bad_channels_and_other_types():
    labels = [*LABELS, "C3", "Fp1", "ECG"]
    eeg = {label: make_noise(seed=seed) for seed, label in enumerate(labels)}
    raw = make_raw(eeg, types=["eeg"] * 4 + ["eog", "ecg"])
    raw.info["bads"] = ["C3"]
    header, signal = open_raw_signal(raw)
    assert signal.channels == ("CZ-REF", "FZ-REF", "PZ-REF")
    assert header.unused_labels == ("C3", "Fp1")
    np.testing.assert_allclose(read_ecg(header, 0, 10), eeg["ECG"], atol=0.01)


def test_cropped_raw_times_are_relative_to_first_sample():
    raw = make_raw(dict(zip(LABELS, EEG, strict=True)), marks=[(6, 1, "seizure")]).crop(4)
    header, signal = open_raw_signal(raw)
    assert header.start == START + timedelta(seconds=4)
    assert read_annotations(header) == [(2, 1, "seizure")]
    np.testing.assert_allclose(signal.read(["FZ-REF"], 0, 0, 12)[0][0], EEG[0, 1024:], atol=0.01)


def test_raw_in_microvolts_and_non_raw_are_rejected():
    with pytest.raises(UserError, match="microvolts taken for"):
        open_raw_signal(make_raw(dict(zip(LABELS, EEG * 1e6, strict=True))))
    with pytest.raises(UserError, match="not ndarray"):
        open_raw_signal(EEG)


@pytest.mark.parametrize("step_uv", [0.1, 0.39])
def test_resampled_array_keeps_quantization_of_source_edf(tmp_path, step_uv):
    steps = np.rint(EEG[:, :2500] / step_uv)
    ranges = {"low": 7 - round(30000 * step_uv), "high": 7 + round(30000 * step_uv)}
    edf = write_edf(tmp_path / "a.edf", dict(zip(LABELS, steps / 10, strict=True)), 250, fields=ranges)
    array = open_array_signal(7 + steps * step_uv, LABELS, 250)
    difference = array.read(["FZ-CZ"], 0, 0, 20)[0] - open_file_signal(edf).read(["FZ-CZ"], 0, 0, 20)[0]
    assert np.mean(np.abs(difference) < 1e-3) > 0.99
