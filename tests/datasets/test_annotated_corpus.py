"""Seizures marked inside the recordings."""

import json

import edfio
import numpy as np
import pytest
from support.labelled import read_problems, read_seizures, write_annotated_edf, write_text_file
from support.workflows import run_cli as command

import ictaflow
from ictaflow.datasets.cohort import read_corpus
from ictaflow.datasets.vocabulary import LabelSettings

PAIR = [(10, None, "Sz onset"), (40, None, "seizure end")]
HEADER = "file,person,onset_s,offset_s,reviewer\n"


def test_annotations_are_seizures_of_top_directory_person(tmp_path):
    write_annotated_edf(tmp_path / "p1/day 1/a.edf", [*PAIR, (50, None, "post-ictal"), (80, 30, "GTCS")])
    write_annotated_edf(tmp_path / "p2/b.edf", [(5, None, "Eyes closed")])
    assert read_seizures(tmp_path) == {"a.edf": [(10, 40, "sz"), (80, 100, "sz")], "b.edf": []}
    assert [recording.person for recording in read_corpus(tmp_path).recordings] == ["p1", "p2"]
    assert "the headers in p1, p2 name one patient" in read_corpus(tmp_path).notes[0]


@pytest.mark.parametrize(
    ("first", "last"), [([(90, None, "Sz onset")], [(20, None, "Sz end")]), ([(90, 135, "Seizure")], [])]
)
def test_seizure_across_consecutive_files_is_one_seizure(tmp_path, first, last):
    write_annotated_edf(tmp_path / "p1/z.edf", first)
    write_annotated_edf(tmp_path / "p1/y.edf", after_s=100)
    write_annotated_edf(tmp_path / "p1/x.edf", last, after_s=205)
    assert read_seizures(tmp_path) == {
        "z.edf": [(90, 100, "sz")],
        "y.edf": [(0, 100, "sz")],
        "x.edf": [(0, 20, "sz")],
    }
    links = [(recording.predecessor, recording.gap_s) for recording in read_corpus(tmp_path).recordings]
    assert links == [("p1/y.edf", 5), ("p1/z.edf", 0), (None, 0)]
    assert ictaflow.check(tmp_path)["seizures"] == 1


def test_labels_pair_across_directories_of_one_person_only(tmp_path):
    write_annotated_edf(tmp_path / "p1/day 1/a.edf", [(90, None, "Sz onset")])
    write_annotated_edf(tmp_path / "p1/day 2/b.edf", [(20, None, "Sz end")], after_s=100)
    assert read_seizures(tmp_path) == {"a.edf": [(90, 100, "sz")], "b.edf": [(0, 20, "sz")]}
    assert ictaflow.check(tmp_path)["seizures"] == 1
    (tmp_path / "p1/day 2").rename(tmp_path / "p2")
    assert "onset with no end" in read_problems(tmp_path)


def test_seizure_in_last_partial_tick_stays_in_its_file(tmp_path):
    path = write_annotated_edf(tmp_path / "p1/a.edf", [(80, 20.25, "seizure")])
    edf = edfio.read_edf(path, lazy_load_data=False)
    signal = edfio.EdfSignal(np.zeros(6416), 64, label="C3-P3", physical_dimension="uV")
    header_fields = {
        name: getattr(edf, name) for name in ("patient", "recording", "starttime", "annotations")
    }
    edfio.Edf([signal], data_record_duration=0.25, **header_fields).write(path)
    write_annotated_edf(tmp_path / "p1/b.edf", after_s=100)
    assert read_corpus(tmp_path).recordings[1].predecessor == "p1/a.edf"
    assert read_seizures(tmp_path) == {"a.edf": [(80, 100.25, "sz")], "b.edf": []}


def test_labels_do_not_pair_across_long_gap(tmp_path):
    write_annotated_edf(tmp_path / "p1/a.edf", PAIR[:1])
    write_annotated_edf(tmp_path / "p1/b.edf", PAIR[1:], after_s=3600)
    assert "a.edf, at 10 s: 'Sz onset' is a seizure's onset with no end" in read_problems(tmp_path)
    assert "b.edf, at 40 s: 'seizure end' is a seizure's end with no onset" in read_problems(tmp_path)


def test_doubtful_text_is_problem_until_configured(tmp_path):
    write_annotated_edf(tmp_path / "p1/a.edf", [(10, 20, "PNES"), (50, 20, "Anfall")])
    assert "at 10 s: 'PNES' may or may not be a seizure" in read_problems(tmp_path)
    assert read_seizures(tmp_path, seizure=["anfall"], not_seizure=["PNES"]) == {"a.edf": [(50, 70, "sz")]}


@pytest.mark.parametrize("text", ["definite onset", "?onset left temporal", "ELECTROGRAPHIC ONS"])
def test_qualified_onset_is_problem_until_configured(tmp_path, text):
    write_annotated_edf(tmp_path / "p1/a.edf", [(40, None, text), (90, None, "offset")])
    assert f"{text!r} may or may not be a seizure" in read_problems(tmp_path)
    assert "'offset' is a seizure's end with no onset" in read_problems(tmp_path)
    assert read_seizures(tmp_path, onset=[text]) == {"a.edf": [(40, 90, "sz")]}


def test_end_of_sign_ends_seizure_only_if_config_says_so(tmp_path):
    write_annotated_edf(tmp_path / "p1/a.edf", [(20, None, "sz onset"), (45, None, "generalized off")])
    assert "'generalized off' may end a seizure or only one of its signs" in read_problems(tmp_path)
    assert read_seizures(tmp_path, end=["generalized off"]) == {"a.edf": [(20, 45, "sz")]}


@pytest.mark.parametrize(("duration_s", "text"), [(1, "Seizure"), (0.5, "sz"), (1, "GTCS")])
def test_marker_of_default_duration_is_onset(tmp_path, duration_s, text):
    annotations = [(5, 1, "myoclonic seizure"), (30, duration_s, text)]
    write_annotated_edf(tmp_path / "p1/a.edf", annotations)
    assert f"at 30 s: {text!r} is a seizure's onset with no end" in read_problems(tmp_path)
    write_annotated_edf(tmp_path / "p1/a.edf", [*annotations, (70, 1, "seizure end")])
    assert read_seizures(tmp_path) == {"a.edf": [(5, 6, "sz"), (30, 70, "sz")]}


def write_encoded_edf(path, annotations, encoding):
    """Write (onset_s, text) annotations in `encoding`, by replacing placeholders: edfio writes only UTF-8."""
    encoded = [(onset_s, text.encode(encoding)) for onset_s, text in annotations]
    placeholders = {f"#{onset_s}".ljust(len(text), "#"): text for onset_s, text in encoded}
    placeholder_annotations = [
        (onset_s, None, text) for (onset_s, _), text in zip(encoded, placeholders, strict=True)
    ]
    content = write_annotated_edf(path, placeholder_annotations).read_bytes()
    for placeholder, text in placeholders.items():
        content = content.replace(placeholder.encode(), text)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("encoding", "onset", "end"),
    [
        ("cp1251", "начало приступа", "конец приступа"),
        ("cp1254", "nöbet başladı", "nöbet bitti"),  # noqa: RUF001
        ("gbk", "发作开始", "发作结束"),
        ("shift_jis", "発作開始", "発作終了"),
    ],
)
def test_annotations_that_are_not_utf8_need_configured_encoding(tmp_path, encoding, onset, end):
    write_encoded_edf(tmp_path / "p1/a.edf", [(40, onset), (80, end)], encoding)
    (problem,) = read_corpus(tmp_path).problems
    assert "a.edf, at 40 s: an annotation is not valid UTF-8" in problem
    assert "labels.encoding" in problem
    assert repr(onset) in read_corpus(tmp_path, labels=LabelSettings(encoding=encoding)).problems[0]
    write_encoded_edf(tmp_path / "p2/b.edf", [(10, onset), (20, end)], "utf-8")
    expected = {"a.edf": [(40, 80, "sz")], "b.edf": [(10, 20, "sz")]}
    assert read_seizures(tmp_path, encoding=encoding, onset=[onset], end=[end]) == expected


def test_decoding_is_strict_and_precedes_masking(tmp_path):
    write_encoded_edf(tmp_path / "p1/a.edf", [(40, "Zébulon éveillé")], "cp1252")
    write_text_file(tmp_path / "seizures.csv", f"{HEADER}p1/a.edf,p1,,,\n")
    (problem,) = ictaflow.check(tmp_path, config={"labels": {"encoding": "gbk"}})["problems"]
    assert "not valid UTF-8 or gbk" in problem
    assert "bulon" not in problem
    audit = ictaflow.check(tmp_path, config={"labels": {"encoding": "cp1252"}})
    assert ([row["text"] for row in audit["texts"]], audit["problems"]) == (["X éveillé"], [])


def test_corpus_without_seizure_annotation_is_unlabelled(tmp_path):
    write_annotated_edf(tmp_path / "p1/a.edf", [(10, 20, "Zwischenfall")])
    audit = ictaflow.check(tmp_path)
    assert "no annotation in them names a seizure" in audit["problems"][0]
    assert [row["text"] for row in audit["texts"]] == ["Zwischenfall"]


@pytest.mark.slow
def test_check_lists_every_text_without_patients_name(tmp_path):
    write_annotated_edf(
        tmp_path / "p1/a.edf", [*PAIR, (60, None, "Zebulon eats"), (70, None, "Zebulon eats")]
    )
    write_annotated_edf(tmp_path / "p2/b.edf", PAIR)
    write_annotated_edf(tmp_path / "p2/c.edf", after_s=9000)
    audit = ictaflow.check(tmp_path)
    listed = [(row["read_as"], row["count"], row["files"]) for row in audit["texts"]]
    assert listed == [("seizure onset", 2, 2), ("seizure end", 2, 2), ("other", 2, 1)]
    printed = command("check", tmp_path).stdout
    assert all(part in printed for part in ("1 of 3 recordings have no seizure", "'Sz onset'", " eats'"))
    assert "zebulon" not in (printed + json.dumps(audit)).lower()


def test_top_level_recordings_are_one_person_unless_headers_differ(tmp_path):
    write_annotated_edf(tmp_path / "p7/a.edf", PAIR)
    assert read_corpus(tmp_path / "p7").recordings[0].person == "p7"
    write_annotated_edf(tmp_path / "p7/b.edf", patient="Someone_Else")
    assert "its person is unknown" in read_problems(tmp_path / "p7")


def test_ignored_or_duplicate_files_are_problems(tmp_path):
    write_annotated_edf(tmp_path / "p1/a.edf", PAIR)
    write_annotated_edf(tmp_path / "p1/a.rec", PAIR)
    write_text_file(tmp_path / "p1/b.trc", "EEG")
    write_text_file(tmp_path / "seizures.ods", "a table")
    assert all(cause in read_problems(tmp_path) for cause in ("in two formats", "b.trc", "seizures.ods"))


@pytest.mark.parametrize(
    ("annotations", "times", "contradicts"),
    [
        (PAIR, ",", True),
        (PAIR, "60,90", True),
        (PAIR, "10,12", True),
        (PAIR[:1], ",", True),
        (PAIR, "14,45", False),
        (PAIR[:1], "12,45", False),
        ([(10, 5, "seizure?")], ",", False),
    ],
)
def test_table_must_contain_annotated_seizures(tmp_path, annotations, times, contradicts):
    write_annotated_edf(tmp_path / "a.edf", annotations)
    write_text_file(tmp_path / "seizures.csv", f"{HEADER}a.edf,p1,{times},\n")
    assert ("is marked in the recording, but not in" in read_problems(tmp_path)) == contradicts
    assert bool(read_problems(tmp_path)) == contradicts


def test_end_of_sign_in_table_does_not_end_seizure(tmp_path):
    write_annotated_edf(tmp_path / "a.edf")
    rows = "a.edf,p1,20,,sz onset\na.edf,p1,45,,tonic end\na.edf,p1,90,,sz end\n"
    write_text_file(tmp_path / "seizures.csv", f"file,person,onset_s,offset_s,type\n{rows}")
    assert read_seizures(tmp_path) == {"a.edf": [(20, 90, "sz")]}


def test_reviewer_overrides_annotations(tmp_path):
    write_annotated_edf(tmp_path / "a.edf", PAIR)
    write_text_file(tmp_path / "seizures.csv", f"{HEADER}a.edf,p1,,,R1\n")
    assert read_seizures(tmp_path) == {"a.edf": []}
    assert "the reviewer's decision stands" in read_corpus(tmp_path).notes[0]


def test_directory_that_holds_several_patients_is_named(tmp_path):
    write_annotated_edf(tmp_path / "2021/p1/a.edf", [(10, 20, "sz")])
    write_annotated_edf(tmp_path / "2021/p2/a.edf", [(10, 20, "sz")], patient="Another_Name")
    assert "2021: its headers name 2 patients" in read_corpus(tmp_path).notes[0]


def test_annotation_signal_is_known_in_any_letter_case(tmp_path):
    path = write_annotated_edf(tmp_path / "p1/a.edf", [(10, 20, "sz")])
    path.write_bytes(path.read_bytes().replace(b"EDF Annotations", b"EDF ANNOTATIONS"))
    assert read_seizures(tmp_path) == {"a.edf": [(10, 30, "sz")]}


@pytest.mark.parametrize("name", ["p2/seizures.csv", "Seizure.csv", "seizures (1).xlsx"])
def test_misplaced_table_is_problem(tmp_path, name):
    write_annotated_edf(tmp_path / "p1/a.edf", PAIR)
    write_annotated_edf(tmp_path / "p2/b.edf")
    write_text_file(tmp_path / name, f"{HEADER}b.edf,p2,50,60,\n")
    assert f"{name}: not read" in read_problems(tmp_path)


def test_labels_that_pair_over_more_than_half_hour_get_note(tmp_path):
    write_annotated_edf(
        tmp_path / "p1/a.edf", [(10, None, "Sz 1 start"), (2410, None, "Sz 2 end")], seconds=2500
    )
    assert "starts a seizure of 40 min" in read_corpus(tmp_path).notes[0]
