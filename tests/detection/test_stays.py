"""`detect` on the files of a stay: one timeline, only new work, and the overview of a folder."""

import os
import re
import shutil
from contextlib import nullcontext
from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import pybv
import pytest
from support.loudness import LOUDNESS, Loudness, save_loudness
from support.recordings import PATIENT, open_file_signal, simulate_scalp_eeg
from support.stays import LATE_EVENING, make_burst_eeg, read_event_rows, write_part
from support.workflows import read_directory_files

import ictaflow
import ictaflow.detection.batch
from ictaflow import progress
from ictaflow.datasets.bids import read_events
from ictaflow.detection.records import read_record
from ictaflow.files import hash_file
from ictaflow.metrics.scored_stay import make_timeline
from ictaflow.preprocessing.stay import Stay
from ictaflow.preprocessing.stay_signal import StaySignal

EEG = make_burst_eeg(1500, [(100, 130), (580, 640), (1190, 1230)])  # midnight is at 600 s


@pytest.fixture
def detect(tmp_path):
    model = save_loudness(tmp_path / "model")

    def run(paths, out="out", model=model, **options):
        Loudness.scored_s = 0
        return ictaflow.detect(model, paths, out=tmp_path / out, detector=LOUDNESS, **options)

    return run


def write_stay(directory, edges, eeg=EEG, **header):
    """Write files whose names run against their order."""
    return [
        write_part(directory / f"{9 - n}.edf", eeg, *part, **header) for n, part in enumerate(pairwise(edges))
    ]


def read_event_columns(out, columns=("start", "duration_s", "confidence", "channels")):
    return [tuple(row[name] for name in columns) for row in read_event_rows(out)]


@pytest.mark.parametrize("edges", [(0, 600, 1200, 1500), (0, 111, 597, 598, 613, 1207, 1500)])
def test_recording_cut_in_mid_seizure_and_across_midnight_gives_the_uncut_events(detect, tmp_path, edges):
    detect(write_part(tmp_path / "uncut.edf", EEG), "whole")
    files = write_stay(tmp_path / "stay", edges)
    detect(tmp_path / "stay")
    assert read_event_columns(tmp_path / "out") == read_event_columns(tmp_path / "whole")
    assert [start[:16] for start, *_ in read_event_columns(tmp_path / "out")] == [
        "2021-03-02T23:51",
        "2021-03-02T23:59",
        "2021-03-03T00:09",
    ]
    parts = [pd.read_parquet(tmp_path / f"out/{file.stem}_scores.parquet") for file in files]
    scores = pd.concat(parts)["score"].dropna()
    assert np.array_equal(scores, pd.read_parquet(tmp_path / "whole/uncut_scores.parquet")["score"])
    pieces = [read_events(tmp_path / f"out/{file.stem}_events.tsv") for file in files]
    assert all(0 <= s.onset_s < s.offset_s <= own.duration_s for own in pieces for s in own.seizures)
    marked_s = sum(s.offset_s - s.onset_s for own in pieces for s in own.seizures)
    assert marked_s == sum(float(row["duration_s"]) for row in read_event_rows(tmp_path / "whole"))


def test_overlapping_copy_is_named_in_notes(detect, tmp_path):
    files = write_stay(tmp_path / "stay", (0, 600, 1200, 1500))
    shutil.copy(files[1], tmp_path / "stay/copy.edf")
    notes = {outcome.recording.name: " ".join(outcome.notes) for outcome in detect(tmp_path / "stay")}
    assert "overlaps that of copy.edf" in notes["8.edf"]
    assert "overlaps that of 8.edf" in notes["copy.edf"]
    assert "overlaps" not in notes["9.edf"] + notes["7.edf"]
    assert "overlaps that of copy.edf" in (tmp_path / "out/summary.html").read_text()


def test_files_that_all_start_at_one_time_get_no_note_on_their_clocks(detect, tmp_path):
    for name in "ab":
        write_part(tmp_path / f"stay/{name}.edf", EEG, 0, 200)
    assert not any("overlaps" in note for outcome in detect(tmp_path / "stay") for note in outcome.notes)


def test_cuts_between_ticks_at_another_rate_move_no_event_by_more_than_a_hop(detect, tmp_path):
    eeg = make_burst_eeg(400, [(100, 160), (280, 330)], rate_hz=500)
    detect(write_part(tmp_path / "uncut.edf", eeg, rate_hz=500), "whole")
    write_stay(tmp_path / "stay", (0, 120.3, 299.9, 400), eeg, rate_hz=500, record_s=0.1)
    detect(tmp_path / "stay")
    assert len(read_event_rows(tmp_path / "out")) == 2
    for cut, uncut in zip(
        read_event_rows(tmp_path / "out"), read_event_rows(tmp_path / "whole"), strict=True
    ):
        assert (
            abs(
                (
                    datetime.fromisoformat(cut["start"]) - datetime.fromisoformat(uncut["start"])
                ).total_seconds()
            )
            <= 2
        )
        assert float(cut["duration_s"]) == pytest.approx(float(uncut["duration_s"]), abs=2)


@pytest.mark.parametrize("name", ["vae-trees", "cnn-merged", "channelwise"])
def test_every_detector_scores_a_cut_recording_as_the_uncut_one(models, tmp_path, name):
    eeg = simulate_scalp_eeg(120, [(40, 80)], "ann", seed=5)
    model = ictaflow.load_model(models[name], device="cpu")
    uncut = model.detect(write_part(tmp_path / "uncut.edf", eeg))
    files = write_stay(tmp_path / "stay", (0, 61, 120), eeg)
    ictaflow.detect(model, tmp_path / "stay", out=tmp_path / "out")
    parts = [pd.read_parquet(tmp_path / f"out/{file.stem}_scores.parquet") for file in files]
    assert np.array_equal(pd.concat(parts)["score"], uncut.scores["score"])
    assert len(read_event_rows(tmp_path / "out")) == len(uncut.events)


def test_gap_between_files_equals_gap_within_file(detect, tmp_path):
    write_part(tmp_path / "stay/a.edf", EEG, 0, 610)
    write_part(tmp_path / "stay/b.edf", EEG, 615, 900)
    recorded = np.r_[: 610 * 256, 615 * 256 : 900 * 256]
    stamps = [*range(610), *range(615, 900)]
    detect(
        write_part(tmp_path / "d.edf", {name: EEG[name][recorded] for name in EEG}, stamps=stamps), "whole"
    )
    detect(tmp_path / "stay")
    assert read_event_columns(tmp_path / "out") == read_event_columns(tmp_path / "whole")
    assert read_event_columns(tmp_path / "out", ("file", "ends_in_file")) == [
        ("a.edf", "a.edf"),
        ("a.edf", "b.edf"),
    ]


@pytest.mark.parametrize("gap_s", [0, 5])
def test_fold_tables_give_same_events_as_detect(detect, tmp_path, gap_s):
    files = [
        write_part(tmp_path / "s/a.edf", EEG, 0, 611),
        write_part(tmp_path / "s/b.edf", EEG, 611 + gap_s),
    ]
    detect(files)
    model = ictaflow.load_model(tmp_path / "model", detector=LOUDNESS)
    signals = [open_file_signal(file) for file in files]
    stay = Stay(signals, [0, gap_s])
    columns = model.score_stay(StaySignal(stay, [signal.channels for signal in signals], signals.__getitem__))
    tables = list(map(pd.DataFrame, stay.split_table(columns)))
    table = pd.DataFrame(stay.join_tables(tables))
    timeline = make_timeline(table, "score", model.detector.hop_s)
    found = stay.split_intervals(timeline.find_intervals(timeline.find_alarms(table["score"], model.point)))
    for file, own_table, own_events in zip(files, tables, found, strict=True):
        written = pd.read_parquet(tmp_path / f"out/{file.stem}_scores.parquet")
        pd.testing.assert_frame_equal(own_table[list(written)], written)
        assert own_events == [s[:2] for s in read_events(tmp_path / f"out/{file.stem}_events.tsv").seizures]


@pytest.mark.parametrize("give", ["folder", "new file"])
def test_repeated_run_scores_only_new_files(detect, tmp_path, give):
    eeg = make_burst_eeg(3000, [(100, 130), (2380, 2440)])
    write_stay(tmp_path / "stay", (0, 1200, 2400), eeg)
    detect(tmp_path / "stay")
    untouched = (tmp_path / "out/9_scores.parquet").stat().st_mtime_ns
    detect(tmp_path / "stay")
    assert Loudness.scored_s == 0
    new = write_part(tmp_path / "stay/7.edf", eeg, 2400)
    detect(new if give == "new file" else tmp_path / "stay")
    assert 600 <= Loudness.scored_s <= 600 + 300 + Loudness.history_s
    assert (tmp_path / "out/9_scores.parquet").stat().st_mtime_ns == untouched
    detect(tmp_path / "stay", "fresh")
    assert read_directory_files(tmp_path / "out") == read_directory_files(tmp_path / "fresh")
    assert len(read_event_rows(tmp_path / "out")) == 2


@pytest.mark.parametrize(
    "change", ["grows", "gains a first file", "loses a file", "is renamed", "loses its cache"]
)
def test_repeated_run_equals_fresh_run_after_change(detect, tmp_path, change):
    stay = tmp_path / "stay"
    write_part(stay / "b.edf", EEG, 120, 610)
    write_part(stay / "c.edf", EEG, 610, 1200)
    detect(stay)
    if change == "grows":
        write_part(stay / "c.edf", EEG, 610)
    elif change == "gains a first file":
        write_part(stay / "a.edf", EEG, 0, 120)
    elif change == "loses a file":
        for path in [stay / "c.edf", *(tmp_path / "out").glob("c_*")]:
            path.unlink()
    elif change == "is renamed":
        stay = stay.rename(tmp_path / "moved")
    else:
        next((tmp_path / "out").glob(".*_raw.npz")).write_bytes(b"cut")
    detect(stay)
    detect(stay, "fresh")
    assert read_directory_files(tmp_path / "out") == read_directory_files(tmp_path / "fresh")


def test_changed_threshold_or_model_invalidates_results(detect, tmp_path):
    write_stay(tmp_path / "stay", (0, 600, 1500))
    detect(tmp_path / "stay")
    detect(tmp_path / "stay", threshold=0.99, edf_annotations=True)
    assert (Loudness.scored_s, read_event_rows(tmp_path / "out")) == (0, [])
    record = read_record(tmp_path / "out/9_scores.parquet")
    assert (record.threshold, record.model_threshold) == (0.99, 0.5)
    assert "Threshold 0.990</b>, <b>set by the user" in (tmp_path / "out/summary.html").read_text()
    assert b"Threshold set to 0.99" in (tmp_path / "out/9_annotations.edf").read_bytes()
    shutil.rmtree(tmp_path / "model")
    save_loudness(tmp_path / "model", min_run_s=50)
    detect(tmp_path / "stay")
    assert Loudness.scored_s > 1400
    assert read_event_columns(tmp_path / "out", ("file", "threshold")) == [("9.edf", "0.5")]


def test_truncated_file_does_not_fail_other_files_of_its_stay(detect, tmp_path, monkeypatch):
    files = write_stay(tmp_path / "stay", (0, 300, 900, 1500))
    plan_stays = ictaflow.detection.batch.plan_stays

    def shrink_and_plan(*arguments):
        os.truncate(files[1], 100_000)
        return plan_stays(*arguments)

    monkeypatch.setattr(ictaflow.detection.batch, "plan_stays", shrink_and_plan)
    with pytest.raises(ictaflow.UserError, match=r"^\S+8.edf: the file shrank while it was being read$"):
        detect(tmp_path / "stay")
    assert read_event_columns(tmp_path / "out", ["file"]) == [("9.edf",), ("7.edf",)]


def test_overview_covers_all_runs_and_escapes_file_names(detect, tmp_path):
    detect(write_part(tmp_path / "one/=1+<b>.edf", EEG, 0, 200))
    detect(write_part(tmp_path / "two/unknown.edf", EEG, 500, 700, date="01.01.85", time="00.00.00"))
    assert read_event_columns(tmp_path / "out", ("file", "start")) == [
        ("'=1+<b>.edf", "2021-03-02T23:51:41"),
        ("unknown.edf", ""),
    ]
    page = (tmp_path / "out/summary.html").read_text()
    assert "2 stays" in page and "=1+&lt;b&gt;.edf" in page and "The clock is unknown" in page
    assert not any(b"Zebulon" in content for content in read_directory_files(tmp_path / "out").values())


@pytest.mark.parametrize("name", ["events.csv", "summary.html"])
@pytest.mark.parametrize("was_ours", [False, True])
def test_overview_never_replaces_a_users_file(detect, tmp_path, name, was_ours):
    path = write_part(tmp_path / "a.edf", EEG, 0, 200)
    (tmp_path / "out").mkdir()
    if was_ours:
        detect(path, threshold=0.6)
    with (tmp_path / "out" / name).open("a") as file:
        file.write("my remark")
    with pytest.raises(ictaflow.UserError, match=f"{name}: not written by ictaflow, or edited since"):
        detect(path)
    assert (tmp_path / "out" / name).read_text().endswith("my remark")
    assert (tmp_path / "out/a_events.tsv").exists()


def test_summary_counts_by_day_and_hour_and_fits_its_page(detect, tmp_path, page):
    eeg = EEG | {"P4": EEG["P4"] * (np.arange(1500 * 256) < 1100 * 256)}
    write_stay(tmp_path / "stay", (0, 600, 1500), eeg)
    write_part(
        tmp_path / "stay/later.edf", make_burst_eeg(300, [(100, 140)]), start=datetime(2021, 3, 3, 6, 0)
    )
    detect(tmp_path / "stay")
    page.set_viewport_size({"width": 700, "height": 900})
    page.goto((tmp_path / "out/summary.html").as_uri())
    days = page.locator(".hours tr").all()[1:]
    counts = [{hour: n for hour, n in enumerate(day.locator(".hour").all_inner_texts()) if n} for day in days]
    assert counts == [{23: "2"}, {0: "1", 6: "1"}]
    assert page.locator(".hours .none").count() == 5
    text = re.sub(r"\s+", " ", page.inner_text("body"))
    for fact in (
        "Events 4",
        "Analysed 30 min",
        "5.8 h from Wed 3 Mar, 00:15:00",
        "P4 for 7 min",
        "trained on nothing",
    ):
        assert fact in text
    assert page.locator("svg.strip").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 700


def test_long_work_logs_its_progress(detect, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "_INTERVAL_S", -1)
    write_part(tmp_path / "a.edf", make_burst_eeg(7300, rate_hz=64), rate_hz=64)
    with caplog.at_level("INFO", "ictaflow"):
        detect(tmp_path / "a.edf")
    assert list(dict.fromkeys(caplog.messages)) == [f"{done} of 2 hours of EEG scored" for done in range(3)]


@pytest.mark.parametrize("fate", ["archived", "renamed"])
@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("patient", [PATIENT, "X X X X"])
def test_archiving_or_renaming_a_file_changes_no_event(detect, tmp_path, fate, number, patient):
    files = write_stay(tmp_path / "stay", (0, 120, 600, 1200), patient=patient)
    detect(tmp_path / "stay")
    before = read_event_columns(tmp_path / "out")
    files[number].rename(tmp_path / ("old.edf" if fate == "archived" else "stay/night.edf"))
    detect(tmp_path / "stay")
    assert read_event_columns(tmp_path / "out") == before
    write_part(tmp_path / "stay/last.edf", EEG, 1200, 1500, patient=patient)
    detect(tmp_path / "stay")
    assert [float(row["duration_s"]) for row in read_event_rows(tmp_path / "out")] == pytest.approx(
        [30, 60, 40], abs=6
    )
    assert len({row["stay"] for row in read_event_rows(tmp_path / "out")}) == 1


@pytest.mark.parametrize("edges", [(0, 1500), (0, 600, 1500)])
@pytest.mark.parametrize("place", ["stay/renamed-{}", "stay/done/{}"])
def test_recordings_that_were_renamed_or_moved_count_once_under_their_new_names(
    detect, tmp_path, edges, place
):
    files = write_stay(tmp_path / "stay", edges)
    detect(tmp_path / "stay")
    (tmp_path / "stay/done").mkdir()
    for file in files:
        file.rename(tmp_path / place.format(file.name))
    detect(tmp_path / "stay")
    detect(tmp_path / "stay", "fresh")
    for name in ("events.csv", "summary.html"):
        assert hash_file(tmp_path / "out" / name) == hash_file(tmp_path / "fresh" / name)
    assert (tmp_path / "out/9_events.tsv").exists()


def test_directory_and_then_its_parent_count_each_recording_once(detect, tmp_path):
    write_stay(tmp_path / "ward/bed", (0, 600, 1500))
    detect(tmp_path / "ward/bed")
    detect(tmp_path / "ward")
    assert read_event_columns(tmp_path / "out", ["stay"]) == [("bed/9.edf",)] * 3


@pytest.mark.parametrize("other", ["threshold", "model"])
def test_changed_setting_rewrites_only_requested_file(detect, tmp_path, other):
    files = write_stay(tmp_path / "stay", (0, 600, 1500))
    detect(tmp_path / "stay")
    before = hash_file(tmp_path / "out/9_scores.parquet")
    if other == "threshold":
        detect(files[1], threshold=0.45)
    else:
        detect(files[1], model=save_loudness(tmp_path / "other", threshold=0.45))
    assert hash_file(tmp_path / "out/9_scores.parquet") == before
    assert read_event_columns(tmp_path / "out", ("file", "ends_in_file", "threshold")) == [
        ("9.edf", "9.edf", "0.5"),
        ("9.edf", "8.edf", "0.5"),
        ("8.edf", "8.edf", "0.45"),
    ]


@pytest.mark.parametrize("drift_s", [-4, -1, 1])
def test_clock_drift_does_not_change_events(detect, tmp_path, drift_s):
    detect(write_part(tmp_path / "uncut.edf", EEG), "whole")
    write_part(tmp_path / "stay/a.edf", EEG, 0, 600)
    write_part(tmp_path / "stay/b.edf", EEG, 600, start=LATE_EVENING + timedelta(seconds=drift_s))
    detect(tmp_path / "stay")
    columns = ("duration_s", "confidence")
    assert read_event_columns(tmp_path / "out", columns) == read_event_columns(tmp_path / "whole", columns)
    assert read_event_columns(tmp_path / "out", ["start"])[-1] == (f"2021-03-03T00:09:{51 + drift_s}",)


@pytest.mark.parametrize("changed_index", [0, 1, 2])
def test_added_electrode_does_not_split_a_stay_and_is_read(detect, tmp_path, changed_index):
    extra = {"O1": make_burst_eeg(1500, [(30, 50), (800, 820), (1400, 1420)], seed=3)["C3"]}
    for index, part in enumerate(pairwise((0, 600, 1200, 1500))):
        write_part(tmp_path / f"stay/{index}.edf", EEG | extra if index == changed_index else EEG, *part)
    detect(tmp_path / "stay")
    rows = read_event_rows(tmp_path / "out")
    assert {row["stay"] for row in rows} == {"0.edf"}
    assert [row["file"] for row in rows if "O1" in row["channels"]] == [f"{changed_index}.edf"]
    durations_s = [float(row["duration_s"]) for row in rows if "O1" not in row["channels"]]
    assert durations_s == pytest.approx([30, 60, 40], abs=4)


@pytest.mark.parametrize("calls", [["ward"], ["ward/monday", "ward/tuesday"]])
def test_named_patients_directories_are_one_stay(detect, tmp_path, calls):
    detect(write_part(tmp_path / "uncut.edf", EEG), "whole")
    write_part(tmp_path / "ward/monday/a.edf", EEG, 0, 600)
    write_part(tmp_path / "ward/tuesday/b.edf", EEG, 600)
    for directory in calls:
        detect(tmp_path / directory)
    assert read_event_columns(tmp_path / "out") == read_event_columns(tmp_path / "whole")


def test_several_directories_keep_their_names(detect, tmp_path):
    for seed, bed in enumerate(("north/bed", "south/bed")):
        write_part(tmp_path / bed / "eeg.edf", make_burst_eeg(200, [(100, 130)], seed), patient="X X X X")
    detect([tmp_path / "north/bed", tmp_path / "south/bed"])
    assert read_event_columns(tmp_path / "out", ["file"]) == [("north/bed/eeg.edf",), ("south/bed/eeg.edf",)]


def test_latest_call_decides_which_result_is_current(detect, tmp_path):
    files = write_stay(tmp_path / "ward/bed", (0, 300, 900, 1500))
    detect(tmp_path / "ward")
    expected = read_event_columns(tmp_path / "out", ("file", "start"))
    detect(files[1], threshold=0.999)
    assert read_event_columns(tmp_path / "out", ("file", "start")) == [expected[0], expected[2]]
    detect(tmp_path / "ward")
    assert read_event_columns(tmp_path / "out", ("file", "start")) == expected


@pytest.mark.parametrize("is_copied", [False, True])
def test_file_that_grew_and_was_renamed_counts_once(detect, tmp_path, is_copied):
    path = write_part(tmp_path / "ward/recording.edf", EEG, 0, 200)
    detect(tmp_path / "ward")
    write_part(path, EEG, 0, 400)
    (shutil.copy if is_copied else os.link)(path, tmp_path / "ward/monday.edf")
    path.unlink()
    detect(tmp_path / "ward")
    assert read_event_columns(tmp_path / "out", ["file"]) == [("monday.edf",)]


def test_files_that_swap_names_keep_their_events(detect, tmp_path):
    first, second = write_stay(tmp_path / "stay", (0, 600, 1500))
    detect(tmp_path / "stay")
    expected = read_event_columns(tmp_path / "out")
    first.rename(tmp_path / "spare.edf")
    second.rename(first)
    (tmp_path / "spare.edf").rename(second)
    detect(tmp_path / "stay")
    assert (read_event_columns(tmp_path / "out"), Loudness.scored_s) == (expected, 0)


def test_deleting_hidden_files_after_archiving_changes_no_event(detect, tmp_path):
    first, *_ = write_stay(tmp_path / "stay", (0, 600, 1200, 1500))
    detect(tmp_path / "stay")
    expected = read_event_columns(tmp_path / "out")
    first.unlink()
    next((tmp_path / "out").glob(".*_raw.npz")).unlink()
    for _ in range(2):
        detect(tmp_path / "stay")
        assert read_event_columns(tmp_path / "out") == expected


@pytest.mark.parametrize(
    ("original_s", "error"), [(200, None), (400, r"night\.vhdr: 2 recordings would all be")]
)
def test_export_beside_its_original_gets_the_result(detect, tmp_path, original_s, error):
    write_part(tmp_path / "ward/night.edf", EEG, 0, 200)
    volts = np.array([values[: original_s * 256] for values in EEG.values()]) * 1e-6
    pybv.write_brainvision(
        data=volts, sfreq=256, ch_names=list(EEG), fname_base="night", folder_out=tmp_path / "ward"
    )
    with pytest.raises(ictaflow.UserError, match=error) if error else nullcontext():
        (outcome,) = detect(tmp_path / "ward")
        assert "night.vhdr is skipped as the original of this export" in outcome.notes
    assert read_event_columns(tmp_path / "out", ["file"]) == [("night.edf",)]


ANN, BOB = "4711 F 02-MAY-1980 Miller_Ann", "4712 M 03-JUN-1970 Stone_Bob"


def test_result_of_renamed_file_survives_reuse_of_its_name(detect, tmp_path):
    current = write_part(tmp_path / "bed/current.edf", EEG, 0, 200, patient=ANN)
    detect(current)
    current.rename(tmp_path / "bed/ann.edf")
    detect(write_part(current, EEG, 500, 700, patient=BOB))
    assert read_event_columns(tmp_path / "out", ["file"]) == [("ann.edf",), ("current.edf",)]


@pytest.mark.parametrize(("patient", "start_s", "stay_count"), [(ANN, 500, 1), (BOB, 200, 2)])
def test_new_file_joins_only_its_patients_archived_file(detect, tmp_path, patient, start_s, stay_count):
    detect(write_part(tmp_path / "bed/a.edf", EEG, 0, 200, patient=ANN))
    (tmp_path / "bed/a.edf").unlink()
    detect(write_part(tmp_path / "bed/b.edf", EEG, start_s, 700, patient=patient))
    assert len(set(read_event_columns(tmp_path / "out", ["stay"]))) == stay_count


def test_concurrent_call_does_not_overwrite_another_recordings_result(detect, tmp_path, monkeypatch):
    first = write_part(tmp_path / "bed1/night.edf", EEG, 0, 200, patient=ANN)
    second = write_part(tmp_path / "bed2/night.edf", EEG, 500, 700, patient=BOB)
    write_results = ictaflow.detection.batch.write_stay

    def write_after_other_call(*arguments):
        monkeypatch.undo()
        detect(first)
        return write_results(*arguments)

    monkeypatch.setattr(ictaflow.detection.batch, "write_stay", write_after_other_call)
    with pytest.raises(ictaflow.UserError, match="another recording"):
        detect(second)
    assert read_event_columns(tmp_path / "out", ["start"]) == [("2021-03-02T23:51:41",)]


def test_export_replaces_the_earlier_result_of_its_original(detect, tmp_path):
    volts = np.array([values[: 200 * 256] for values in EEG.values()]) * 1e-6
    pybv.write_brainvision(
        data=volts, sfreq=256, ch_names=list(EEG), fname_base="night", folder_out=tmp_path / "ward"
    )
    detect(tmp_path / "ward")
    write_part(tmp_path / "ward/night.edf", EEG, 0, 200)
    detect(tmp_path / "ward")
    assert read_event_columns(tmp_path / "out", ["file"]) == [("night.edf",)]


def test_stay_does_not_depend_on_how_its_paths_are_spelled(detect, tmp_path):
    detect(write_part(tmp_path / "bed/a.edf", EEG, 0, 600, patient="X X X X"))
    write_part(tmp_path / "bed/b.edf", EEG, 600, patient="X X X X")
    detect(tmp_path / "out/../bed/b.edf")
    assert read_event_columns(tmp_path / "out", ["stay"]) == [("a.edf",)] * 3
