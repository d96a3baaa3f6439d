"""`detect --follow` prints each event once, as it is recorded."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pybv
import pytest
from support.loudness import LOUDNESS, Loudness, save_loudness
from support.stays import make_burst_eeg, read_event_rows, write_part
from support.workflows import ENVIRONMENT, ROOT

import ictaflow
from ictaflow.detection import watcher
from ictaflow.detection.follow import LiveDetector
from ictaflow.detection.records import read_record

EEG = make_burst_eeg(700, [(100, 130), (290, 320), (590, 640)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ictaflow.load_model(save_loudness(tmp_path_factory.mktemp("live") / "model"), detector=LOUDNESS)


def record_until(directory, time_s):
    """Write two files, which meet at 300 s, as far as a recorder has got. It leaves the record count open."""
    write_part(directory / "a.edf", EEG, 0, min(time_s, 300), records=-1)
    if time_s > 300:
        write_part(directory / "b.edf", EEG, 300, time_s, records=-1)


@pytest.mark.parametrize("restarts_s", [(), (115, 310, 400), (80, 200, 295, 305, 620)])
@pytest.mark.parametrize("given", ["ward", "ward/a.edf"])
def test_follow_prints_each_event_once_across_files_and_restarts(model, tmp_path, restarts_s, given):
    lines = []
    if given.endswith("edf"):
        write_part(tmp_path / "ward/earlier.edf", EEG, 0, 150, date="01.03.21")
    record_until(tmp_path / "ward", 1)
    follower = LiveDetector(model, [tmp_path / given], tmp_path / "out", lines.append)
    Loudness.scored_s = 0
    for time_s in [*range(5, 140, 5), 200, *range(280, 330, 5), 400, *range(590, 630, 5), 700]:
        record_until(tmp_path / "ward", time_s)
        if time_s in restarts_s:
            follower = LiveDetector(model, [tmp_path / given], tmp_path / "out", lines.append)
        follower.poll()
    events = [json.loads(line) for line in lines]
    assert [(event["file"], event["onset_s"], event["start"]) for event in events] == [
        ("a.edf", 101, "2021-03-02T23:51:41"),
        ("a.edf", 291, "2021-03-02T23:54:51"),
        ("b.edf", 291, "2021-03-02T23:59:51"),
    ]
    assert max(event["age_s"] for event in events) <= 15 + 5
    assert restarts_s or Loudness.scored_s == 698


def test_follow_prints_events_of_new_recording_at_same_path(model, tmp_path):
    lines = []
    for seed in (0, 0, 1):
        write_part(tmp_path / "ward/a.edf", make_burst_eeg(150, [(100, 130)], seed))
        LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", lines.append).poll()
    assert len(lines) == 2


@pytest.mark.parametrize("is_seen_empty", [False, True])
def test_follow_prints_no_event_again_when_a_finished_file_is_renamed(model, tmp_path, is_seen_empty):
    lines = []
    current = tmp_path / "ward/current.edf"
    write_part(current, EEG, 0, 200)
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", lines.append)
    for number, part in enumerate([(200, 400), (400, 700)]):
        follower.poll()
        current.rename(tmp_path / f"ward/{number}.edf")
        if is_seen_empty:
            current.touch()
            follower.poll()
        write_part(current, EEG, *part)
    follower.poll()
    assert [json.loads(line)["start"][-8:] for line in lines] == ["23:51:41", "23:54:51", "23:59:51"]


def test_follow_continues_after_earlier_file_is_archived(model, tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "IDLE_TIMEOUT_S", 0)
    lines = []
    first = write_part(tmp_path / "ward/a.edf", EEG, 0, 200)
    write_part(tmp_path / "ward/b.edf", EEG, 200, 400)
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", lines.append)
    follower.poll()
    first.rename(tmp_path / "a.edf")
    write_part(tmp_path / "ward/c.edf", EEG, 400, 700)
    follower.poll()
    assert [json.loads(line)["start"][-8:] for line in lines] == ["23:51:41", "23:54:51", "23:59:51"]


def test_follow_logs_unreadable_blind_and_idle_files(model, tmp_path, monkeypatch, caplog):
    eeg = {name: np.append(values[: 50 * 256], np.zeros(30 * 256)) for name, values in EEG.items()}
    write_part(tmp_path / "ward/a.edf", eeg)
    (tmp_path / "ward/b.edf").touch()
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", print)
    follower.poll()
    assert [text.rpartition("/")[2] for text in caplog.messages] == [
        "a.edf: the signal cannot be analysed now"
    ]
    monkeypatch.setattr(watcher, "IDLE_TIMEOUT_S", 0)
    for _ in range(2):
        follower.poll()
    later = [text.rpartition("/")[2] for text in caplog.messages[1:]]
    assert later == ["b.edf: the file is empty", "a.edf: no longer growing"]


@pytest.mark.slow
def test_follow_command_prints_only_json_and_leaves_the_outputs_of_detect(model, tmp_path):
    record_until(tmp_path / "ward", 120)
    arguments = [
        model.folder,
        tmp_path / "ward",
        "--out",
        tmp_path / "out",
        "--follow",
        "--detector",
        LOUDNESS,
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "ictaflow", "detect", *arguments],
        cwd=ROOT / "tests",
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert json.loads(process.stdout.readline())["onset_s"] == 101
            record_until(tmp_path / "next", 400)
            for name in ("a.edf", "b.edf"):
                (tmp_path / "next" / name).replace(tmp_path / "ward" / name)
            assert json.loads(process.stdout.readline())["onset_s"] == 291
        finally:
            process.send_signal(signal.SIGINT)
        rest, errors = process.communicate(timeout=60)
    assert (process.returncode, rest) == (0, "") and "error" not in errors.lower()
    assert [(row["onset_s"], row["ends_in_file"]) for row in read_event_rows(tmp_path / "out")] == [
        ("101.0", "a.edf"),
        ("291.0", "b.edf"),
    ]


def read_onsets(lines):
    return [(line["file"], line["onset_s"]) for line in map(json.loads, lines)]


def test_follow_scores_each_window_once_and_leaves_nothing_to_detect(model, tmp_path):
    (tmp_path / "ward").mkdir()
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", print)
    Loudness.scored_s = 0
    for time_s in (50, 120, 300, 400, 700):
        record_until(tmp_path / "ward", time_s)
        follower.poll()
    follower.close()
    assert len(read_event_rows(tmp_path / "out")) == 3
    ictaflow.detect(model, tmp_path / "ward", out=tmp_path / "out")
    assert Loudness.scored_s == 698


def test_follow_retries_after_a_read_error(model, tmp_path, monkeypatch):
    lines = []
    write_part(tmp_path / "ward/a.edf", EEG, 0, 200)
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", lines.append)
    with monkeypatch.context() as patch:
        patch.setattr(Loudness, "prepare", lambda *_: (tmp_path / "unreachable").read_bytes())
        follower.poll()
    assert lines == []
    follower.close()
    assert read_onsets(lines) == [("a.edf", 101)]


def test_follow_names_the_directory_of_each_event(model, tmp_path):
    lines = []
    write_part(tmp_path / "bed1/eeg.edf", EEG, 0, 90, patient="X X X X")
    write_part(tmp_path / "bed2/eeg.edf", EEG, 0, 200, patient="X X X X")
    LiveDetector(model, [tmp_path / "bed1", tmp_path / "bed2"], tmp_path / "out", lines.append).close()
    assert read_onsets(lines) == [("bed2/eeg.edf", 101)]
    assert [row["file"] for row in read_event_rows(tmp_path / "out")] == ["bed2/eeg.edf"]


@pytest.mark.parametrize("gap_s", [0, 100])
def test_follow_keeps_events_of_a_file_that_is_rotated_out_of_its_directory(model, tmp_path, gap_s):
    current = write_part(tmp_path / "ward/current.edf", EEG, 0, 200, patient="X X X X")
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", print)
    follower.poll()
    current.rename(tmp_path / "archived.edf")
    write_part(current, EEG, 200 + gap_s + 30 * bool(gap_s), 700, patient="X X X X")
    follower.close()
    starts = [row["start"][-8:] for row in read_event_rows(tmp_path / "out")]
    assert sorted(starts) == ["23:51:41", *(["23:54:51"] if not gap_s else []), "23:59:51"]


def test_follow_reads_a_preallocated_file_as_it_is_filled(model, tmp_path):
    lines = []
    content = write_part(tmp_path / "whole.edf", EEG).read_bytes()
    (tmp_path / "ward").mkdir()
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", lines.append)
    for time_s in (50, 200, 400, 700):
        path = write_part(tmp_path / "ward/a.edf", EEG, 0, time_s)
        os.truncate(path, len(content))
        follower.poll()
    follower.close()
    assert read_onsets(lines) == [("a.edf", 101), ("a.edf", 291), ("a.edf", 591)]
    assert len(read_event_rows(tmp_path / "out")) == 3


def test_follow_notices_a_companion_file_that_arrives_and_grows(model, tmp_path):
    lines = []
    (tmp_path / "ward").mkdir()
    pybv.write_brainvision(
        data=np.array(list(EEG.values())) * 1e-6,
        sfreq=256,
        ch_names=list(EEG),
        fname_base="a",
        folder_out=tmp_path / "ward",
    )
    samples_path = tmp_path / "ward/a.eeg"
    content = samples_path.read_bytes()
    samples_path.unlink()
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", lines.append)
    for time_s in (50, 200, 700):
        follower.poll()
        samples_path.write_bytes(content[: len(content) // 700 * time_s])
    follower.close()
    assert read_onsets(lines) == [("a.vhdr", 101), ("a.vhdr", 291), ("a.vhdr", 591)]


def test_follow_scores_an_earlier_file_that_grows_after_the_next_began(model, tmp_path):
    lines = []
    write_part(tmp_path / "ward/a.edf", EEG, 0, 200)
    write_part(tmp_path / "ward/b.edf", EEG, 400, 700)
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", lines.append)
    follower.poll()
    write_part(tmp_path / "ward/a.edf", EEG, 0, 400)
    follower.close()
    assert sorted(read_onsets(lines)) == [("a.edf", 101), ("a.edf", 291), ("b.edf", 191)]
    assert len(read_event_rows(tmp_path / "out")) == 3


@pytest.mark.parametrize("end_s", [650, 700])
def test_follow_notices_replacement_of_a_file_without_a_clock(model, tmp_path, end_s):
    lines = []
    clock = {"date": "01.01.85", "time": "00.00.00"}
    write_part(tmp_path / "ward/export.edf", EEG, 0, 150, **clock)
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", lines.append)
    follower.poll()
    write_part(tmp_path / "ward/export.edf", EEG, 500, end_s, **clock)
    follower.close()
    assert read_onsets(lines) == [("export.edf", 101), ("export.edf", 91)]
    assert sorted(row["onset_s"] for row in read_event_rows(tmp_path / "out")) == ["101.0", "91.0"]


@pytest.mark.parametrize("end_s", [130, 160])
def test_follow_stores_whole_event_of_a_file_that_is_then_removed(model, tmp_path, end_s):
    path = write_part(tmp_path / "ward/current.edf", EEG, 0, 115)
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", print)
    follower.poll()
    write_part(path, EEG, 0, end_s)
    follower.poll()
    if end_s == 160:  # the event has ended, so it is written at once
        assert read_record(tmp_path / "out/current_scores.parquet").events[0].offset_s == 129
    path.unlink()
    follower.close()
    assert [float(row["duration_s"]) for row in read_event_rows(tmp_path / "out")] == [
        pytest.approx(28, abs=1)
    ]


def test_follow_keeps_both_patients_results_when_a_name_is_reused(model, tmp_path):
    write_part(tmp_path / "ward/first.edf", EEG, 0, 200)
    current = write_part(tmp_path / "ward/current.edf", EEG, 200, 400)
    follower = LiveDetector(model, [tmp_path / "ward"], tmp_path / "out", print)
    follower.poll()
    write_part(current, EEG, 500, 700, patient="4712 M 03-JUN-1970 Stone_Bob")
    follower.close()
    assert sorted(row["start"][-8:] for row in read_event_rows(tmp_path / "out")) == [
        "23:51:41",
        "23:54:51",
        "23:59:51",
    ]
