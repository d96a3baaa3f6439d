"""Types, clock times and spreadsheets in a user's table of seizures."""

import os
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font
from support.labelled import START, read_problems, read_seizures, write_annotated_edf, write_text_file
from support.recordings import write_blank_edf

import ictaflow
from ictaflow.datasets.cohort import read_corpus
from ictaflow.datasets.corpus import ProblemCode, get_problem_code

ELAPSED = "file,person,onset_s,offset_s"
CLOCK = "file,person,start,end"
DATED = "file,person,Date,Start time,End time"
# The recording runs from 23:59:00 on 2 March 2021 for 100 s.
ACROSS_MIDNIGHT = {"a.edf": [(50, 70, "sz")]}


def write_corpus(root, *lines):
    write_annotated_edf(root / "a.edf")
    write_text_file(root / "seizures.csv", "\n".join(lines))
    return root


@pytest.mark.parametrize("heading", ["type", "Seizure type", "label"])
def test_rows_of_other_events_are_not_seizures(tmp_path, heading):
    rows = [
        "0,40,bckg",
        "40,50,Artefact",
        "45,,spike",
        "52,55,post-ictal",
        "60,70,GTCS",
        "80,90,left temporal",
    ]
    write_corpus(tmp_path, f"{ELAPSED},{heading}", *(f"a.edf,p1,{row}" for row in rows))
    assert read_seizures(tmp_path) == {"a.edf": [(60, 70, "gtcs"), (80, 90, "left temporal")]}
    assert "not seizures: Artefact, bckg, post-ictal, spike" in read_corpus(tmp_path).notes[0]


def test_file_with_only_background_rows_is_seizure_free(tmp_path):
    assert read_seizures(write_corpus(tmp_path, f"{ELAPSED},type", "a.edf,p1,0,100,bckg")) == {"a.edf": []}


def test_pair_of_rows_is_one_seizure(tmp_path):
    write_corpus(tmp_path, f"{ELAPSED},type", "a.edf,p1,50,50.004,sz_onset", "a.edf,p1,,70,sz_offset")
    assert read_seizures(tmp_path) == ACROSS_MIDNIGHT


def test_type_that_mentions_onset_or_end_is_whole_seizure(tmp_path):
    rows = ["5,6,myoclonic", "20,40,focal ending in GTCS", "50,70,left temporal onset"]
    write_corpus(tmp_path, f"{ELAPSED},type", *(f"a.edf,p1,{row}" for row in rows))
    assert read_seizures(tmp_path) == {
        "a.edf": [(5, 6, "myoclonic"), (20, 40, "focal ending in gtcs"), (50, 70, "left temporal onset")]
    }


def test_remark_columns_do_not_contradict_seizures(tmp_path):
    rows = ["a.edf,p1,5,9,typical,sleep,,no", "a.edf,p1,50,70,muscle artifact,awake,confirmed,"]
    write_corpus(tmp_path, f"{ELAPSED},remark,state,status,exclude", *rows)
    assert read_seizures(tmp_path) == {"a.edf": [(5, 9, "sz"), (50, 70, "sz")]}


@pytest.mark.parametrize("reviewer", ["", "AB"])
@pytest.mark.parametrize("text", ["sweat", "wicket", "focal wicket", "bruxism", "1"])
def test_unknown_type_is_problem_until_configured(tmp_path, text, reviewer):
    write_corpus(
        tmp_path, f"{ELAPSED},type,reviewer", "a.edf,p1,10,20,focal,", f"a.edf,p1,50,70,{text},{reviewer}"
    )
    assert f"row 3: a.edf: {text!r} may or may not be" in read_problems(tmp_path)
    assert read_seizures(tmp_path, not_seizure=[text]) == {"a.edf": [(10, 20, "focal")]}
    assert read_seizures(tmp_path, seizure=[text]) == {"a.edf": [(10, 20, "focal"), (50, 70, text)]}


def test_corpus_exposes_table_rows_and_problem_codes(tmp_path):
    write_annotated_edf(write_corpus(tmp_path, CLOCK, "A.EDF,p1,23:59:50,00:00:10", "c.edf,p1,,") / "b.edf")
    corpus = read_corpus(tmp_path)
    (row,) = corpus.table_rows[tmp_path / "a.edf"]
    assert row.resolve_times(corpus.headers["a.edf"]) == (50, 70)
    assert list(map(get_problem_code, corpus.problems)) == [None, ProblemCode.UNLABELLED_RECORDING]


@pytest.mark.parametrize(
    "lines",
    [
        (ELAPSED, "a.edf,p1,2021-03-02 23:59:50,2021-03-03T00:00:10"),
        (ELAPSED, "a.edf,p1,02/03/2021 23:59:50,03/03/2021 0:00:10"),
        (ELAPSED, "a.edf,p1,3/2/21 11:59:50 PM,3/3/21 12:00:10 AM"),
        (f"{ELAPSED},date", "a.edf,p1,0:00:50,0:01:10,2021-03-02"),
        (CLOCK, "a.edf,p1,23:59:50,00:00:10"),
        ("file,person,onset,offset", "a.edf,p1,23:59:50,00:00:10"),
        (f",{CLOCK},state,remark", "0,a.edf,p1,23:59:50,00:00:10,sleep,muscle artifact"),
        (CLOCK, "a.edf,p1,23.59.50,00.00.10"),
        (CLOCK, "a.edf,p1,2 March 2021 23:59:50,00:00:10"),
        (DATED, "a.edf,p1,02.03.2021,23:59:50,00:00:10"),
        (DATED, "a.edf,p1,20210302,23:59:50,00:00:10"),
        (DATED, "a.edf,p1,02-Mar-21,23:59:50,00:00:10"),
        ("file,person,start,duration (s)", "a.edf,p1,23:59:50,20"),
    ],
)
def test_clock_times_are_relative_to_recording_start(tmp_path, lines):
    assert read_seizures(write_corpus(tmp_path, *lines)) == ACROSS_MIDNIGHT


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ((ELAPSED, "a.edf,p1,0.000694444,0.001388889"), "fractions of a day"),
        ((ELAPSED, "a.edf,p1,0.25,0.5"), "fractions of a day"),
        (("a.edf,p1,5,20", ELAPSED, "a.edf,p1,50,70"), "row 1: a row of data stands above the header"),
        ((f"{ELAPSED},type", "a.edf,p1,50,70,possible"), "row 2: a.edf: 'possible' may or may not be"),
        ((f"{ELAPSED},type", "a.edf,p1,50,70,PNES"), "'PNES' may or may not be"),
        ((f"{ELAPSED},label", "a.edf,p1,0,50,0", "a.edf,p1,50,70,1"), "'0' may or may not be"),
        ((f"{ELAPSED},type", "a.edf,p1,,,GTCS"), "the type 'GTCS' has no times"),
        ((f"{ELAPSED},type", "a.edf,p1,50,,sz onset"), "onset with no end"),
        ((ELAPSED, "a.edf,p1,23:59:50,23:59:59"), "clock times belong under start and end"),
        ((f"{ELAPSED},start,end", "a.edf,p1,,,23:59:50,00:00:10"), "has a start, but onset_s is empty"),
        ((f"{ELAPSED},start,duration_s", "a.edf,p1,,,23:59:50,20"), "has a start, but onset_s is empty"),
        ((f"{ELAPSED},Verdict", "a.edf,p1,50,70,False alarm"), "though its verdict is 'False alarm'"),
        ((f"{ELAPSED},type,label", "a.edf,p1,50,70,,bckg"), "though its label is 'bckg'"),
        ((f"{ELAPSED},type,Seizure?", "a.edf,p1,50,70,focal,no"), "though its seizure is 'no'"),
        (("file,person,onset,offset", "a.edf,p1,0:00:10,0:00:20"), "could be a clock time or count from"),
        ((f"{ELAPSED},type", "a.edf,p1,0.0007,,sz onset", "a.edf,p1,0.0014,,sz end"), "onset with no end"),
        ((f"{ELAPSED},type", "a.edf,p1,5,9,focal", "a.edf,p1,50,70,apnea"), "'apnea' may or may not be"),
        ((f"{ELAPSED},label", "a.edf,p1,5,9,TP", "a.edf,p1,50,70,FP"), "'FP' may or may not be"),
        ((f"{ELAPSED},label", "a.edf,p1,5,9,1.0", "a.edf,p1,50,70,0.0"), "'0.0' may or may not be"),
        ((f"{ELAPSED},label", "a.edf,p1,5,9,Y", "a.edf,p1,50,70,N"), "'N' may or may not be"),
        ((f"{ELAPSED},type,verdict", "a.edf,p1,50,70,sz,rejected"), "though its verdict is 'rejected'"),
        ((f"{ELAPSED},type,label", "a.edf,p1,50,70,focal,artifact"), "though its label is 'artifact'"),
        ((f"{ELAPSED},Decision", "a.edf,p1,50,70,unsure"), "though its decision is 'unsure'"),
        ((f"{ELAPSED},Seizure (Y/N)", "a.edf,p1,50,70,N"), "though its seizure_y_n is 'N'"),
        ((f"{ELAPSED},is_seizure", "a.edf,p1,50,70,0.0"), "though its is_seizure is '0.0'"),
        ((f"{ELAPSED},exclude", "a.edf,p1,50,70,x"), "though its exclude is 'x'"),
        ((f"{ELAPSED},n_seizures", "a.edf,p1,,,3"), "seizure-free, though its n_seizures is '3'"),
        ((f"{ELAPSED},finding", "a.edf,p1,5,9,Seizure", "a.edf,p1,50,70,spike"), "call that column type"),
        ((f"{ELAPSED},text", "a.edf,p1,5,6,sz onset", "a.edf,p1,50,51,sz end"), "call that column type"),
        ((f"{ELAPSED},duration_s", "a.edf,p1,,,20"), "has a duration_s, but no onset"),
        ((ELAPSED, "a.edf,p1,5,9", ",,50,70"), "row 3: the file is empty"),
        ((ELAPSED, r"D:\EEG\A.edf,p1,5,9"), "did you mean a.edf?"),
        ((CLOCK, "a.edf,p1,50,70"), "'50' is not a clock time"),
        ((CLOCK, "a.edf,p1,02/03/2021 23:59,03/03/2021 00:00"), "has no seconds"),
        ((CLOCK, "a.edf,p1,23:59:50,23:59:30"), "does not end after it starts"),
        ((CLOCK, "a.edf,p1,23:59:50,00:05:00"), "lies outside the recording's 100 s"),
        ((CLOCK, "a.edf,p1,2021-03-02T23:59:50+01:00,00:00:10"), "without a time zone"),
        ((DATED, "a.edf,p1,03/04/2021,23:59:50,00:00:10"), "whose clock runs from 2021-03-02 23:59:00"),
        ((DATED, "a.edf,p1,Tuesday,23:59:50,00:00:10"), "'Tuesday' is not a date"),
    ],
)
def test_doubtful_row_is_problem_that_names_its_cause(tmp_path, lines, cause):
    assert cause in read_problems(write_corpus(tmp_path, *lines))


def test_seizure_that_has_only_clock_times_among_seconds_is_not_lost(tmp_path):
    write_annotated_edf(tmp_path / "b.edf", after_s=3600)
    lines = [f"{ELAPSED},start,end", "a.edf,p1,50,70,23:59:50,00:00:10"]
    assert "row 3: has a start" in read_problems(
        write_corpus(tmp_path, *lines, "b.edf,p1,,,00:59:20,00:59:40")
    )
    recording_times_row = "b.edf,p1,,,00:59:00,01:00:40"
    assert read_seizures(write_corpus(tmp_path, *lines, recording_times_row)) == ACROSS_MIDNIGHT | {
        "b.edf": []
    }


def test_clock_time_needs_its_date_only_where_it_fits_twice(tmp_path):
    write_text_file(tmp_path / "seizures.csv", f"{CLOCK}\na.edf,p1,22:00:05,22:00:09")
    write_blank_edf(tmp_path / "a.edf", date="01.01.85")
    assert read_seizures(tmp_path) == {"a.edf": [(5, 9, "sz")]}
    write_blank_edf(tmp_path / "a.edf", stamps=[*range(50), *range(86_400, 86_450)])
    assert "fits the recording more than once" in read_problems(tmp_path)
    write_text_file(tmp_path / "seizures.csv", f"{CLOCK}\na.edf,p1,2021-03-03 22:00:05,22:00:09")
    assert read_seizures(tmp_path) == {"a.edf": [(86_405, 86_409, "sz")]}
    write_blank_edf(tmp_path / "a.edf", date="01.01.85")
    assert "anonymised" in read_problems(tmp_path)


@pytest.mark.parametrize(
    "lines",
    [
        (CLOCK, "a.edf,p1,00:00:30,00:01:00", "b.edf,p1,,"),
        (ELAPSED, "a.edf,p1,90,100", "b.edf,p1,0,20"),
    ],
)
def test_seizure_that_runs_into_next_file_counts_once(tmp_path, lines):
    write_annotated_edf(write_corpus(tmp_path, *lines) / "b.edf", after_s=100)
    assert read_seizures(tmp_path) == {"a.edf": [(90, 100, "sz")], "b.edf": [(0, 20, "sz")]}
    assert ictaflow.check(tmp_path)["seizures"] == 1


def test_files_of_two_persons_are_not_joined(tmp_path):
    write_annotated_edf(
        write_corpus(tmp_path, ELAPSED, "a.edf,p1,90,100", "b.edf,p2,0,20") / "b.edf", after_s=100
    )
    assert ictaflow.check(tmp_path)["seizures"] == 2


def test_files_that_are_left_out_are_named(tmp_path):
    write_corpus(tmp_path, f"{ELAPSED},type", "a.edf,p1,50,70,", "broken.edf,,,,unlabelled")
    for name in ("broken.edf", "a.rec", "c.trc"):
        write_text_file(tmp_path / name, "not read")
    assert read_seizures(tmp_path) == ACROSS_MIDNIGHT
    assert all(name in " ".join(read_corpus(tmp_path).notes) for name in ("broken.edf", "a.rec", "c.trc"))
    assert "c.trc" in read_problems(write_corpus(tmp_path, ELAPSED, "a.edf,p1,,", "c.trc,p1,5,9"))


def test_file_name_in_another_encoding_is_listed_as_outputs_spell_it(tmp_path):
    write_annotated_edf(write_corpus(tmp_path, ELAPSED, "a.edf,p1,,") / os.fsdecode(b"caf\xe9.edf"))
    assert "is not listed" in read_problems(tmp_path)
    write_corpus(tmp_path, ELAPSED, "a.edf,p1,,", r"caf\udce9.edf,p2,5,9")
    assert list(read_seizures(tmp_path).values()) == [[], [(5, 9, "sz")]]


def write_workbook(root, heading, cells, number_format=None):
    write_annotated_edf(root / "a.edf")
    book = openpyxl.Workbook()
    book.active.append(["Some remarks"])
    sheet = book.create_sheet("Ward 1")
    for row in (["Seizures of March"], [], heading.split(","), ["a.edf", 7, *cells]):
        sheet.append(row)
    for cell in sheet[4][-2:] if number_format else ():
        cell.number_format = number_format
    book.save(root / "seizures.xlsx")
    return root


@pytest.mark.parametrize(
    ("heading", "cells", "number_format"),
    [
        (ELAPSED, [50, 70.0], None),
        (ELAPSED, ["50", "0:01:10"], None),
        (ELAPSED, [time(0, 0, 50), timedelta(seconds=70)], None),
        (ELAPSED, [50 / 86_400, 70 / 86_400], "mm:ss"),
        (ELAPSED, [datetime(2021, 3, 2, 23, 59, 50), datetime(2021, 3, 3, 0, 0, 10)], "m/d/yy h:mm"),
        (CLOCK, [time(23, 59, 50), time(0, 0, 10)], None),
        (DATED, [date(2021, 3, 2), time(23, 59, 50), time(0, 0, 10)], None),
        (DATED, [datetime(2021, 3, 2), time(23, 59, 50), time(0, 0, 10)], None),
        (DATED, [date(2021, 3, 2), 86_390 / 86_400, 86_410 / 86_400], "h:mm:ss"),
    ],
)
def test_workbook_cell_types_give_same_result(tmp_path, heading, cells, number_format):
    assert read_seizures(write_workbook(tmp_path, heading, cells, number_format)) == ACROSS_MIDNIGHT
    assert read_corpus(tmp_path).recordings[0].person == "7"


@pytest.mark.parametrize(
    ("cells", "number_format", "cause"),
    [
        ([time(0, 50), time(1, 10)], "h:mm", "sheet Ward 1, row 4: onset_s '0:50' could be hours or minutes"),
        ([50 / 86_400, 70 / 86_400], None, "fractions of a day"),
        (["=25*2", "=C4+20"], None, "the formula in C4 has no saved result"),
    ],
)
def test_doubtful_cell_is_problem(tmp_path, cells, number_format, cause):
    assert cause in read_problems(write_workbook(tmp_path, ELAPSED, cells, number_format))


def edit_workbook(root, get_target, attribute, value):
    path = write_workbook(root, f"{ELAPSED},type,remark", [50, 70, "sz", "draft"]) / "seizures.xlsx"
    book = openpyxl.load_workbook(path)
    setattr(get_target(book["Ward 1"]), attribute, value)
    book.save(path)
    return root


@pytest.mark.parametrize(
    ("get_target", "attribute", "value", "cause"),
    [
        (lambda sheet: sheet["A4"], "font", Font(strike=True), "A4 is struck through"),
        (lambda sheet: sheet["D4"], "font", Font(strike=True), "D4 is struck through"),
        (
            lambda sheet: sheet["E4"],
            "value",
            CellRichText(TextBlock(InlineFont(strike=True), "sz")),
            "E4 is struck",
        ),
        (lambda sheet: sheet.row_dimensions[4], "hidden", True, "row 4 is hidden"),
        (lambda sheet: sheet.column_dimensions["C"], "hidden", True, "column C is hidden"),
        (lambda sheet: sheet, "sheet_state", "hidden", "sheet Ward 1: the sheet is hidden"),
        (lambda sheet: sheet, "sheet_state", "veryHidden", "sheet Ward 1: the sheet is hidden"),
    ],
)
def test_hidden_or_struck_through_label_is_problem(tmp_path, get_target, attribute, value, cause):
    assert cause in read_problems(edit_workbook(tmp_path, get_target, attribute, value))


@pytest.mark.parametrize(
    ("get_target", "attribute", "value"),
    [
        (lambda sheet: sheet["F4"], "font", Font(strike=True)),
        (lambda sheet: sheet["C5"], "font", Font(strike=True)),
        (lambda sheet: sheet.row_dimensions[1], "hidden", True),
        (lambda sheet: sheet.column_dimensions["F"], "hidden", True),
        (lambda sheet: sheet.parent["Sheet"], "sheet_state", "hidden"),
    ],
)
def test_formatting_of_unread_cells_is_ignored(tmp_path, get_target, attribute, value):
    assert read_seizures(edit_workbook(tmp_path, get_target, attribute, value)) == ACROSS_MIDNIGHT


@pytest.mark.parametrize(
    "lines",
    [
        (CLOCK, "a.edf,p1,00:09:00,00:49:00", "b.edf,p1,,"),
        (f"{ELAPSED},duration_s", "a.edf,p1,,,", "b.edf,p1,0,2400,"),
        (f"{ELAPSED},type", "a.edf,p1,600,,sz onset", "b.edf,p1,1200,,sz end"),
    ],
)
def test_unconfirmed_long_seizure_is_problem(tmp_path, lines):
    write_text_file(tmp_path / "seizures.csv", "\n".join(lines))
    write_annotated_edf(tmp_path / "a.edf", seconds=1800)
    write_annotated_edf(tmp_path / "b.edf", after_s=1800, seconds=2400)
    assert "a seizure of 40 min, over half an hour; correct" in read_problems(tmp_path)


@pytest.mark.parametrize("cells", ["Status epilepticus,", "focal prolonged,", "prolonged,", ",AB"])
def test_confirmed_long_seizure_is_read_with_note(tmp_path, cells):
    write_text_file(tmp_path / "seizures.csv", f"{ELAPSED},type,reviewer\na.edf,p1,0,2400,{cells}")
    write_annotated_edf(tmp_path / "a.edf", seconds=2400)
    assert [seizure[:2] for seizure in read_seizures(tmp_path)["a.edf"]] == [(0, 2400)]
    assert "a seizure of 40 min" in " ".join(read_corpus(tmp_path).notes)


def write_clock_table(root, start, times):
    """Write a 90 min recording that begins at `start`, and one seizure with the clock `times`."""
    write_annotated_edf(
        root / "a.edf", after_s=(datetime.fromisoformat(start) - START).total_seconds(), seconds=5400
    )
    write_text_file(root / "seizures.csv", f"{CLOCK}\na.edf,p1,{times}")
    return root


@pytest.mark.parametrize(
    ("zone_name", "start", "times"),
    [
        ("Europe/Berlin", "2026-03-29 01:50", "2026-03-29 03:10:00,03:11:00"),
        ("Europe/Berlin", "2026-03-29 01:50", "03:40:00,03:41:00"),
        ("Europe/Berlin", "2026-03-29 01:50", "01:59:30,03:00:30"),
        ("Europe/Berlin", "2026-10-25 01:50", "02:10:00,02:11:00"),
        ("UTC", "2026-03-08 01:50", "03:10:00,03:11:00"),
        ("", "2026-11-01 00:50", "01:10:00,01:11:00"),
    ],
)
def test_clock_time_after_daylight_saving_change_is_problem(tmp_path, monkeypatch, zone_name, start, times):
    monkeypatch.setenv("TZ", zone_name)
    assert "daylight saving" in read_problems(write_clock_table(tmp_path, start, times))


@pytest.mark.parametrize(
    ("zone_name", "start", "times", "onset_s"),
    [
        ("Europe/Berlin", "2026-03-29 01:50", "01:55:00,01:56:00", 300),
        ("Europe/Berlin", "2026-03-29 03:00", "04:10:00,04:11:00", 4200),
        ("Asia/Tokyo", "2026-03-29 01:50", "03:10:00,03:11:00", 4800),
        ("", "2026-06-14 01:50", "03:10:00,03:11:00", 4800),
    ],
)
def test_clock_time_without_daylight_saving_change_is_read(
    tmp_path, monkeypatch, zone_name, start, times, onset_s
):
    monkeypatch.setenv("TZ", zone_name)
    assert read_seizures(write_clock_table(tmp_path, start, times)) == {
        "a.edf": [(onset_s, onset_s + 60, "sz")]
    }


def test_broken_workbook_or_second_table_is_problem(tmp_path):
    write_text_file(tmp_path / "seizures.xlsx", ELAPSED)
    assert "not a readable .xlsx file" in read_problems(tmp_path)
    assert "keep one" in read_problems(write_corpus(tmp_path, ELAPSED))
