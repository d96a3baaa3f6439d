"""From a file's labels to electrodes: spellings, sockets, odd signals and the user's map."""

import numpy as np
import pytest
from support.recordings import ELECTRODES, make_noise, read_segment, write_edf

from ictaflow.channels.montage import ANY_MONTAGE, DOUBLE_BANANA, choose_bipolar_montage, parse_label
from ictaflow.errors import UserError
from ictaflow.io.reader import read_header

REFERENTIAL = tuple(sorted(f"{name.upper()}-REF" for name in ELECTRODES))
SOCKETS = [f"{bank}{number}" for bank in "ABC" for number in range(1, 33)]


def write_and_read_header(directory, labels, **options):
    return read_header(
        write_edf(directory / "a.edf", [(label, make_noise(1)) for label in labels], **options)
    )


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("T7-REF", ["POL T3-Ref", "POL T3", "T7/T3", "T3/T7", "T7 (T3)", "EEG T3/T7-Ref", "EEG_T3", "T3Ref"]),
        ("FP1-REF", ["1-Fp1", "12 Fp1", "3:Fp1", "Ch1 Fp1", "EEG1 Fp1", "Fp1 (1)", "Fp1 EEG", "EEGFp1"]),
        ("A2-C3", ["C3A2", "EEG C3A2", "C3:A2", "C3_A2", "c3/a2", "4-C3-A2"]),
        ("T7-P7", ["T3T5", "T7/T3-P7/T5", "POL T3-T5", "EEG T3-EEG T5"]),
        ("T7-P7", ["T3-T5 uV", "T3-T5 [µV]", "Bip T3-T5", "T3-T5 raw", "T 3-T 5"]),
        ("FPZ-REF", ["Fpz (uV)", "Fp z"]),
        ("O1-A1A2", ["O1-A1A2", "O1-(A1+A2)", "O1A1A2"]),
    ],
)
def test_spellings_name_same_electrodes(name, labels):
    assert {label: parse_label(label)[0] for label in labels} == dict.fromkeys(labels, name)


@pytest.mark.parametrize("pattern", ["{0:02}-{1}", "{1}-{0:02}", "{0}{1}"])
def test_label_numbers_are_not_electrodes(tmp_path, pattern):
    labels = [pattern.format(number, name) for number, name in enumerate(ELECTRODES, 1)]
    assert write_and_read_header(tmp_path, labels).channel_names == REFERENTIAL


@pytest.mark.parametrize(
    "label",
    ["O2 Saturation", "O2 Sat", "O2sat", "SpO2", "O2 flow", "POL $A1", "E1-M2 EOG", "C3-C4 aEEG", "MKR+"],
)
def test_non_eeg_label_resembling_electrode_is_ignored(tmp_path, label):
    header = write_and_read_header(tmp_path, [label, "C3", "C4"])
    assert header.channel_names == ("C3-REF", "C4-REF")
    assert header.unused_labels == ()


def test_unused_possible_eeg_is_listed(tmp_path):
    header = write_and_read_header(
        tmp_path, [*ELECTRODES, "EEG LT1", "Temporal 7", "FC5", "ECG", "-", "Photic"]
    )
    assert header.unused_labels == ("EEG LT1", "Temporal 7")
    assert header.find_unused_labels(DOUBLE_BANANA) == ("EEG LT1", "Temporal 7", "FC5")


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"rate_hz": [256, 256, 1]}, "'A1' is sampled at 1 Hz"),
        ({"fields": {"high": [3000, 3000, "?"]}}, "'A1' has no range"),
    ],
)
def test_invalid_signal_is_excluded_with_note(tmp_path, options, note):
    header = write_and_read_header(tmp_path, ["C3", "C4", "A1"], **options)
    assert header.channel_names == ("C3-REF", "C4-REF")
    assert header.unused_labels == ("A1",)
    assert note in header.notes[0]


@pytest.mark.parametrize(
    "labels",
    [
        SOCKETS[:32],
        [*SOCKETS, "EXG1", "Status"],
        [f"EEG 1-{label}" for label in SOCKETS[:68]],
        ["A1", "A19", "B7", "C3", "C4", "C21", "D12", "D19"],
        [f"{bank}{number}-{bank}{number + 1}" for bank in "ABP" for number in range(1, 8)],
        [*(f"E{number}" for number in range(1, 65)), "Cz"],
        [f"E{number}-Cz" for number in range(1, 65)],
        ["A19", "B7", "C3", "C21", "C23", "Cz"],
    ],
)
def test_amplifier_socket_labels_are_rejected(tmp_path, labels):
    with pytest.raises(UserError, match=r"a\.edf: .* sockets.*channel_names\.csv"):
        write_and_read_header(tmp_path, labels)


def test_named_electrodes_are_read_beside_sockets_and_spare_inputs(tmp_path):
    assert write_and_read_header(tmp_path, [*ELECTRODES, *SOCKETS[:8]]).channel_names == REFERENTIAL
    sleep = write_and_read_header(
        tmp_path, ["C3", "C4", "A1", "E1", "E2", "X1", "X2", "X3", "X4", "S1", "S2"]
    )
    assert sleep.channel_names == ("A1-REF", "C3-REF", "C4-REF")


@pytest.mark.parametrize(
    "others", [[f"C{number}" for number in range(33, 65)], ["O9", "O10"], ["F11", "F12", "T11", "T12"]]
)
def test_high_numbered_labels_do_not_exclude_electrodes(tmp_path, others):
    assert set(write_and_read_header(tmp_path, [*ELECTRODES, *others]).channel_names) >= set(REFERENTIAL)


def test_partly_named_bank_remains_sockets(tmp_path):
    assert write_and_read_header(tmp_path, ["Fz", "Cz", "C3", "C4", "C8", "C9"]).channel_names == (
        "CZ-REF",
        "FZ-REF",
    )


@pytest.mark.parametrize("pattern", ["E{0} ({1})", "{1} (E{0})", "A{0}-{1}", "{1}_A{0}"])
def test_socket_in_label_is_not_reference(tmp_path, pattern):
    labels = [pattern.format(number, name) for number, name in enumerate(ELECTRODES, 1)]
    assert write_and_read_header(tmp_path, labels).channel_names == REFERENTIAL


def test_anterior_temporal_electrodes_pair_with_temporal():
    assert choose_bipolar_montage(("T1-REF", "T2-REF", "T7-REF", "T8-REF")) == ("T1-T7", "T2-T8")


@pytest.mark.parametrize(
    ("absent", "added"),
    [
        (["F7", "F8", "P7", "P8"], ("T7-C3", "T8-C4")),
        (["F3", "P3"], ("C3-CZ",)),
        (["FZ", "PZ"], ()),
        (["O1", "O2"], ()),
    ],
)
def test_side_electrode_without_its_neighbours_is_paired_with_nearest(absent, added):
    montage = choose_bipolar_montage(tuple(name for name in REFERENTIAL if name[:-4] not in absent))
    assert montage == (*(pair for pair in DOUBLE_BANANA if not set(pair.split("-")) & set(absent)), *added)


@pytest.mark.parametrize(
    "table",
    [
        "A1,Fz\nA2,Cz\nB7,C3-P3\nC3,\nC32,ECG\n",
        "\ufeffOur cap;\r\nLabel;10-10 name\r\n\r\n a1 ; fz ;\r\nA2;CZ\r\nB7;C3-P3\r\nC3;\r\nC32;EKG\r\nZ9;Pz",
        'socket\tsite\n"A1"\tFz\nA2\tCz\nB7\tC3-P3\nC32\tECG\n',
    ],
)
def test_nearest_name_map_is_applied(tmp_path, table):
    (tmp_path / "channel_names.csv").write_text("A1,O1\nA2,O2\n")
    eeg = {label: make_noise(2, seed) for seed, label in enumerate(SOCKETS)}
    path = write_edf(tmp_path / "study/person/a.edf", eeg)
    names = tmp_path / "study/channel_names.csv"
    names.write_text(table)
    header = read_header(path)
    assert header.channel_names == ("C3-P3", "CZ-REF", "FZ-REF")
    assert header.ecg.label == "C32"
    assert header.files == (path, names)
    assert str(names) in header.notes[0]
    np.testing.assert_allclose(read_segment(path, ["FZ-CZ"])[0][0], eeg["A1"] - eeg["A2"], atol=1e-3)


def test_name_map_exclusion_changes_decoding_hash(tmp_path):
    before = write_and_read_header(tmp_path, ["C3", "C4", "Cz"])
    (tmp_path / "channel_names.csv").write_text("Cz,\n")
    after = read_header(before.path)
    assert after.channel_names == ("C3-REF", "C4-REF")
    assert after.decoding_hash != before.decoding_hash


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("A1,Fpl\nA2,Cz", "row 1: 'Fpl' is not a 10-10 name"),
        ("A1,Fz\nA2,Cz left", "row 2: 'Cz left' is not a 10-10 name"),
        ("A1,Fz\nA2,?", "row 2: '.' is not a 10-10 name"),
        ("A1,Fz\nA2", "row 2 needs two cells"),
        ("A1,Fz\nA2,Cz,Pz", "row 2 needs two cells"),
        ("A1,Fz\na1,Cz", "row 2: 'a1' has already been named 'Fz'"),
        ("A1,Fz\nA2,FZ", "'A1' and 'A2' would both be FZ-REF"),
        ("Fz,A19\nCz,A20", "row 1: .* the recording's label comes first"),
    ],
)
def test_invalid_name_map_error_names_row(tmp_path, table, cause):
    (tmp_path / "channel_names.csv").write_text(table)
    with pytest.raises(UserError, match=rf"channel_names\.csv: {cause}"):
        write_and_read_header(tmp_path, SOCKETS)


def test_too_few_channels_error_mentions_name_map():
    with pytest.raises(UserError, match=r"channel_names\.csv"):
        ANY_MONTAGE.check_channels([], ["left", "right"])


@pytest.mark.parametrize("table", ["sub-1/eeg/sub-1_task-a_channels.tsv", "task-a_channels.tsv"])
def test_channels_that_bids_marks_as_bad_are_left_out(tmp_path, table):
    path = write_edf(
        tmp_path / "sub-1/eeg/sub-1_task-a_eeg.edf", dict.fromkeys(["C3", "C4", "Cz"], make_noise(1))
    )
    (tmp_path / table).write_text("name\ttype\tstatus\nC3\tEEG\tgood\nCz\tEEG\tbad\n")
    path.with_name("sub-1_task-b_channels.tsv").write_text("name\tstatus\nC3\tbad\n")
    header = read_header(path)
    assert header.channel_names == ("C3-REF", "C4-REF")
    assert header.notes == ("'Cz' is marked as bad, so it is left out",)
    assert tmp_path / table in header.files
