"""The page's traces, spectrogram and scores."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
from support.recordings import ELECTRODES, make_noise, make_sine, simulate_scalp_eeg

import ictaflow
from ictaflow.io.reader import read_header
from ictaflow.reviewing import portable
from ictaflow.reviewing.chunks import MAX_FREQUENCY_HZ, ChunkReader
from ictaflow.reviewing.detections import Candidate, find_score_peaks

pytest_plugins = ["support.review_fixtures"]

MODEL = Path(__file__).parents[1] / "data/format-3/channelwise"
TRACES_SCRIPT = """async ([interval, montage, filters]) => {
    const { getTraces } = await import("#traces");
    const { stays } = await import("#study");
    while (getTraces(stays[0], interval, montage, filters).missing?.isLoading) await new Promise(requestAnimationFrame);
    const { names, rows } = getTraces(stays[0], interval, montage, filters);
    return JSON.stringify(names.map((name, row) => [name, [...rows[row]]]));
}"""


def read_traces(tab, interval, montage="double banana", **filters):
    rows = json.loads(tab.page.evaluate(TRACES_SCRIPT, [interval, montage, filters]))
    return {name: np.array(row, float) for name, row in rows}


def test_traces_are_filtered_microvolts(study, tab):
    study.add_recording(
        "a.edf", signals={"C3-P3": make_sine(10, 200) + make_sine(50, 200) + 300, "C4-P4": make_sine(2, 200)}
    )
    tab.open(study.build_page())

    def compute_amplitudes(**filters):
        return 2 * np.abs(np.fft.rfft(read_traces(tab, [115, 125], **filters)["C3-P3"])) / 2560

    np.testing.assert_allclose(
        read_traces(tab, [115, 125])["C3-P3"], make_sine(10) + make_sine(50) + 300, atol=0.2
    )
    np.testing.assert_allclose(compute_amplitudes(highpass=1, notch=50)[[0, 100, 500]], [0, 99.5, 0], atol=1)
    assert compute_amplitudes(lowpass=10)[100] == pytest.approx(70.7, abs=1)


def test_montages_and_ecg_are_derived_across_two_files(study, tab):
    signals = {name: make_noise(40, seed) for seed, name in enumerate([*ELECTRODES, "ECG"])}
    study.add_recording(
        "a.edf", duration_s=20, signals={name: row[: 20 * 256] for name, row in signals.items()}
    )
    study.add_recording(
        "b.edf",
        duration_s=20,
        signals={name: row[20 * 256 :] for name, row in signals.items()},
        time="22.00.20",
    )
    page_signals = {name: row[19 * 256 : 21 * 256] for name, row in signals.items()}
    expected = {
        "double banana": ("FP1-F7", page_signals["Fp1"] - page_signals["F7"], 18),
        "transverse": ("F3-FZ", page_signals["F3"] - page_signals["Fz"], 18),
        "average": (
            "T8-AVG",
            page_signals["T8"] - np.mean([page_signals[name] for name in ELECTRODES], axis=0),
            19,
        ),
    }
    with study.start_server() as server:
        tab.open(server.url)
        for montage, (name, microvolts, count) in expected.items():
            rows = read_traces(tab, [19, 21], montage)
            assert len(rows) == count + 1
            np.testing.assert_allclose(rows[name], microvolts, atol=0.1)
            np.testing.assert_allclose(rows["ECG"], page_signals["ECG"], atol=0.1)


def test_served_page_has_all_eeg_and_portable_page_only_events(study, tab, monkeypatch):
    monkeypatch.setattr(portable, "MAX_FULL_COPY_S", 600)
    study.add_recording("a.edf", [(100, 1200, 0.9)], 1800)
    with study.start_server() as server:
        np.testing.assert_allclose(
            read_traces(tab.open(server.url), [1500, 1501])["C3-P3"], make_noise(1501)[-256:], atol=0.1
        )
    assert {path.name for path in study.output_directory.glob("[!.]*")} == {"review.json"}
    tab.open(study.build_page())
    assert np.isfinite(read_traces(tab, [900, 901])["C3-P3"]).all()  # the middle of a long event
    assert np.isnan(read_traces(tab, [1500, 1501])["C3-P3"]).all()


def test_spectrogram_shows_rhythm_at_its_time_and_frequency(study):
    signal = make_noise(120) / 10 + np.concatenate([np.zeros(80 * 256), make_sine(7, 40)])
    study.add_recording("a.edf", None, signals={"C3-P3": signal}, stamps=[*range(60), *range(100, 160)])
    tile = json.loads(
        ChunkReader({"a-b": read_header(study.directory / "a.edf")}).read_chunk("spectrum-a-b-0")
    )
    levels = np.frombuffer(base64.b64decode(tile["levels"]), np.uint8).reshape(MAX_FREQUENCY_HZ, 80)[::-1]
    assert np.flatnonzero(levels[7 - 1] > 200).tolist() == list(range(60, 80))
    assert np.flatnonzero(~levels.any(axis=0)).tolist() == list(range(30, 50))


def test_peaks_are_highest_scores_away_from_detections():
    score = np.full(400, 0.01)
    score[50:60] = 0.3
    score[95:125] = 0.45  # the flanks of the detection
    score[200:204] = 0.4
    score[300:] = np.nan
    scores = {"start_s": np.arange(400.0), "end_s": np.arange(400.0) + 1, "score": score}
    assert find_score_peaks(scores, [(100, 120)], 400)[:2] == [
        Candidate(200, 204, 0.4),
        Candidate(50, 60, 0.3),
    ]


def test_page_shows_detections_low_scores_and_unanalysed_time(study, tab):
    signals = simulate_scalp_eeg(200, [(40, 80)], "ann", 5)
    study.add_recording("a.edf", None, signals=signals, stamps=[*range(180), *range(300, 320)])
    study.add_recording(
        "flat.edf", None, signals={name: np.zeros(60 * 256) for name in signals}, date="09.03.21"
    )
    with pytest.raises(ictaflow.UserError, match=r"flat\.edf"):
        ictaflow.detect(MODEL, study.directory, out=study.detections_directory)
    (study.directory / "a.edf").rename(study.directory / "renamed.edf")
    tab.open(study.build_page())
    assert "strongest at" in tab.get_text("#details")
    unanalysed = tab.page.evaluate(
        "async () => (await import('#study')).recordings.map((recording) => recording.unanalysed_s)"
    )
    assert unanalysed[0] == [[0, 60]]
    assert [180, 300] in np.round(unanalysed[1], -1).tolist()
    tab.press("a b")
    scores = [float(text) for text in tab.page.locator("#events b").all_inner_texts()]
    assert scores and scores == sorted(scores, reverse=True)
    tab.press("a")
    tab.export_table(study.directory)
    assert {name: len(seizures) for name, seizures in study.read_seizures().items()} == {"renamed.edf": 2}
    files = [path for path in study.output_directory.rglob("*") if path.is_file()]
    assert not any(b"Zebulon" in path.read_bytes() for path in files)

    study.add_recording(
        "a.edf", None, signals=simulate_scalp_eeg(200, seed=6), stamps=[*range(180), *range(300, 320)]
    )
    with pytest.raises(ictaflow.UserError, match=r"a_events\.tsv: was detected in another recording"):
        study.build_page()


def test_note_in_events_file_is_shown(study, tab):
    study.add_recording("a.edf")
    (study.detections_directory / "a_events.tsv").write_text(
        "onset\tduration\teventType\tnote\n20\t10\tsz\tmissed seizure\n"
    )
    assert "missed seizure" in tab.open(study.build_page()).get_text("#events")


def test_stay_across_directories_montages_and_clock_drift_has_one_event(study, tab):
    first = {name: make_noise(40, seed) for seed, name in enumerate(ELECTRODES)}
    second = {name: make_noise(40, 50 + seed) for seed, name in enumerate(["FT9", *ELECTRODES[:-1]])}
    study.add_recording("day1/a.edf", [(30, 40, 0.9)], 40, signals=first)
    study.add_recording("day2/a.edf", [(0, 15, 0.8)], 40, signals=second, time="22.00.33")  # 7 s early
    assert tab.open(study.build_page()).list_events() == ["22:00:30 25 s undecided"]
    expected = np.concatenate([(first["Fp1"] - first["F7"])[-256:], (second["Fp1"] - second["F7"])[:256]])
    np.testing.assert_allclose(read_traces(tab, [39, 41])["FP1-F7"], expected, atol=0.1)
    tab.press("} a")
    assert "2 recordings of 1 person" in tab.export_table(study.directory)
    assert study.read_seizures() == {"day1/a.edf": [(30, 40)], "day2/a.edf": [(0, 16)]}
