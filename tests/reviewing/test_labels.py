"""Existing labels across decisions, exports and restarts. The page's modules run in Node.js."""

import json
import random
from itertools import pairwise

import edfio
import pytest
from support.labelled import write_annotated_edf
from support.recordings import make_noise

pytest_plugins = ["support.review_fixtures"]
pytestmark = pytest.mark.slow

HEADER = "file,person,onset_s,offset_s,type,comment,reviewer,side"
LABELS = [
    ("a.edf", "p1", 20, 30, "Focal Aware", "left arm, then leg", "AB", "left"),
    ("a.edf", "p1", 60, 70.125, "GTCS", "", "", ""),
    ("a.edf", "p1", 100, 110, "", "on video", "EF", "right"),
]
# Equal to a label, around one, across an edge, and beside them.
DETECTIONS = [(20, 30, 0.9), (55, 75, 0.8), (105, 120, 0.7), (150, 160, 0.6)]
ACCEPT_ALL = ("decideAll", "accepted")
REJECT_ALL = ("decideAll", "rejected")


def write_table(study, rows):
    lines = [",".join("" if cell is None else f'"{cell}"' for cell in row) for row in rows]
    (study.directory / "seizures.csv").write_text("\n".join([HEADER, *lines]) + "\n")


@pytest.fixture
def labelled_study(study):
    study.add_recording("a.edf", DETECTIONS)
    write_table(study, LABELS)
    return study


def test_accepted_detections_leave_overlapping_labels_unchanged(labelled_study):
    for steps in ([ACCEPT_ALL], [], [("select", "label", 60), ("setVerdict", "accepted")], []):
        labelled_study.run_session(*steps)
        assert labelled_study.read_table() == [*LABELS, ("a.edf", "p1", 150, 160, "sz", "", "CD", "")]
    assert len(labelled_study.read_seizures()["a.edf"]) == 4


def test_export_marks_unfinished_review_until_all_events_are_decided(labelled_study):
    for steps, expected_names in (([], ["a.edf"]), ([], ["a.edf"]), ([REJECT_ALL], [])):
        labelled_study.run_session(*steps)
        assert [path.name for path in labelled_study.read_corpus().unfinished_reviews] == expected_names
        assert labelled_study.read_table() == LABELS


def test_label_equal_to_exported_row_persists_after_undo(study):
    study.add_recording("a.edf", DETECTIONS[:1])
    write_table(study, [("a.edf", "p1", 20, 30, "sz", "", "CD", "")])
    study.run_session(ACCEPT_ALL)
    study.run_session(("undoAction",), REJECT_ALL)
    assert study.read_table() == [("a.edf", "p1", 20, 30, "sz", "", "CD")]


@pytest.mark.parametrize(
    "edit", [("setVerdict", "rejected"), ("setEventField", "type", "sz_gen"), ("moveEdge", "offset", 25)]
)
@pytest.mark.parametrize("revert", [[("undoAction",)], [("select", "label", 20), ("clearDecision",)]])
def test_reverting_exported_edit_restores_label(labelled_study, edit, revert):
    labelled_study.run_session(("select", "label", 20), edit)
    assert LABELS[0] not in labelled_study.read_table()
    assert ("label", 20, 30, "labelled") in labelled_study.run_session(*revert)
    assert labelled_study.read_table() == LABELS


def test_undo_restores_label_rejected_without_snapshot(labelled_study):
    labelled_study.run_session(("select", "label", 100), ("setVerdict", "rejected"))
    review = labelled_study.read_review()
    del review["actions"][0]["labels"]  # as release 0.4.0 wrote it
    (labelled_study.output_directory / "review.json").write_text(json.dumps(review))
    labelled_study.run_session(("undoAction",))
    assert labelled_study.read_table()[-1][2:6] == LABELS[-1][2:6]


def test_overlapping_accepted_events_are_one_row_that_follows_later_edits(study):
    study.add_recording("a.edf", DETECTIONS[:1])
    comment = ("setEventField", "comment")
    study.run_session(
        ("select", "detection", 20), (*comment, "a"), ACCEPT_ALL, ("add", 25, 50), (*comment, "b")
    )
    assert [row[2:] for row in study.read_table()] == [(20, 50, "sz", "a; b", "CD")]
    study.run_session(("select", "added", 25), ("setVerdict", "rejected"))
    assert [row[2:] for row in study.read_table()] == [(20, 30, "sz", "a", "CD")]


def test_exported_row_that_was_edited_by_hand_is_existing_label(study):
    study.add_recording("a.edf", DETECTIONS[:1])
    study.run_session(ACCEPT_ALL)
    edited = ("a.edf", "p1", 20, 30, "sz", "seen on video", "CD", "left")
    write_table(study, [edited])
    study.run_session()
    assert study.read_table() == [edited]


def test_other_events_overlapping_rows_and_marks_are_kept(study):
    study.add_recording("a.edf")
    rows = [
        ("a.edf", "p1", 5, 9, "artifact", "chewing", "", ""),
        ("a.edf", "p1", 20, 40, "sz", "first reader", "AB", ""),
        ("a.edf", "p1", 30, 50, "sz_foc", "second reader", "EF", "left"),
    ]
    marks = [
        ("a.edf", "p1", 80, None, "seizure onset", "x", "AB", ""),
        ("a.edf", "p1", 90, 90, "seizure end", "y", "AB", ""),
    ]
    write_table(study, rows + marks)
    for _ in range(2):
        study.run_session()
        assert study.read_table() == [*rows, ("a.edf", "p1", 80, 90, "", "x; y", "AB", "")]
    assert study.read_seizures() == {"a.edf": [(20, 50), (80, 90)]}


def test_rejection_is_signed_without_signing_labels(study):
    write_annotated_edf(study.directory / "a.edf", [(10, 20, "sz"), (50, 10, "sz")])
    study.write_detections("a.edf", [], 100)
    for steps in ([("select", "label", 10), ("setVerdict", "rejected")], []):
        study.run_session(*steps)
        assert [row[2:] for row in study.read_table()] == [
            (50, 60, "", "", ""),
            (None, None, "bckg", "", "CD"),
        ]
    assert study.read_seizures() == {"a.edf": [(50, 60)]}


@pytest.mark.parametrize("first_verdict", ["accepted", "rejected"])
@pytest.mark.parametrize("duration_s", [200, 260])
def test_exported_file_with_new_undecided_event_is_left_out(study, first_verdict, duration_s):
    study.add_recording("a.edf", DETECTIONS[:1])
    study.run_session(("decideAll", first_verdict))
    decided_rows = study.read_table()
    study.add_recording("a.edf", [DETECTIONS[0], (170, 190, 0.9)], duration_s)
    study.run_session()
    assert [row[4] for row in study.read_table()] == ["unlabelled"]
    study.run_session(REJECT_ALL)
    assert [row[2:] for row in study.read_table()] == [row[2:] for row in decided_rows]


def test_seizure_free_row_keeps_its_comment_and_reviewer(study):
    study.add_recording("a.edf", DETECTIONS[:1])
    row = ("a.edf", "p1", None, None, "", "asleep", "AB", "left")
    write_table(study, [row])
    study.run_session()
    study.run_session(REJECT_ALL)
    assert study.read_table() == [row]


def test_long_annotated_seizure_passes_check_as_row(study):
    signal = edfio.EdfSignal(make_noise(2000)[::2], 128, label="C3-P3", physical_dimension="uV")
    (study.directory / "p1").mkdir(parents=True)
    edfio.Edf([signal], annotations=[edfio.EdfAnnotation(20, 1900, "seizure")]).write(
        study.directory / "p1/a.edf"
    )
    study.write_detections("p1/a.edf", [], 2000)
    study.run_session()
    assert study.read_seizures() == {"p1/a.edf": [(20, 1920)]}


def test_label_in_clock_times_across_two_files_is_kept_and_restored(study):
    study.add_recording("a.edf", [(185, 200, 0.9)])
    study.add_recording("b.edf", [(0, 20, 0.9)], seed=1, time="22.03.20")
    rows = "a.edf,p1,22:03:10,22:03:30,GTCS,on video,AB\nb.edf,p1,,\n"
    (study.directory / "seizures.csv").write_text("file,person,start,end,type,comment,reviewer\n" + rows)
    expected = study.read_corpus().recordings
    study.run_session(ACCEPT_ALL, ("select", "label", 190), ("setVerdict", "accepted"))
    first_export = study.read_table()
    assert first_export[0] == ("a.edf", "p1", 190, 200, "GTCS", "on video", "AB")
    assert study.read_corpus().recordings == expected
    study.run_session(("select", "label", 190), ("setVerdict", "rejected"))
    assert study.read_seizures() == {"a.edf": [(185, 200)], "b.edf": [(0, 20)]}
    study.run_session(("undoAction",))
    assert study.read_table() == first_export


def make_random_steps(generator):
    """Return a few commands on one event, or an undo or a redo."""
    onset_s = generator.randrange(5, 170)
    selection = ("selectIndex", generator.randrange(100))
    return generator.choice(
        [
            [selection, ("setVerdict", "accepted")],
            [selection, ("setVerdict", "rejected")],
            [
                selection,
                ("shiftEdge", generator.choice(["onset", "offset"]), generator.choice([-8, -2, 3, 15])),
            ],
            [selection, ("setEventField", "type", generator.choice(["sz", "sz_foc"]))],
            [selection, ("setEventField", "comment", generator.choice(["", "=x; y", "on video"]))],
            [selection, ("clearDecision",)],
            [("add", onset_s, onset_s + generator.randrange(2, 25))],
            [("decideAll", generator.choice(["accepted", "rejected"]))],
            [("undoAction",)] * generator.randrange(1, 4),
            [("redoAction",)],
        ]
    )


@pytest.mark.parametrize("seed", range(2))
def test_random_decisions_exports_and_restarts_never_change_untouched_label(labelled_study, seed):
    generator = random.Random(seed)
    for _ in range(8):
        shift_s = generator.choice([0, 0, 4])  # another model
        labelled_study.write_detections(
            "a.edf", [(onset + shift_s, offset + shift_s, score) for onset, offset, score in DETECTIONS]
        )
        steps = [step for _ in range(5) for step in make_random_steps(generator)]
        labelled_study.run_session(*steps, reviewer=generator.choice(["AB", "CD"]))
        decisions = labelled_study.read_review()["decisions"].values()
        edits = [decision for decision in decisions if decision["origin"] == "label"]
        touched_onsets_s = {decision["proposed"][0]["onset_s"] for decision in edits}
        rows = [(*row, "")[:8] for row in labelled_study.read_table()]
        assert all(rows.count(label) == 1 for label in LABELS if label[2] not in touched_onsets_s)
        label_onsets_s = {label[2] for label in LABELS} | {edit["parts"][0]["onset_s"] for edit in edits}
        for first, second in pairwise(row for row in rows if row[3]):
            # Only an edit of a label can make two rows overlap.
            assert first[3] <= second[2] or {first[2], second[2]} <= label_onsets_s
        assert labelled_study.read_corpus().problems == []
    # With every action undone, the table is the original one.
    for reviewer in ("AB", "CD"):
        labelled_study.run_session(*[("undoAction",)] * 100, reviewer=reviewer)
    labelled_study.run_session(REJECT_ALL)
    assert [row for row in labelled_study.read_table() if row[3]] == LABELS
