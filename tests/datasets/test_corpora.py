"""The readers of the public corpora."""

import json
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.labelled import read_problems, read_seizures, write_text_file
from support.recordings import write_blank_edf

import ictaflow
from ictaflow.datasets import chbmit, siena, tusz
from ictaflow.datasets.bids import read_events
from ictaflow.datasets.cohort import read_corpus
from ictaflow.errors import UserError

COUNTS = ("persons", "recordings", "seconds", "seizures", "seizure_seconds")
TUSZ_HEADER = "# version = csv_v1.0.0\n#\nchannel,start_time,stop_time,label,confidence\n"


@pytest.mark.slow
def test_real_cohorts_have_their_published_counts(real_eeg):
    expected = {"chbmit": (16, 227, 12695, 137, 7304), "siena": (7, 37, 2220, 18, 1080)}
    expected |= {"onsets": (11, 44, 6125, 44, 3164), "seizure-free": (5, 5, 898, 0, 0)}
    for name, counts in expected.items():
        audit = ictaflow.check(real_eeg / name)
        assert (tuple(audit[key] for key in COUNTS), audit["problems"]) == (counts, [])
    assert ictaflow.check([real_eeg / name for name in expected])["persons"] == 29


@pytest.mark.slow
def test_all_of_chbmit_is_found(shared, tmp_path):
    subprocess.run([sys.executable, shared / "tools/chbmit_skeleton.py", tmp_path], check=True)
    audit = ictaflow.check(tmp_path)
    counts = [audit[key] for key in (*COUNTS, "cases", "windows", "seizure_windows")]
    assert counts == [23, 686, 3_538_567, 198, 11_611, 24, 1_414_710, 4_684]
    assert audit["corpora"][0]["evidence"] == "full-corpus"
    assert audit["recordings_with"]["behind-the-ear"] == 686 - 28
    actual = read_seizures(tmp_path)
    assert actual["chb02_16+.edf"] == [(2972, 3053, "sz")]
    assert (actual["chb24_21.edf"][0][0], actual["chb24_02.edf"], actual["chb07_18.edf"]) == (2804, [], [])
    assert sum(len(actual[f"chb12_{index}.edf"]) for index in (27, 28, 29)) == 13
    assert actual["chb07_19.edf"] and actual["chb17b_63.edf"]
    shutil.rmtree(tmp_path / "chb05")
    (tmp_path / "chb01/chb01_03.edf").unlink()
    partial = ictaflow.check(tmp_path)
    assert (partial["problems"], partial["seizures"], partial["corpora"][0]["evidence"]) == (
        [],
        192,
        "excerpt",
    )
    assert all(name in " ".join(partial["notes"]) for name in ("chb05", "chb01_03.edf"))


def write_summary(root, text):
    write_blank_edf(root / "chb04/chb04_28.edf")
    write_text_file(
        root / "chb04/chb04-summary.txt", f"File Name: chb04_28.edf\nFile End Time: 24:44:01\n{text}"
    )
    return root


def test_both_spellings_of_chbmit_seizure_are_read(tmp_path):
    text = "Seizure Start Time: 5 seconds\nSeizure End Time: 9 seconds\n"
    text += "Seizure 2 Start Time:  20 seconds\r\nSeizure 2 End Time:   30 seconds"
    actual = read_seizures(write_summary(tmp_path, f"Number of Seizures in File: 2\n{text}"))
    assert actual == {"chb04_28.edf": [(5, 9, "sz"), (20, 30, "sz")]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "Number of Seizures in File: 2\nSeizure Start Time: 5\nSeizure End Time: 9",
            "declares 2 seizures, but 1 is listed",
        ),
        (
            "Number of Seizures in File: 0\nSeizure onset: 5 seconds",
            "line 4: 'Seizure onset: 5 seconds' looks like a seizure",
        ),
        ("Number of Seizures in File: 1\nSeizure Start Time: 5 seconds", "do not pair up"),
        (
            "Number of Seizures in File: 1\nSeizure Start Time: 5\nSeizure End Time: 900",
            "outside the recording",
        ),
        ("", "no 'Number of Seizures in File'"),
    ],
)
def test_doubtful_chbmit_summary_is_problem(tmp_path, text, cause):
    assert cause in read_problems(write_summary(tmp_path, text))


def test_unlisted_chbmit_file_is_not_seizure_free(tmp_path):
    write_blank_edf(write_summary(tmp_path, "Number of Seizures in File: 0") / "chb04/chb04_29.edf")
    assert "chb04_29.edf is not listed" in read_problems(tmp_path)


def test_real_siena_times_are_relative_to_header_start(shared, tmp_path):
    shutil.copytree(shared / "metadata/siena", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for directory in (tmp_path, *tmp_path.glob("PN*")):
        directory.chmod(0o755)
    write_blank_edf(tmp_path / "PN00/PN00-3.edf", 2489, time="18.15.44")
    write_blank_edf(tmp_path / "PN16/PN16-2.edf", 9297, time="00.53.55")
    assert read_seizures(tmp_path) == {
        "PN00-3.edf": [(765, 825, "sz_foc_ia")],
        "PN16-2.edf": [(8574, 8681, "sz_foc_ia")],
    }


@pytest.mark.parametrize(
    ("file", "listed", "header", "times", "expected"),
    [
        ("PN01-1", "PN01", "23.59.00", "Start time: 23:59:50\nEnd time: 00.00.10", (50, 70)),
        ("PN06-1", "PNO6-1", "04.21.22", "Seizure start time: 04.21.32\nSeizure end time:04.21.42", (10, 20)),
        ("PN11-1", "PN11-", "16.13.00", "Seizure start time: 16:13.23\nSeizure end time: 16.13.33", (23, 33)),
        (
            "PN10-2",
            "PN10-2",
            "11.40.00",
            "Seizure start time: 11.40.13\nSeizure end time: 11.41.04 opure 11.40.43",
            (13, 64),
        ),
        (
            "PN10-7",
            "PN10-7",
            "16.49.00",
            "Seizure start time: 1 6.49.25\nSeizure end time: 16.49.35",
            (25, 35),
        ),
        (
            "PN10-6",
            "PN10-6",
            "15.18.00",
            "Seizure start time: 15.18.26 (CLINICAL ONSET)\nSeizure end time: 15.19.00",
            (26, 60),
        ),
        (
            *("PN10-3", "PN10-3", "15.43.00"),
            "Seizure start time: 15.43.53 (CLINICAL ONSET); 15.43.59 (ELECTRIC ONSET)\nSeizure end time: 15.44.09",
            (59, 69),
        ),
    ],
)
def test_siena_errata_give_intended_seizure(tmp_path, file, listed, header, times, expected):
    person = file[:4]
    write_blank_edf(tmp_path / person / f"{file}.edf", time=header)
    text = f"Seizure n 1 (in sleep):\nFile name: {listed}.edf\nRegistration start time: 16.17.45\n{times}"
    write_text_file(tmp_path / person / f"Seizures-list-{person}.txt", text)
    assert read_seizures(tmp_path) == {f"{file}.edf": [(*expected, "sz")]}


def test_two_siena_times_outside_errata_are_problem(tmp_path):
    write_blank_edf(tmp_path / "PN09/PN09-1.edf")
    text = "File name: PN09-1.edf\nStart time: 22.00.10\nEnd time: 22.00.20 or 22.00.30"
    write_text_file(tmp_path / "PN09/Seizures-list-PN09.txt", text)
    assert "line 3" in read_problems(tmp_path)


def write_tusz_file(root, split, person, terms, typed="", age="Age:42"):
    path = write_blank_edf(
        root / split / person / f"s001_2003/01_tcp_ar/{person}_s001_t000.edf", patient=f"{person} M {age}"
    )
    write_text_file(path.with_suffix(".csv_bi"), TUSZ_HEADER + terms)
    write_text_file(path.with_suffix(".csv"), TUSZ_HEADER + typed)
    return path


def test_tusz_gives_splits_types_ages_and_annotated_background(tmp_path):
    typed = "FP1-F7,10,30,cpsz,1.0\nF7-T3,10,30,cpsz,1.0\nT3-T5,25,30,gnsz,1.0\nFP1-F7,0,10,bckg,1.0\n"
    write_tusz_file(tmp_path / "edf", "train", "aaaaaaaa", "TERM,10.0000,30.0000,seiz,1.0000\n", typed)
    write_tusz_file(tmp_path / "deeper/edf", "dev", "aaaaaaab", "TERM,0,100,bckg,1\n", age="Age:999")
    write_tusz_file(tmp_path, "eval", "aaaaaaac", "", age="Age:9")
    actual = [
        (r.person, r.split, r.age_years, r.seizures, r.background) for r in read_corpus(tmp_path).recordings
    ]
    assert sorted(actual) == [
        ("aaaaaaaa", "train", 42, ((10, 30, "cpsz"),), ()),
        ("aaaaaaab", "validation", None, (), ((0, 100),)),
        ("aaaaaaac", "test", 9, (), ()),
    ]
    assert ictaflow.check(tmp_path, config={"selection": {"min_age_years": 18}})["persons"] == 1
    assert ictaflow.check(tmp_path, config={"selection": {"min_duration_s": 101}})["persons"] == 0


def test_doubtful_tusz_labels_are_all_reported_at_once(tmp_path):
    write_tusz_file(tmp_path, "train", "a", "TERM,1,2,siez,1\n")
    write_tusz_file(tmp_path, "train", "b", "", "C3-P3,5,9,fnsz,1\n")
    write_tusz_file(tmp_path, "train", "c", "").with_suffix(".csv_bi").unlink()
    assert all(
        cause in read_problems(tmp_path) for cause in ("'siez'", "at 5 s is not in", "csv_bi is missing")
    )


def test_empty_tusz_seizure_is_left_out_with_note(tmp_path):
    write_tusz_file(
        tmp_path, "train", "a", "TERM,0.0000,0.0000,seiz,1\nTERM,5,9,seiz,1\n", "C3-P3,0,0,fnsz,1\n"
    )
    assert read_seizures(tmp_path) == {"a_s001_t000.edf": [(5, 9, "sz")]}
    assert "at 0 s has no length" in read_corpus(tmp_path).notes[0]


def test_older_tusz_files_give_seizures_types_and_background(tmp_path):
    path = write_blank_edf(tmp_path / "dev/01_tcp_ar/002/00000258/s002_2003_07_21/00000258_s002_t000.edf")
    rows = "version = tse_v1.0.0\n\n0.0000 10.5000 bckg 1.0000\n10.5000 100.0000 {} 1.0000\n"
    write_text_file(path.with_suffix(".tse_bi"), rows.format("seiz"))
    write_text_file(path.with_suffix(".tse"), rows.format("cpsz"))
    (actual,) = read_corpus(tmp_path).recordings
    assert (actual.person, actual.split) == ("00000258", "validation")
    assert (actual.seizures, actual.background) == (((10.5, 100, "cpsz"),), ((0, 10.5),))


def test_chbmit_file_keeps_its_declared_length(tmp_path):
    write_blank_edf(
        write_summary(tmp_path, "Number of Seizures in File: 0") / "chb04/chb04_28.edf", records=60
    )
    assert ictaflow.check(tmp_path)["seconds"] == 60


def copy_with_signals(source, root):
    """Copy BIDS metadata, and give every sidecar an EDF file of its length."""
    for path in source.rglob("*.*"):
        write_text_file(root / path.relative_to(source), path.read_text())
    for sidecar in root.glob("sub-*/**/*_run-*.json"):
        if not sidecar.stem.endswith("_events"):
            seconds = round(json.loads(sidecar.read_text(encoding="utf-8-sig"))["RecordingDuration"])
            with write_blank_edf(sidecar.with_suffix(".edf"), 1, records=seconds).open("r+b") as file:
                file.truncate(512 + 128 * seconds)
    return root


def test_plain_bids_takes_runs_without_events_as_seizure_free(shared, tmp_path):
    actual = read_seizures(copy_with_signals(shared / "metadata/chbmit-bids", tmp_path))
    assert sorted(s[:2] for file_seizures in actual.values() for s in file_seizures) == [
        (130, 212),
        (2972, 3053),
        (3369, 3378),
    ]
    assert "no events file" in " ".join(read_corpus(tmp_path).notes)


@pytest.mark.slow
def test_seizeit2_skips_impedance_rows_and_other_modalities(shared, tmp_path):
    actual = read_seizures(copy_with_signals(shared / "metadata/seizeit2", tmp_path))
    kinds = [kind for file_seizures in actual.values() for _, _, kind in file_seizures]
    assert (len(actual), len(kinds), kinds.count("sz_uo_nm")) == (25, 27, 1)


def write_szcore_run(root, subject, rows, run=0):
    path = write_blank_edf(root / subject / f"ses-01/eeg/{subject}_run-{run}_eeg.edf")
    if rows is not None:
        write_text_file(
            path.with_name(f"{subject}_run-{run}_events.tsv"),
            f"onset\tduration\teventType\trecordingDuration\n{rows}",
        )


def test_szcore_requires_events_file_and_known_types(tmp_path):
    write_szcore_run(tmp_path, "sub-01", "5\t10\tsz_foc_ia\t100\n")
    assert read_seizures(tmp_path) == {"sub-01_run-0_eeg.edf": [(5, 15, "sz_foc_ia")]}
    write_szcore_run(tmp_path, "sub-01", None, 1)
    write_szcore_run(tmp_path, "sub-01", "5\t10\tfit\t100\n", 2)
    write_szcore_run(tmp_path, "sub-01", "", 3)
    assert all(
        cause in read_problems(tmp_path) for cause in ("run-1_events.tsv is missing", "'fit'", "no rows")
    )


def test_szcore_numbers_belong_to_their_corpus(tmp_path):
    for directory, name in (
        ("a", "BIDS CHB-MIT Scalp EEG Database"),
        ("b", "BIDS Siena Scalp EEG Database"),
        ("c", "x"),
    ):
        write_text_file(tmp_path / directory / "dataset_description.json", json.dumps({"Name": name}))
        write_szcore_run(
            tmp_path / directory, "sub-chb21" if directory == "c" else "sub-01", "0\t100\tbckg\t100\n"
        )
    assert ictaflow.check([tmp_path / "a", tmp_path / "b"])["persons"] == 2
    assert ictaflow.check([tmp_path / "a", tmp_path / "c"])["persons"] == 1


PARSERS = {
    "File Name: a.edf\nNumber of Seizures in File: 1\nSeizure Start Time: 5 seconds\nSeizure End Time: 9 seconds": (
        lambda path, problems: [
            s for file_seizures in chbmit.parse_summary(path, problems).values() for s in file_seizures
        ]
    ),
    "Seizure n 1\nFile name: a.edf\nSeizure start time: 10.00.05\nSeizure end time: 10.00.09": (
        lambda path, _: [
            s for file_seizures in siena.parse_listing(path, "PN09", []).values() for s in file_seizures
        ]
    ),
    "channel,start_time,stop_time,label,confidence\nTERM,5.0,9.0,seiz,1.0": lambda path, _: tusz.parse_labels(
        path
    ),
    "onset\tduration\teventType\n5\t4\tsz": lambda path, _: read_events(path).seizures,
}


@pytest.mark.parametrize("clean", PARSERS, ids=["chbmit", "siena", "tusz", "bids"])
@given(st.floats(0, 1), st.integers(0, 2), st.text("a1 .:,\t\n-é\0", max_size=2))
def test_mutated_label_file_never_drops_seizure_silently(tmp_path_factory, clean, fraction, removed, added):
    path, index, actual = tmp_path_factory.getbasetemp() / "mutated.txt", int(fraction * len(clean)), []
    path.write_text(clean[:index] + added + clean[index + removed :])
    try:
        parsed = PARSERS[clean](path, actual)
    except UserError as error:
        actual, parsed = [str(error)], []
    assert all(str(path) in problem for problem in actual)
    assert actual or len(parsed) == 1


def test_checking_no_directory_does_not_audit_simulated_cohort_instead():
    with pytest.raises(ictaflow.UserError, match="data is empty"):
        ictaflow.check([])
