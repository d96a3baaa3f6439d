"""A user's own directory, several corpora together, and `check`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import write_blank_edf
from support.workflows import run_cli as command

import ictaflow
from ictaflow.datasets.cohort import read_corpus

CLEAN = "file,person,onset_s,offset_s\nward 1/é+a.EDF,Ann,10.5,70\nward 1/é+a.EDF,Ann,80,90\nb.bdf,Ben,,\n"
EXPECTED = [("b.bdf", "ben", ()), ("ward 1/é+a.EDF", "ann", ((10.5, 70, "sz"), (80, 90, "sz")))]


def write_corpus(root, text):
    write_blank_edf(root / "ward 1/é+a.EDF")
    write_blank_edf(root / "b.bdf", bdf=True)
    (root / "._b.edf").write_bytes(b"litter")
    (root / "seizures.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def read_result(root):
    corpus = read_corpus(root)
    return corpus.problems or [(r.name, r.case.lower(), r.seizures) for r in corpus.recordings]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("10.5", "10,5"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Seizures of 2026, ward 1\n,,,\n\n" + CLEAN.replace("\nb", "\n,,,\n\nb"),
        CLEAN.upper(),
        CLEAN.replace("Ann,80", "ann,80"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("Ann,80", "Ann\0,80"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("10.5,70", "0:00:10.5,00:01:10"),
        CLEAN.replace("10.5", '"10,5"'),
        CLEAN.replace("é", "e\u0301").replace("b.bdf", "./b.bdf"),
        CLEAN.replace("offset_s", "offset_s,remark").replace("70", '70,"long,\nhard"'),
        CLEAN + "ward 1/é+a.EDF,Ann,20,30\n",
    ],
)
def test_spreadsheet_variants_give_same_result(tmp_path, text):
    assert read_result(write_corpus(tmp_path, text)) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "10.5,70",
            "70,10.5",
            "row 2: ward 1/é+a.EDF: the seizure from 70 to 10.5 s does not end after it starts",
        ),
        ("80,90", "80,900", "row 3: ward 1/é+a.EDF: the seizure from 80 to 900 s lies outside"),
        ("10.5", "10,5", "row 2: a cell has no column"),
        ("70", "1:10", "row 2: offset_s '1:10' could be hours or minutes"),
        ("70", '"1,070"', "row 2: offset_s '1,070' could be thousands"),
        ("70", "", "row 2: offset_s '' is not a time"),
        ("70", "nan", "row 2: offset_s 'nan' is not a time"),
        ("Ann,80", "Cho,80", "row 3: ward 1/é+a.EDF is listed under both Ann and Cho"),
        ("80,90", ",", "row 3: ward 1/é+a.EDF is listed both with a seizure and as seizure-free"),
        ("Ben", "", "row 4: the person is empty"),
        ("b.bdf", "c.bdf", "row 4: 'c.bdf' is not one recording"),
        ("b.bdf,Ben,,\n", "", "b.bdf is not listed, and unlabelled is not seizure-free"),
        ("offset_s", "duration", "no header row"),
    ],
)
def test_ambiguous_table_names_row_and_cause(tmp_path, old, new, cause):
    assert cause in "\n".join(read_corpus(write_corpus(tmp_path, CLEAN.replace(old, new))).problems)


def test_table_in_another_encoding_is_rejected_with_advice(tmp_path):
    assert "UTF-8" in read_result(write_corpus(tmp_path, CLEAN.encode("cp1252")))[0]


@given(st.integers(0, len(CLEAN)), st.integers(0, 2), st.text('a1 .:,;"\t\n-\0', max_size=2))
def test_mutated_table_never_drops_seizure_silently(tmp_path_factory, index, removed, added):
    root = write_corpus(
        tmp_path_factory.getbasetemp() / "mutated", CLEAN[:index] + added + CLEAN[index + removed :]
    )
    corpus = read_corpus(root)
    assert all("seizures.csv" in problem for problem in corpus.problems)
    assert (
        corpus.problems
        or "overlapping" in str(corpus.notes)
        or [len(r.seizures) for r in corpus.recordings] == [0, 2]
    )


def test_shared_id_across_corpora_needs_config(tmp_path):
    directories = [write_corpus(tmp_path / name, CLEAN) for name in ("one", "two")]
    assert "one/Ann and two/Ann may or may not be one person" in ictaflow.check(directories)["problems"][0]
    for persons, count in (
        ({"same_id": "one-person"}, 2),
        ({"same_id": "strangers"}, 4),
        ({"aliases": {"two/Ann": "Ann", "two/Ben": "Cho"}}, 3),
        ({"same_id": "strangers", "aliases": {"two/Ann": "one/Ben"}}, 3),
    ):
        audit = ictaflow.check(directories, config={"persons": persons})
        assert (audit["persons"], audit["problems"]) == (count, [])


def test_ambiguous_alias_or_empty_selection_is_problem(tmp_path):
    directories = [write_corpus(tmp_path / name, CLEAN) for name in ("one", "two")]
    persons = {"same_id": "strangers", "aliases": {"two/Ann": "Ben"}}
    assert "Ben is ambiguous" in ictaflow.check(directories, config={"persons": persons})["problems"][0]
    assert (
        "leaves no"
        in ictaflow.check(directories[0], config={"selection": {"min_age_years": 18}})["problems"][0]
    )


def test_seizure_timed_without_recordings_gaps_is_problem(tmp_path):
    write_blank_edf(write_corpus(tmp_path, CLEAN) / "ward 1/é+a.EDF", stamps=[*range(50), *range(500, 550)])
    assert "in a gap" in read_result(tmp_path)[0]


@pytest.mark.slow
def test_test_corpus_that_shares_person_with_training_is_rejected(tmp_path):
    training = write_corpus(tmp_path / "one", CLEAN.replace("Ann", "chb01"))
    test = write_corpus(tmp_path / "two", CLEAN.replace("Ann", "chb21").replace("Ben", "Cho"))
    result = command("run", training, "--test", test, "--out", tmp_path / "out", status=1)
    assert "shares persons with training: chb01" in result.stderr


@pytest.mark.slow
def test_check_lists_every_problem_and_fails(tmp_path):
    write_corpus(tmp_path, CLEAN.replace("80,90", "90,80"))
    (tmp_path / "b.bdf").write_bytes(b"")
    assert len(json.loads(command("check", tmp_path, "--json", status=1).stdout)["problems"]) == 2


@pytest.mark.slow
def test_check_prints_counts(tmp_path):
    lines = command("check", write_corpus(tmp_path / "ward", CLEAN)).stdout.splitlines()
    assert lines[1].split()[-6:] == ["2", "2", "0.06", "2", "70", "64"]
    assert lines[-1] == "No problems."


def test_unrecognised_directory_gets_list_of_layouts(tmp_path):
    write_blank_edf(tmp_path / "a.edf")
    assert all(
        name in read_result(tmp_path)[0] for name in ("CHB-MIT", "Siena", "TUSZ", "BIDS", "seizures.csv")
    )


def test_file_given_as_corpus_is_problem(tmp_path):
    assert "a file; give the directory" in read_result(write_corpus(tmp_path, CLEAN) / "seizures.csv")[0]


def test_second_download_of_table_and_one_patient_under_two_ids_get_notes(tmp_path):
    (write_corpus(tmp_path, CLEAN) / "seizures (1).csv").write_text(CLEAN)
    download, patient = read_corpus(tmp_path).notes
    assert "seizures (1).csv: not read" in download
    assert "the headers of Ann, Ben name one patient" in patient
