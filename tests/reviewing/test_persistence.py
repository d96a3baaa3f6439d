"""Decisions persist across models, renames, reviewers and releases."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.recordings import make_noise, make_sine, write_edf

import ictaflow
from ictaflow.io.reader import read_header
from ictaflow.reviewing.portable import compute_format_1_key

pytest_plugins = ["support.review_fixtures"]

FORMAT_2_REVIEW = Path(__file__).parents[1] / "data/review-format-2.json"
EVENTS = [(20, 30, 0.9), (70, 80, 0.8), (130, 150, 0.7)]


def test_decisions_persist_after_new_model_rename_and_move(study, tab, tmp_path):
    study.add_recording("a.edf", [*EVENTS, (170, 175, 0.6)])
    tab.open(study.build_page()).press("a r a r")
    (study.directory / "a.edf").rename(study.directory / "b.edf")
    study.directory = study.directory.rename(tmp_path / "archive")
    study.write_detections("b.edf", [(68, 83, 0.9), (127, 148, 0.8), (168, 199, 0.7)])
    tab.open(study.build_page())
    assert sorted(tab.list_events()) == [
        "22:00:20 10 s accepted",  # which the new model lacks
        "22:01:10 10 s rejected",
        "22:02:10 20 s accepted",
        "22:02:48 31 s undecided",  # far longer than the rejected event
        "22:02:50 5 s rejected",
    ]
    tab.press("r")
    tab.export_table(study.directory)
    assert study.read_seizures() == {"b.edf": [(20, 30), (130, 150)]}


@pytest.mark.parametrize("change", [{"date": "01.01.85"}, {"duration_s": 260}])
def test_decisions_persist_after_anonymisation_or_file_growth(study, tab, change):
    study.add_recording("a.edf", EVENTS)
    with study.start_server() as server:
        tab.open(server.url).press("a")
        tab.wait_until_saved()
    study.add_recording("a.edf", EVENTS, **change)
    for _ in range(2):
        with study.start_server() as server:
            tab.open(server.url).press("[")
            assert tab.list_events()[0] == "22:00:20 10 s accepted"
            tab.wait_until_saved()


def test_partial_review_is_merged_from_file(study, create_tab, tmp_path):
    study.add_recording("a.edf", EVENTS)
    first = create_tab().open(study.build_page())
    first.fill_field("#reviewer", "AB")
    first.press("a")
    assert first.get_text("#saving") == "1 change kept in this browser"
    file = first.download_file("#save", tmp_path / "half.json")

    second = create_tab().open(study.build_page())
    second.fill_field("#reviewer", "CD")
    second.press("ArrowDown r")
    second.page.set_input_files("#review-file", study.detections_directory / "a_events.tsv")
    second.page.wait_for_selector("#message:has-text('a_events.tsv was not loaded: it is not a review')")
    second.page.set_input_files("#review-file", file)
    second.page.wait_for_selector("#message:has-text('Loaded 1 new action')")
    second.press("u u y")  # undo skips the other reviewer's actions
    second.download_file("#save", study.output_directory / "review.json")
    decisions = study.read_review()["decisions"].values()
    assert [(decision["verdict"], decision["by"]) for decision in decisions] == [
        ("accepted", "AB"),
        ("rejected", "CD"),
    ]

    with study.start_server() as server:
        assert create_tab().open(server.url).get_text("#progress") == "2 of 3 decided"


def test_two_tabs_of_portable_page_keep_each_others_decisions(study, create_tab):
    study.add_recording("a.edf", EVENTS)
    url = study.build_page()
    first = create_tab().open(url)
    second = create_tab(sibling=first).open(url)
    first.press("a")
    second.press("ArrowDown r")
    first.page.wait_for_selector("#progress:has-text('2 of 3')")
    assert second.open(url).list_events() == first.list_events()


def test_portable_pages_with_different_output_directories_share_no_decisions(study, tab, tmp_path):
    study.add_recording("a.edf", EVENTS)
    first_url = study.build_page()
    tab.open(first_url).press("a")
    study.output_directory = tmp_path / "second-reader"
    assert tab.open(study.build_page()).get_text("#progress") == "0 of 3 decided"
    assert tab.open(first_url).get_text("#progress") == "1 of 3 decided"


def test_format_2_in_shared_browser_store_is_fully_restored(study, tab):
    add_stored_study(study)
    items = {
        f"ictaflow-review-2:portable:action:{action['id']}": action
        for action in json.loads(FORMAT_2_REVIEW.read_text())["actions"]
    }
    url = study.build_page()
    tab.open(url).page.evaluate(
        "items => Object.entries(items).forEach(([key, value]) => localStorage.setItem(key, JSON.stringify(value)))",
        items,
    )
    tab.open(url)
    assert tab.list_events() == ["22:00:19 11 s accepted", "22:01:10 10 s rejected", "22:03:15 10 s accepted"]
    tab.fill_field("#reviewer", "AB")
    tab.press("u")
    assert tab.open(url).list_events() == ["22:00:19 11 s accepted", "22:01:10 10 s rejected"]


def test_edges_can_be_edited_after_save_and_export(study, create_tab):
    study.add_recording("a.edf", EVENTS[:1])
    first = create_tab().open(study.build_page())
    first.press("a")
    first.download_file("#save", study.output_directory / "review.json")
    first.export_table(study.directory)
    second = create_tab().open(study.build_page())
    assert second.get_text("#saving") == "No unsaved decisions"
    second.press("] {")
    second.export_table(study.directory)
    assert study.read_seizures() == {"a.edf": [(21, 29)]}


def test_portable_page_contains_no_data_of_other_patients(study, tab):
    study.add_recording("Smith_John.edf", EVENTS[:1], patient="1 M X Smith_John")
    study.run_session(
        ("add", 50, 60), ("setEventField", "comment", "pregnant"), ("undoAction",), ("redoAction",)
    )
    study.add_recording("night.edf", EVENTS[:1], seed=1, date="09.03.21", patient="2 F X Other")
    study.add_recording("Jones_Mary.edf", [], seed=2, date="19.03.21", patient="3 F X Jones_Mary")
    rows = "night.edf,p1,,\nSmith_John.edf,p2,5,9,alcohol withdrawal\nJones_Mary.edf,p3,9,5\n"
    (study.directory / "seizures.csv").write_text("file,person,onset_s,offset_s,comment\n" + rows)
    stored = study.read_review()
    page = ictaflow.review(
        study.directory / "night.edf", study.detections_directory, out=study.output_directory
    )
    assert not [text for text in ("Smith", "Jones", "pregnant", "alcohol") if text in page.read_text()]
    assert study.read_review() == stored
    # A partial download must not have the name of the complete file.
    tab.open(page.as_uri()).press("a")
    with tab.page.expect_download() as download:
        tab.press("Control+s")
    assert download.value.suggested_filename == "review-part.json"
    tab.press("x")
    tab.page.check("#without-unread-labels")
    with tab.page.expect_download() as download:
        tab.page.click("#download-table")
    assert download.value.suggested_filename == "seizures-part.csv"


def test_local_storage_failure_is_reported(study, tab):
    study.add_recording("a.edf", EVENTS)
    tab.page.add_init_script(
        "Storage.prototype.setItem = () => { throw new Error('The quota is exceeded.') }"
    )
    tab.open(study.build_page()).press("a")
    assert tab.get_text("#saving") == "Not saved: The quota is exceeded. Save review.json now."


def add_same_name_recordings(study):
    for seed, directory in enumerate(("p1", "p2")):
        signal = np.concatenate([np.zeros(60 * 256), make_noise(140, seed)])
        events = [(130, 150, 0.9), (70 + seed, 80, 0.5)]
        study.add_recording(
            f"{directory}/a.edf", events, signals={"C3-P3": signal}, patient="X X X X", date="01.01.85"
        )


def test_same_name_files_with_flat_first_minute_share_no_verdicts_or_eeg(study, tab):
    add_same_name_recordings(study)
    tab.open(study.build_page()).press("a r r r")
    tab.export_table(study.directory)
    assert study.read_seizures() == {"p1/a.edf": [(130, 150)], "p2/a.edf": []}
    samples = {
        path.read_text().partition(",")[2]
        for path in (study.output_directory / "review-eeg").glob("eeg-*-0-2.js")
    }
    assert len(samples) == 2


def test_same_samples_at_two_times_are_two_recordings(study, tab):
    study.add_recording("a.edf", EVENTS[:1])
    study.add_recording("b.edf", EVENTS[:1], time="22.03.20")
    tab.open(study.build_page()).press("a")
    assert tab.list_events() == ["22:00:20 10 s accepted", "22:03:40 10 s undecided"]


def test_rebuild_for_another_study_leaves_no_earlier_eeg(study):
    study.add_recording("a.edf", EVENTS)
    study.build_page()
    eeg = study.output_directory / "review-eeg"
    (eeg / "85200f005dce94bae001-0-1.js").write_text('receiveBlock({"name": "85200f005dce94bae001-0-1"});')
    earlier = set(eeg.iterdir())
    (eeg / "mine.js").write_text("// not ictaflow's")
    study.add_recording("a.edf", EVENTS, seed=5)
    study.build_page()
    assert not earlier & set(eeg.iterdir())
    assert (eeg / "mine.js").exists()


def store_format_1(tab, key, stored):
    item = [f"ictaflow-review-1:{key}", json.dumps(stored)]
    tab.page.evaluate("([key, value]) => localStorage.setItem(key, value)", item)
    tab.page.reload()


def test_review_stored_in_format_1_is_fully_restored(study, tab):
    name = "=<img src=x onerror=alert(1)><!--<script>\"'&.edf"
    signals = {"C3-P3": make_sine(10, 200) + make_sine(50, 200) + 300, "C4-P4": make_sine(2, 200)}
    study.add_recording(name, EVENTS[1:], signals=signals)
    events = {
        "130.00-150.00": {"verdict": "accepted", "onset": 131, "offset": 150},
        "70.00-80.00": {"verdict": "undecided", "onset": 70, "offset": 84.5},
        "20.00-30.00": {"verdict": "accepted", "onset": 20, "offset": 30},  # of an earlier model
    }
    store_format_1(tab.open(study.build_page()), "85200f005dce94bae001", {"person": "p7", "events": events})
    assert tab.list_events() == [
        "22:01:10 15 s undecided",
        "22:02:11 19 s accepted",
        "22:00:20 10 s accepted",
    ]
    tab.press("a ArrowDown r")
    tab.page.reload()
    tab.export_table(study.directory)
    assert study.read_seizures() == {name: [(20, 30), (70, 84.5)]}
    assert study.read_corpus().recordings[0].case == "p7"


def test_ambiguous_format_1_verdicts_become_undecided(study, tab):
    add_same_name_recordings(study)
    events = {
        "130.00-150.00": {"verdict": "accepted", "onset": 130, "offset": 150},
        "71.00-80.00": {"verdict": "rejected", "onset": 71, "offset": 80},
    }
    store_format_1(tab.open(study.build_page()), "c8329f6e5ad50dc08174", {"events": events})
    assert [event.split()[-1] for event in tab.list_events()] == ["undecided"] * 3 + ["rejected"]
    assert tab.get_text("#events").count("Once accepted here or in another file") == 2


def add_stored_study(study):
    """Write the stored review's recordings. They are sines, since random noise may change between versions."""
    for name, frequency_hz, time in (("a.edf", 4, "22.00.00"), ("b.edf", 8, "22.03.20")):
        study.add_recording(
            name, [], signals={"C3-P3": make_sine(frequency_hz, 200), "C4-P4": make_sine(2, 200)}, time=time
        )


def test_review_stored_in_format_2_is_fully_restored(study, tab):
    add_stored_study(study)
    study.output_directory.mkdir()
    shutil.copy(FORMAT_2_REVIEW, study.output_directory / "review.json")
    tab.open(study.build_page())
    assert tab.list_events() == ["22:00:19 11 s accepted", "22:01:10 10 s rejected", "22:03:15 10 s accepted"]
    assert "AB, " in tab.get_text("#details") and tab.page.input_value("#comment") == "head turns left"
    tab.export_table(study.directory)
    assert [(recording.case, recording.seizures) for recording in study.read_corpus().recordings] == [
        ("p7", ((19, 30, "sz_foc"), (195, 200, "sz"))),
        ("p7", ((0, 5, "sz"),)),
    ]
    tab.fill_field("#reviewer", "AB")
    tab.press("y")
    assert "22:02:10 20 s accepted" in tab.list_events()


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"format": 3}', "newer ictaflow"), ('{"format": 2, "act', "not valid JSON"), ("[]", "not a review")],
)
def test_review_file_that_cannot_be_read_is_kept(study, content, cause):
    study.add_recording("a.edf", EVENTS)
    study.output_directory.mkdir()
    (study.output_directory / "review.json").write_text(content)
    for start in (study.build_page, study.start_server):
        with pytest.raises(ictaflow.UserError, match=rf"review\.json: .*{cause}"):
            start()
    assert (study.output_directory / "review.json").read_text() == content


def test_damaged_action_is_reported_and_nothing_is_saved(study, tab):
    add_stored_study(study)
    study.output_directory.mkdir()
    damaged = FORMAT_2_REVIEW.read_text().replace('"rejected"', '"refused"')
    (study.output_directory / "review.json").write_text(damaged)
    with study.start_server() as server:
        tab.page.goto(server.url)
        assert "is damaged" in tab.get_text("#fatal-error")
    assert (study.output_directory / "review.json").read_text() == damaged


def add_mixed_label_recording(study):
    labels = ("EEG Fp1-REF", "C3", "P3", "POL T3", "T8/T4", "C4A1", "01")
    study.add_recording(
        "a.edf",
        EVENTS[:1],
        signals={label: make_sine(frequency_hz, 200) for frequency_hz, label in enumerate(labels, 2)},
    )


def test_format_1_key_ignores_newly_recognised_channels(study, tab):
    add_mixed_label_recording(study)
    events = {"20.00-30.00": {"verdict": "accepted", "onset": 20, "offset": 30}}
    store_format_1(tab.open(study.build_page()), "190f685bc84ec4a6ed43", {"events": events})
    assert tab.list_events() == ["22:00:20 10 s accepted"]


@pytest.mark.parametrize(
    "recording", ["", "Startdate 03-FEB-2021 X X X", "Startdate 02-MAR-1921 X X X", "Startdate X"]
)
def test_format_1_key_ignores_startdate(tmp_path, recording):
    path = write_edf(tmp_path / "a.edf", {"C3-P3": make_sine(3)}, recording=recording, stamps=range(5, 15))
    assert compute_format_1_key(read_header(path)) == "0f3273ebf1cfc07583fa"


def test_comment_in_focused_field_is_saved_on_reload_and_download(study, tab):
    study.add_recording("a.edf", [(20, 30, 0.9)])
    url = study.build_page()
    tab.open(url).press("c o n e")
    tab.open(url).press("c End s")
    with tab.page.expect_download() as download:
        tab.press("Control+s")
    [decision] = json.loads(download.value.path().read_text())["decisions"].values()
    assert decision["comment"] == "ones"
