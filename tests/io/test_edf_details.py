"""An EDF's hash, start time, patient field, annotations and ECG."""

from datetime import datetime, time

import edfio
import numpy as np
import pytest
from support.recordings import make_noise, make_sine, write_edf

from ictaflow.io.reader import read_annotations, read_header
from ictaflow.preprocessing.blocks import read_ecg
from ictaflow.preprocessing.fingerprint import hash_recording

EEG = {"C3-P3": make_noise(seed=1), "C4-P4": make_noise(seed=2)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.edf"


def test_hash_ignores_path_anonymisation_and_annotations(path, tmp_path):
    moved = write_edf(
        tmp_path / "x/b.rec",
        EEG,
        patient="X X X X",
        recording="Startdate X",
        date="01.01.85",
        stamps=range(10),
    )
    assert hash_recording(read_header(moved)) == hash_recording(read_header(write_edf(path, EEG)))


@pytest.mark.parametrize("records", [3, 6, 8, 10])
def test_grown_file_reproduces_earlier_hash(path, records):
    stamps = [*range(6), *range(20, 24)]
    prefix = {label: values[: 256 * records] for label, values in EEG.items()}
    earlier = read_header(write_edf(path, prefix, stamps=stamps[:records]))
    expected = hash_recording(earlier)
    assert hash_recording(read_header(write_edf(path, EEG, stamps=stamps)), earlier.duration_s) == expected


def test_hash_depends_on_every_sample_and_gap(path):
    hashes = set()
    for position in (0, 123_457, 460_800, -1):
        samples = np.zeros(3600 * 256)
        samples[position] = 0.1
        hashes.add(hash_recording(read_header(write_edf(path, {"C3-P3": samples}))))
    for stamps in (range(10), [*range(9), 20]):
        hashes.add(hash_recording(read_header(write_edf(path, EEG, stamps=stamps))))
    assert len(hashes) == 6


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"recording": "Startdate 02-MAR-1975 X X X", "date": "02.03.75"}, datetime(1975, 3, 2, 22)),
        ({"recording": "Startdate 02-MAR-2090 X X X", "date": "02.03.yy"}, datetime(2090, 3, 2, 22)),
        ({"recording": "Startdate X X X X", "date": "01.01.85"}, None),
        ({"date": "00.00.00"}, None),
    ],
)
def test_start_has_full_year_or_only_time_of_day(path, fields, start):
    header = read_header(write_edf(path, EEG, **fields))
    assert header.start == start
    assert header.time_of_day == time(22)


def test_patient_key_distinguishes_patients_and_is_empty_if_anonymous(path):
    def read_patient_key(patient):
        return read_header(write_edf(path, EEG, patient=patient)).patient_key

    assert (
        read_patient_key("7 F X Ada_Quixote")
        == read_patient_key("7 f X ADA QUIXOTE")
        != read_patient_key("8 F X Ada_Quixote")
    )
    assert {
        read_patient_key(placeholder) for placeholder in ("", "X X X X", "X F X No_Name", "Anonymous")
    } == {""}
    assert "Quixote" not in repr(read_header(write_edf(path, EEG)))


@pytest.mark.parametrize("bdf", [False, True])
def test_annotations_are_relative_to_first_sample_and_mask_name(path, bdf):
    file, signal = (edfio.Bdf, edfio.BdfSignal) if bdf else (edfio.Edf, edfio.EdfSignal)
    annotations = [(1.5, 4, "Seizure 1"), (1.5, None, "+5"), (9, None, "Frau MÜLLER räuspert sich")]
    annotations += [(9.5, None, "Muller2 and AnnMuller ate mullet")]
    file(
        [signal(make_noise(), 256, label="C3-P3")],
        patient=edfio.Patient(code="Seizure_study_1", name="Muller"),
        starttime=time(9, 0, 0, 250_000),
        annotations=[edfio.EdfAnnotation(*annotation) for annotation in annotations],
    ).write(path)
    expected = [(1.5, 0, "+5"), (1.5, 4, "Seizure 1"), (9, 0, "Frau X räuspert sich")]
    expected += [(9.5, 0, "X and X ate mullet")]
    assert sorted(read_annotations(read_header(path))) == expected


def test_timestamps_are_not_annotations(path):
    assert read_annotations(read_header(write_edf(path, EEG, stamps=range(10)))) == []
    assert read_annotations(read_header(write_edf(path, EEG))) == []


def test_ecg_is_resampled_and_keeps_gaps(path):
    assert read_ecg(read_header(write_edf(path, EEG)), 0, 10) is None
    signals = {"C3-P3": make_noise(80), "EEG EKG1-REF": make_sine(2, 80, 200)}
    header = read_header(write_edf(path, signals, [256, 200], stamps=[*range(70), *range(75, 85)]))
    ecg = read_ecg(header, 55, 90).reshape(35, 256)
    assert np.flatnonzero(np.isnan(ecg).any(axis=1)).tolist() == [*range(15, 20), *range(30, 35)]
    np.testing.assert_allclose(ecg[[0, 4, 5, 13, 22]], [make_sine(2, 1)] * 5, atol=0.3)


@pytest.mark.parametrize(("short_date", "day"), [("03.02.21", "2021-03-02"), ("01.01.85", "1985-01-01")])
def test_long_date_takes_precedence_unless_short_date_is_anonymised(tmp_path, short_date, day):
    path = write_edf(
        tmp_path / "a.edf", {"C3": make_noise(1)}, date=short_date, recording="Startdate 02-MAR-2021 X"
    )
    assert str(read_header(path).start) == f"{day} 22:00:00"


def test_blank_record_count_is_unknown(tmp_path):
    assert read_header(write_edf(tmp_path / "a.edf", {"C3": make_noise(3)}, records="")).duration_s == 3
