"""The ONNX export, run with only its description, SciPy and onnxruntime."""

import json

import numpy as np
import onnxruntime
import pytest
from scipy.signal import butter, iirnotch, sosfiltfilt, tf2sos
from support.recordings import open_file_signal, simulate_scalp_eeg, write_edf
from support.workflows import ROOT

import ictaflow
from ictaflow.preprocessing.stay_signal import StaySignal


@pytest.mark.parametrize("detector", ["cnn-merged", "cnn-gru", "cnn-ft"])
def test_onnxruntime_matches_model_with_described_preprocessing(models, detector, tmp_path):
    directory = ictaflow.export_onnx(models[detector], out=tmp_path / "onnx")
    description = json.loads((directory / "preprocessing.json").read_text())
    filters, rate_hz = description["filters"], description["rate_hz"]
    eeg = simulate_scalp_eeg(60, [(20, 40)], "ann")
    electrodes = np.array([eeg[channel.split()[0]] for channel in description["channels"]])
    sections = [
        tf2sos(*iirnotch(hertz, filters["notches"]["q"], rate_hz)) for hertz in filters["notches"]["hertz"]
    ]
    for kind in ("highpass", "lowpass"):
        sections.append(
            butter(filters[kind]["order"], filters[kind]["hertz"], kind, fs=rate_hz, output="sos")
        )
    filtered = sosfiltfilt(
        np.vstack(sections), electrodes - electrodes.mean(axis=0), padtype="even", padlen=5000
    )
    windows = filtered.reshape(4, -1, round(description["window_s"] * rate_hz)).transpose(1, 0, 2)
    session = onnxruntime.InferenceSession(directory / "network.onnx")
    (actual,) = session.run(None, {"microvolts": windows.astype(np.float32)})
    model = ictaflow.load_model(models[detector], device="cpu", precision="float32")
    expected = model.score_stay(StaySignal.from_signal(open_file_signal(write_edf(tmp_path / "a.edf", eeg))))[
        "raw_score"
    ]
    assert np.ptp(expected) > 5e-3
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_export_rejects_other_detectors(tmp_path):
    with pytest.raises(ictaflow.UserError, match="a model of vae-trees; only the cnn-"):
        ictaflow.export_onnx(ROOT / "tests/data/format-2/vae-trees", out=tmp_path / "onnx")
