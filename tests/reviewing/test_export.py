"""The export passes `check`, declares no unreviewed file seizure-free, and replaces labels only on request."""

import edfio
import numpy as np
import openpyxl
import pandas as pd
import pytest
from support.labelled import write_annotated_edf, write_text_file
from support.recordings import make_noise

import ictaflow
from ictaflow.reviewing.page import SEIZURE_TYPES

pytest_plugins = ["support.review_fixtures"]

ANONYMOUS = "X X X X"


def test_edges_in_gaps_and_unreadable_files_pass_check(study, tab):
    stamps = [*range(50), *(round(100.004 + second, 3) for second in range(50))]
    study.add_recording(
        "gap.edf", [(40, 60, 0.9), (100.004, 110, 0.8), (70, 80, 0.7), (140, 150.6, 0.6)], 100, stamps=stamps
    )
    study.add_recording("brief.edf", [(0.3, 0.3, 0.5)], 20, seed=1, date="09.03.21")
    (study.directory / "broken.edf").write_text("not an EDF")
    with pytest.raises(ictaflow.UserError, match=r"(?s)broken\.edf.*shows the other recordings"):
        study.build_page()
    tab.open((study.output_directory / "review.html").as_uri()).press("a a a a a")
    assert "1 file left out" in tab.export_table(study.directory)
    assert study.read_seizures() == {
        "brief.edf": [(0, 0.8)],
        "gap.edf": [(40, 50), (100.01, 110), (140, 150)],
    }


def test_unanalysed_or_undecided_files_are_not_exported_as_seizure_free(study, tab):
    study.add_recording("done.edf", [(20, 30, 0.9)])
    study.add_recording("open.edf", [(20, 30, 0.5)], seed=1, date="05.03.21")
    study.add_recording("unanalysed.edf", None, seed=2, date="09.03.21")
    tab.open(study.build_page()).press("a PageDown")
    assert "unanalysed.edf: Not analysed" in tab.get_text("#warnings")
    dialog_text = tab.export_table(study.directory)
    assert "1 event still undecided" in dialog_text and "left out: not analysed" in dialog_text
    assert "that nobody has read will count as background" in dialog_text
    assert study.read_seizures() == {"done.edf": [(20, 30)]}
    tab.export_table(study.directory, "text=I have read it all")
    assert study.read_seizures() == {"done.edf": [(20, 30)], "unanalysed.edf": []}


def test_unanalysed_bids_recording_is_not_exported_as_seizure_free(study, tab):
    study.add_recording("sub-01/eeg/sub-01_eeg.edf", None)
    study.write_detections("sub-01/eeg/sub-01.edf", [])
    study.add_recording("sub-02/eeg/sub-02_eeg.edf", None, seed=1)
    tab.open(study.build_page())
    assert "Not analysed: 1 other recording" in tab.get_text("#warnings")
    tab.export_table(study.directory)
    assert study.read_seizures() == {"sub-01/eeg/sub-01_eeg.edf": []}


def test_viewed_pages_count_as_read(study, tab):
    study.add_recording("a.edf", duration_s=30)
    with study.start_server() as server:
        tab.open(server.url).press("x")
        tab.page.wait_for_selector("#export-warnings:has-text('20 s that nobody has read')")


@pytest.fixture
def labelled_study(study):
    study.add_recording("a.edf", [(25, 35, 0.9), (100, 110, 0.8), (150, 160, 0.7)])
    study.write_labels("a.edf,p1,20,60.125", "a.edf,p1,95,120")
    return study


def test_export_keeps_existing_labels_and_backs_up_table(labelled_study, tab):
    earlier = (labelled_study.directory / "seizures.csv").read_bytes()
    with labelled_study.start_server() as server:
        tab.open(server.url).press("a r a v v")
        assert tab.list_events() == ["22:00:20 40 s labelled", "22:01:35 25 s labelled"]
        dialog_text = tab.export_table(labelled_study.directory)
    assert (
        "You rejected events within 1 existing label" in dialog_text
        and "It passes ictaflow check" in dialog_text
    )
    assert "Existing labels are exported unchanged in place of 1 accepted event." in dialog_text
    assert labelled_study.read_seizures() == {"a.edf": [(20, 60.125), (95, 120), (150, 160)]}
    assert [path.read_bytes() for path in labelled_study.directory.glob("seizures-until-*.csv")] == [earlier]


def test_labels_are_replaced_only_on_request(labelled_study, tab):
    tab.open(labelled_study.build_page()).press("a r r v v ArrowDown r")
    assert "25 s that the existing labels call seizure will become background" in tab.export_table(
        labelled_study.directory
    )
    assert labelled_study.read_seizures() == {"a.edf": [(20, 60.125)]}
    tab.export_table(labelled_study.directory, "#replace-labels")
    assert labelled_study.read_seizures() == {"a.edf": [(25, 35)]}


def test_reimported_export_does_not_override_decision(labelled_study):
    selection = ("select", "detection", 150)
    labelled_study.run_session(selection, ("setVerdict", "accepted"), ("decideAll", "rejected"))
    assert (150, 160) in labelled_study.read_seizures()["a.edf"]
    labelled_study.run_session(selection, ("setVerdict", "rejected"))
    assert labelled_study.read_seizures() == {"a.edf": [(20, 60.125), (95, 120)]}


def test_table_that_changed_during_review_is_not_replaced(labelled_study, tab):
    with labelled_study.start_server() as server:
        labelled_study.write_labels("a.edf,p1,1,199")
        assert "Not exported: the table" in tab.open(server.url).export_table(labelled_study.directory)
    assert labelled_study.read_seizures() == {"a.edf": [(1, 199)]}


def test_unreadable_labels_block_export_until_confirmed(labelled_study, tab):
    labelled_study.write_labels("a.edf,p1,1:10,2:20")
    tab.open(labelled_study.build_page()).press("a a a x")
    assert "could be hours or minutes" in tab.get_text("#export-warnings")
    assert tab.page.is_disabled("#download-table")
    tab.page.check("#without-unread-labels")
    assert tab.page.is_enabled("#download-table")


def test_single_file_review_keeps_other_labels_from_workbook(study, tab):
    for seed, name in enumerate(("a.edf", "b.edf", "c.edf")):
        study.add_recording(name, [(20, 30, 0.9)], seed=seed)
    workbook = openpyxl.Workbook()
    workbook.active.append(["file", "person", "onset_s", "offset_s"])
    workbook.active.append(["b.edf", "p2", 50, 60])
    workbook.save(study.directory / "seizures.xlsx")
    with ictaflow.serve_review(
        study.directory / "a.edf",
        study.detections_directory / "a_events.tsv",
        out=study.output_directory,
        port=0,
    ) as server:
        tab.open(server.url).press("a")
        tab.export_table(study.directory)
    assert study.read_seizures() == {"a.edf": [(20, 30)], "b.edf": [(50, 60)]}
    assert len(list(study.directory.glob("seizures-until-*.xlsx"))) == 1


def test_annotated_seizure_can_be_rejected(study, tab):
    signal = edfio.EdfSignal(make_noise(200), 256, label="C3-P3", physical_dimension="uV")
    marks = [edfio.EdfAnnotation(20, 10, "seizure"), edfio.EdfAnnotation(90, 10, "seizure")]
    (study.directory / "p1").mkdir(parents=True)
    edfio.Edf([signal], annotations=marks).write(study.directory / "p1/a.edf")
    study.write_detections("p1/a.edf", [])
    tab.open(study.build_page()).press("Shift+V r")
    tab.export_table(study.directory)
    assert study.read_seizures() == {"p1/a.edf": [(90, 100)]}


def test_every_seizure_type_passes_check(study):
    study.add_recording("a.edf")
    rows = [f"a.edf,p1,{10 * index},{10 * index + 5},{code}" for index, code in enumerate(SEIZURE_TYPES)]
    (study.directory / "seizures.csv").write_text("\n".join(["file,person,onset_s,offset_s,type", *rows]))
    assert [seizure.kind for seizure in study.read_corpus().recordings[0].seizures] == list(SEIZURE_TYPES)


def test_patients_in_one_directory_are_different_persons(study, tab):
    patients = {"a1": "1 F X Ann_A", "a2": "1 F X Ann_A", "b": "2 M X Bo_B", "c": ANONYMOUS, "d": ANONYMOUS}
    for day, (name, patient) in enumerate(patients.items(), 1):
        study.add_recording(f"{name}.edf", duration_s=10, seed=day, patient=patient, date=f"0{day}.03.21")
    study.add_recording("e.edf", duration_s=10, seed=9, patient=ANONYMOUS, date="05.03.21", time="22.00.10")
    dialog_text = tab.open(study.build_page()).export_table(study.directory)
    assert "6 recordings of 4 persons" in dialog_text and "The person of 6 files is a guess" in dialog_text
    assert [recording.case for recording in study.read_corpus().recordings] == [
        "a1",
        "a1",
        "b",
        "c",
        "d",
        "d",
    ]
    tab.press("x")
    tab.fill_field("#common-person", "p1")
    assert "6 recordings of 1 person" in tab.get_text("#export-summary")


def test_file_name_that_is_not_utf8_is_exported(study, tab):
    study.add_recording("caf\udce9.edf", [(20, 30, 0.9)], signals={"C3-P3": np.tile(make_noise(20), 10)})
    with study.start_server() as server:
        tab.open(server.url).press("a")
        tab.wait_until_saved()
        tab.export_table(study.directory)
    assert study.read_seizures() == {"caf\udce9.edf": [(20, 30)]}


def test_configured_vocabulary_applies_to_existing_labels(study, tab):
    write_annotated_edf(study.directory / "a.edf", [(10, 20, "Zwischenfall"), (50, 10, "PNES")])
    study.write_detections("a.edf", [], 100)
    config = {"labels": {"seizure": ["Zwischenfall"], "not_seizure": ["PNES"]}}
    with ictaflow.serve_review(
        study.directory, study.detections_directory, out=study.output_directory, port=0, config=config
    ) as server:
        assert "It passes ictaflow check" in tab.open(server.url).export_table(study.directory)
    assert study.read_seizures() == {"a.edf": [(10, 30)]}


def test_single_file_export_keeps_other_files_types_and_reviewers(study, tab):
    study.add_recording("a.edf", [(20, 30, 0.9)])
    write_annotated_edf(study.directory / "overruled.edf", [(10, 20, "sz")], after_s=86_400)
    write_annotated_edf(study.directory / "typed.edf", after_s=2 * 86_400)
    rows = ["a.edf,p1,,", "overruled.edf,p2,,,,AB", "typed.edf,p3,5,9,left temporal", "typed.edf,p3,50,60"]
    write_text_file(
        study.directory / "seizures.csv", "\n".join(["file,person,onset_s,offset_s,type,reviewer", *rows])
    )
    with ictaflow.serve_review(
        study.directory / "a.edf", study.detections_directory, out=study.output_directory, port=0
    ) as server:
        tab.open(server.url).press("a")
        tab.export_table(study.directory)
    assert study.read_seizures() == {
        "a.edf": [(20, 30)],
        "overruled.edf": [],
        "typed.edf": [(5, 9), (50, 60)],
    }


@pytest.mark.parametrize("rows", [[], ["new.edf,,,,unlabelled"]])
def test_annotations_of_unlisted_recording_are_exported(study, rows):
    study.add_recording("a.edf")
    write_annotated_edf(study.directory / "new.edf", [(10, 20, "sz")], after_s=86_400)
    study.write_detections("new.edf", [], 100)
    write_text_file(
        study.directory / "seizures.csv",
        "\n".join(["file,person,onset_s,offset_s,type", "a.edf,p1,,", *rows]),
    )
    study.run_session()
    assert study.read_seizures() == {"a.edf": [], "new.edf": [(10, 30)]}


def test_label_can_be_shortened_again_after_it_was_exported(study):
    study.add_recording("a.edf")
    study.write_labels("a.edf,p1,10,50")
    for offset_s in (49, 48):
        study.run_session(("select", "label", 10), ("shiftEdge", "offset", -1))
        assert study.read_seizures() == {"a.edf": [(10, offset_s)]}


def test_export_keeps_tables_comments_on_every_file(study, tab):
    study.add_recording("a.edf", [(20, 30, 0.9)])
    for day, name in enumerate(("b.edf", "c.edf"), 1):
        write_annotated_edf(study.directory / name, after_s=day * 86_400)
    rows = [
        "a.edf,p1,60,70,on video",
        'b.edf,p2,5,9,"left arm, then leg"',
        "b.edf,p2,50,60,",
        "c.edf,p3,,,asleep",
    ]
    write_text_file(
        study.directory / "seizures.csv", "\n".join(["file,person,onset_s,offset_s,comment", *rows])
    )
    with ictaflow.serve_review(
        study.directory / "a.edf", study.detections_directory, out=study.output_directory, port=0
    ) as server:
        tab.open(server.url).press("a")
        tab.export_table(study.directory)
    table = pd.read_csv(study.directory / "seizures.csv", keep_default_na=False)
    assert list(table["comment"]) == ["", "on video", "left arm, then leg", "", "asleep"]
