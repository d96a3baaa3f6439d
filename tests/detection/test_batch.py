"""`detect` never calls unseen EEG seizure-free, and never loses a user's or another patient's files."""

import os
import re
import signal
import subprocess
import sys
import time

import edfio
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.loudness import LOUDNESS, save_loudness
from support.recordings import make_noise, make_sine, simulate_scalp_eeg, write_edf
from support.stays import make_burst_eeg, read_event_rows, write_part
from support.workflows import ENVIRONMENT, ROOT, read_directory_files
from support.workflows import run_cli as command

import ictaflow
from ictaflow.datasets.bids import read_events
from ictaflow.detection import container
from ictaflow.detection.records import read_record, read_scores, serialize_scores

EEG = make_burst_eeg(120, [(40, 80)])
QUIET = make_burst_eeg(120)
TIME_S = np.arange(120 * 256) / 256
TESTS = ROOT / "tests"  # where a command finds the detector


@pytest.fixture
def model(tmp_path):
    return save_loudness(tmp_path / "model")


@pytest.fixture
def detect(model, tmp_path):
    def run(paths, out="out", **options):
        return ictaflow.detect(model, paths, out=tmp_path / out, detector=LOUDNESS, **options)

    return run


def scale_eeg(eeg, factor):
    return {name: values * factor for name, values in eeg.items()}


UNREADABLE = {
    "flat": (scale_eeg(EEG, 0), "nothing of its 120 s could be analysed"),
    "dropouts": (scale_eeg(QUIET, TIME_S % 4 > 1), "nothing of its 120 s could be analysed"),
    "dropouts within a tick": (scale_eeg(QUIET, TIME_S % 1 > 0.4), "nothing of its 120 s could be analysed"),
    "dropouts across two ticks": (
        scale_eeg(QUIET, (TIME_S - 0.1) % 2 > 0.8),
        "nothing of its 120 s could be analysed",
    ),
    "only hum": (
        {
            name: values / 30 + make_sine(50.1, 120, microvolts=100 + 40 * row)
            for row, (name, values) in enumerate(QUIET.items())
        },
        "nothing of its 120 s could be analysed.*only mains hum",
    ),
    "nearly flat": (scale_eeg(QUIET, TIME_S < 8), r"only \d s of its 120 s could be analysed"),
    "too short": ({name: values[: 3 * 256] for name, values in EEG.items()}, "too short"),
    "one window": ({name: values[: 5 * 256] for name, values in QUIET.items()}, "too short.*needs 6 s"),
}


@pytest.mark.parametrize(("eeg", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_unanalysable_file_is_an_error(detect, model, tmp_path, eeg, cause):
    path = write_edf(tmp_path / "a.edf", eeg)
    with pytest.raises(ictaflow.UserError, match=f"a.edf: .*{cause}"):
        ictaflow.load_model(model, detector=LOUDNESS).detect(path)
    with pytest.raises(ictaflow.UserError, match=f"a.edf: .*{cause}"):
        detect(path, edf_annotations=True)
    assert set(read_directory_files(tmp_path / "out")) == {"a_scores.parquet", "summary.html"}
    assert "Events<b>unknown" in (tmp_path / "out/summary.html").read_text()


@pytest.mark.parametrize("name", ["vae-trees", "cnn-merged", "channelwise"])
def test_periodic_dropouts_are_an_error_for_every_detector(models, tmp_path, name):
    path = write_edf(tmp_path / "a.edf", scale_eeg(simulate_scalp_eeg(120), TIME_S % 4 > 1))
    with pytest.raises(ictaflow.UserError, match="could be analysed"):
        ictaflow.load_model(models[name]).detect(path, threshold=1)


def test_event_in_mostly_flat_file_is_reported(detect, tmp_path):
    eeg = {name: np.append(values, np.zeros(1800 * 256)) for name, values in EEG.items()}
    (outcome,) = detect(write_edf(tmp_path / "a.edf", eeg))
    assert (outcome.events, outcome.unanalysed_s) == (1, pytest.approx(1800, abs=2))


@pytest.mark.parametrize("kind", ["flat", "unreadable channels"])
def test_earlier_bckg_row_is_removed_when_its_file_is_refused(detect, tmp_path, kind):
    path = write_edf(tmp_path / "data/a.edf", {name: values[: 20 * 256] for name, values in QUIET.items()})
    detect(path)
    assert (tmp_path / "out/a_events.tsv").exists()
    if kind == "flat":
        write_edf(
            path, {name: np.append(values[: 20 * 256], np.zeros(400 * 256)) for name, values in QUIET.items()}
        )
    else:
        (tmp_path / "data/channel_names.csv").write_text(
            "label,name\n" + "".join(f"{label},\n" for label in list(QUIET)[1:])
        )
    with pytest.raises(ictaflow.UserError, match=r"could be analysed|too few channels"):
        detect(path)
    assert not (tmp_path / "out/a_events.tsv").exists()


@pytest.mark.slow
def test_coverage_is_in_every_output(model, tmp_path):
    eeg = scale_eeg(QUIET, (TIME_S < 30) | (TIME_S >= 60))
    eeg |= {"P4": eeg["P4"] * (TIME_S < 80), "EEG X1": make_noise(120), "ECG": make_noise(120)}
    quiet = write_edf(tmp_path / "data/quiet.edf", eeg)
    write_edf(tmp_path / "data/loud.edf", eeg | {"C3": eeg["C3"] * (1 + 9 * (TIME_S > 90))})
    out = tmp_path / "out"
    options = ["--out", out, "--edf-annotations", "--detector", LOUDNESS]
    printed = command("detect", model, tmp_path / "data", *options, cwd=TESTS).stdout
    assert all(text in printed for text in ("0 events, 32 s unanalysed", "P4 for 40 s", "not used: EEG X1\n"))
    assert set(map(tuple, edfio.read_edf(out / "quiet_annotations.edf").annotations)) == {
        (0, 29, "No seizure detected"),
        (29, 32, "Not analysed"),
        (61, 59, "No seizure detected"),
        (0, None, "P4 lost for 40 s"),
        (0, None, "Not used: EEG X1"),
    }
    (row,) = read_event_rows(out)
    remarks = [row[f"file_{name}"] for name in ("unanalysed_s", "lost_electrodes", "unused_signals")]
    assert remarks == ["32.0", "P4 for 40 s", "EEG X1"]
    page = (out / "summary.html").read_text()
    assert all(text in page for text in ("32 s from Tue 2 Mar, 22:00:29", "P4 for 40 s", "EEG X1"))
    expected = [(29, 61)], {"P4": 40}, ["EEG X1"]
    found = ictaflow.load_model(model, detector=LOUDNESS).detect(quiet)
    assert (found.unanalysed, found.lost_s, found.unused) == expected
    record = read_record(out / "quiet_scores.parquet")
    assert ([tuple(span) for span in record.unanalysed], record.lost_s, record.unused) == expected


def test_bipolar_loss_is_attributed_to_shared_electrode(model):
    names = ["FP1-F7", "F7-T7", "T7-P7", "P7-O1", "FP2-F8", "F8-T8", "T8-P8", "P8-O2", "FZ-CZ", "CZ-PZ"]
    microvolts = np.array([make_noise(60, row) * (row not in (1, 2, 5)) for row in range(len(names))])
    found = ictaflow.load_model(model, detector=LOUDNESS).detect(microvolts, channels=names, rate_hz=256)
    assert found.lost_s == {"T7": 60, "F8-T8": 60}


@pytest.mark.slow
def test_batch_finishes_valid_files_and_reports_failures(detect, model, tmp_path):
    data = tmp_path / "my data"
    out = tmp_path / "out"
    write_edf(data / "ward é/a+b_eeg.EDF", EEG)
    write_edf(data / "few.edf", {"C3-P3": make_noise(), "ECG": make_noise()})
    for name in ("empty.edf", "._litter.edf", "micromed.TRC"):
        (data / name).touch()
    options = ["--out", out, "--cores", 2, "--edf-annotations", "--detector", LOUDNESS]
    result = command("detect", model, data, *options, status=1, cwd=TESTS)
    own = {f"ward é/a+b_{end}" for end in ("events.tsv", "scores.parquet", "annotations.edf")}
    assert set(read_directory_files(out)) == {*own, "events.csv", "summary.html"}
    for text in ("empty.edf: the file is empty", "few.edf: too few channels", "micromed.TRC", "3 "):
        assert text in result.stderr and text in (out / "summary.html").read_text()
    assert "trained on nothing (simulated; 0 persons" in result.stdout and "h of background" in result.stdout
    assert not any(b"Zebulon" in content for content in read_directory_files(out).values())
    assert pq.read_schema(out / "ward é/a+b_scores.parquet").names == ["start_s", "end_s", "score"]
    events = read_events(out / "ward é/a+b_events.tsv")
    assert events.rows[0]["datetime"] == "2021-03-02 22:00:00"
    annotations = edfio.read_edf(out / "ward é/a+b_annotations.edf").annotations
    assert [(a.onset, a.onset + a.duration) for a in annotations] == [s[:2] for s in events.seizures]
    (data / "few.edf").unlink()
    detect(data / "ward é/a+b_eeg.EDF")
    assert "2 inputs could not be analysed" in (out / "summary.html").read_text()


def test_latin_1_name_and_a_colon_in_the_output_directory_work(model, tmp_path, monkeypatch):
    name = os.fsdecode(b"M\xfcller")
    write_edf(tmp_path / f"data/{name}.edf", EEG)
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        ictaflow.detect(model, "data", out="run:1", detector=LOUDNESS, edf_annotations=True)
    assert len(read_events(tmp_path / f"run:1/{name}_events.tsv").seizures) == 1
    assert read_event_rows(tmp_path / "run:1")[0]["file"].endswith("ller.edf")


def test_detect_overwrites_only_unedited_outputs(detect, tmp_path):
    path = write_edf(tmp_path / "data/a.edf", EEG)
    events = tmp_path / "data/a_events.tsv"
    for threshold in (0.6, None):
        detect(path.parent, "data", edf_annotations=True, threshold=threshold)
    events.write_text(edited := events.read_text().replace("\tsz\t", "\tsz_foc\t"))
    with pytest.raises(ictaflow.UserError, match="edited since, so it is kept"):
        detect(path, "data")
    assert events.read_text() == edited
    with pytest.raises(ictaflow.UserError, match="reference annotations belong"):
        detect(write_edf(tmp_path / "data/sub-1_eeg.edf", EEG), "data")


@pytest.mark.parametrize("names", [("a_eeg.edf", "a.edf"), ("a.edf", "a.bdf")])
def test_two_recordings_with_one_output_name_are_refused(detect, tmp_path, names):
    with pytest.raises(ictaflow.UserError, match="would all be written to"):
        detect([write_edf(tmp_path / name, EEG, bdf=name.endswith("bdf")) for name in names])


@pytest.mark.parametrize("second", ["another patient", "longer", "flat in the middle", "refused"])
def test_second_patient_at_the_same_path_never_overwrites_the_first(detect, tmp_path, second):
    alive = np.abs(TIME_S - 70) > 20 if second == "flat in the middle" else 1
    path = write_edf(tmp_path / "a.edf", scale_eeg(make_burst_eeg(120, [(20, 45)]), alive))
    detect(path)
    before = {
        name: content
        for name, content in read_directory_files(tmp_path / "out").items()
        if name.startswith("a_")
    }
    other = scale_eeg(make_burst_eeg(150 if second == "longer" else 120, seed=1), alive)
    write_edf(path, other, fields={"low": -3, "high": 3} if second == "refused" else None)
    with pytest.raises(
        ictaflow.UserError, match="implausible" if second == "refused" else "another recording"
    ):
        detect(path)
    assert before.items() <= read_directory_files(tmp_path / "out").items()
    assert [row["file"] for row in read_event_rows(tmp_path / "out")] == ["a.edf"]


@pytest.mark.parametrize("seconds", [120, 200])
def test_recording_that_was_moved_or_has_grown_is_the_same_recording(detect, tmp_path, seconds):
    eeg = make_burst_eeg(200, [(40, 80), (150, 180)])
    path = write_part(tmp_path / "a.edf", eeg, 0, 120)
    detect(path)
    (outcome,) = detect(write_part(tmp_path / "moved/a.edf", eeg, 0, seconds))
    assert outcome.events == len(read_event_rows(tmp_path / "out")) == (1 if seconds == 120 else 2)


@pytest.mark.slow
def test_parallel_result_equals_serial_result(model, tmp_path):
    """The script has no guard around its main code, and must not fork once it has looked for a GPU."""
    write_part(tmp_path / "a.edf", make_burst_eeg(3700, [(1780, 1830), (2090, 2130)], rate_hz=64), rate_hz=64)
    (tmp_path / "script.py").write_text(f"""
import os, sys, types, ictaflow
print("started")
os.register_at_fork(before=lambda: print("forked", flush=True))
def detect(out, cores):
    ictaflow.detect("model", "a.edf", out=out, cores=cores, detector={LOUDNESS!r})
    print(out, sys.modules["support.loudness"].Loudness.scored_s, flush=True)
sys.stdout.flush()
detect("forked", 2)
sys.modules["torch"] = types.ModuleType("torch")
detect("spawned", 2)
detect("alone", 1)
""")
    environment = ENVIRONMENT | {"PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path])}
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.stdout.splitlines() == [
        "started",
        "forked",
        "forked",
        "forked 0",
        "spawned 0",
        "alone 3698",
    ], result.stderr
    assert (
        read_directory_files(tmp_path / "forked")
        == read_directory_files(tmp_path / "spawned")
        == read_directory_files(tmp_path / "alone")
    )
    assert len(read_event_rows(tmp_path / "alone")) == 2


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.slow
def test_ctrl_c_ends_detect_and_its_workers_without_a_traceback(tmp_path, cores):
    (tmp_path / "stuck.py").write_text("""
import pathlib, time
from support import loudness
class Loudness(loudness.Loudness):
    def prepare(self, signal, span):
        pathlib.Path("scoring").touch()
        time.sleep(600)
""")
    files = [write_edf(tmp_path / name, EEG) for name in ("a.edf", "b.edf")]
    arguments = [save_loudness(tmp_path / "model"), *files, "--out", "out"]
    process = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "ictaflow",
            "detect",
            *arguments,
            f"--cores={cores}",
            "--detector=stuck:Loudness",
        ],
        cwd=tmp_path,
        env=ENVIRONMENT | {"PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path])},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    while not (tmp_path / "scoring").exists() and process.poll() is None:
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=60)[1]  # the pipe closes only when every worker has ended
    assert (process.returncode, errors.strip()) == (130, b"")


@pytest.fixture
def run_container(tmp_path, monkeypatch):
    """Return a function that runs the container's entry point on some EEG, and returns its events."""

    def run(eeg, *arguments, **variables):
        write_edf(tmp_path / "data/a.edf", {f"{name}-Avg": values for name, values in eeg.items()})
        variables |= {"DATA_DIR": tmp_path / "data", "OUTPUT_DIR": tmp_path / "output"}
        for name, value in (variables | {"INPUT": "a.edf", "OUTPUT": "sub/a.tsv"}).items():
            monkeypatch.setenv(name, str(value))
        container.main(arguments)
        assert list(read_directory_files(tmp_path / "output")) == ["sub/a.tsv"]
        return read_events(tmp_path / "output/sub/a.tsv")

    return run


def test_container_entry_point_writes_one_events_file(models, run_container):
    events = run_container(simulate_scalp_eeg(120, [(40, 80)], "ann", seed=5), MODEL=models["channelwise"])
    assert any(onset < 60 < offset for onset, offset, _ in events.seizures)


def test_container_writes_bckg_row_and_warning_for_flat_file(models, run_container, capsys):
    events = run_container(scale_eeg(EEG, 0), MODEL=models["channelwise"])
    assert (events.seizures, events.duration_s) == ([], 120)
    assert "nothing of its 120 s could be analysed" in capsys.readouterr().err


def test_container_uses_builtin_when_no_model_is_mounted(run_container, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.setattr(container, "MOUNTED_MODEL", tmp_path / "empty")
    events = run_container(simulate_scalp_eeg(120, [(60, 100)], "ann", seed=5), MODEL="")
    expected = ictaflow.load_model("builtin").detect(tmp_path / "data/a.edf").events
    assert [seizure[:2] for seizure in events.seizures] == [event[:2] for event in expected] != []


def test_container_opens_custom_detector_named_by_option(model, run_container):
    with pytest.raises(SystemExit, match="--detector"):
        run_container(EEG, MODEL=model)
    assert len(run_container(EEG, "--detector", LOUDNESS, MODEL=model).seizures) == 1


def test_time_full_of_dropouts_is_unanalysed(detect, tmp_path):
    (outcome,) = detect(
        write_edf(tmp_path / "a.edf", scale_eeg(QUIET, (TIME_S < 40) | ((TIME_S - 0.3) % 2 > 0.4)))
    )
    assert outcome.unanalysed_s == pytest.approx(80, abs=2)


@pytest.mark.parametrize("given", ["Miller Ann", "Miller Ann/good.edf Miller Ann/empty.edf"])
def test_summary_names_unreadable_file_without_its_directories(detect, tmp_path, given):
    write_edf(tmp_path / "Miller Ann/good.edf", EEG)
    (tmp_path / "Miller Ann/empty.edf").touch()
    with pytest.raises(ictaflow.UserError, match=r"Miller Ann/empty\.edf"):
        detect([tmp_path / name for name in re.split(r"(?<=edf) ", given)])
    page = (tmp_path / "out/summary.html").read_text()
    assert ">empty.edf: the file is empty" in page and "Miller" not in page and tmp_path.name not in page


@pytest.mark.slow
def test_detect_builtin_imports_nothing_heavy(tmp_path):
    arguments = ["detect", "builtin", write_edf(tmp_path / "a.edf", EEG), "--out", tmp_path / "out"]
    printed = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ictaflow", *arguments],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    imported = {line.rpartition("|")[2].strip() for line in printed.splitlines()}
    heavy = {
        "torch",
        "snakemake",
        "sklearn",
        "lightgbm",
        "xgboost",
        "catboost",
        "pandas",
        "matplotlib",
        "mne",
    }
    assert "numpy" in imported and not heavy & imported


@pytest.mark.parametrize("rows", [0, 9, 1_100_000])  # the last are two row groups
def test_scores_round_trip_with_nulls(detect, tmp_path, rows):
    detect(write_edf(tmp_path / "a.edf", EEG))
    path = tmp_path / "out/a_scores.parquet"
    start_s = np.arange(rows, dtype=float)
    scores = {"start_s": start_s, "end_s": start_s + 4, "score": np.where(start_s % 7, 0.25, np.nan)}
    path.write_bytes(serialize_scores(read_record(path), scores))
    assert pq.read_table(path)["score"].null_count == np.isnan(scores["score"]).sum()
    np.testing.assert_equal(read_scores(path), scores)
