"""The formats that are read through MNE, and finding recordings among other files."""

import pickle
import subprocess
import sys
import tracemalloc
from datetime import timedelta, timezone
from pathlib import Path

import mne
import numpy as np
import pytest
from eeglabio.epochs import export_set
from support.other_formats import (
    START,
    make_raw,
    write_brainvision,
    write_eeglab,
    write_eeglab_pair,
    write_fif,
    write_nicolet,
    write_nihon_kohden,
    write_nihon_kohden_comments,
    write_nihon_kohden_log,
    write_persyst,
)
from support.recordings import (
    make_noise,
    open_array_signal,
    open_file_signal,
    open_raw_signal,
    read_segment,
    simulate_scalp_eeg,
    write_edf,
)

import ictaflow
from ictaflow.channels.montage import DOUBLE_BANANA
from ictaflow.errors import UserError
from ictaflow.io.arrays import make_raw_header
from ictaflow.io.reader import find_recordings, read_annotations, read_header
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.fingerprint import hash_recording
from ictaflow.preprocessing.stay_signal import StaySignal

ANNOTATION_WRITERS = [write_brainvision, write_eeglab, write_eeglab_pair, write_fif, write_persyst]
WRITERS = [*ANNOTATION_WRITERS, write_nicolet]
MIDLINE = {"FZ": make_noise(10, 1), "CZ": make_noise(10, 2), "PZ": make_noise(10, 3)}


def replace_in_file(path, old, new):
    content = path.read_bytes()
    assert old.encode() in content
    path.write_bytes(content.replace(old.encode(), new.encode()))


def iter_signals_in_every_format(directory, eeg, rate_hz):
    yield open_array_signal(np.array(list(eeg.values())), list(eeg), rate_hz)
    yield open_raw_signal(make_raw(eeg, rate_hz))[1]
    for write in WRITERS:
        (directory / write.__name__).mkdir()
        yield open_file_signal(write(directory / write.__name__, eeg, rate_hz))


@pytest.mark.parametrize("rate_hz", [256, 500])
@pytest.mark.slow
def test_every_format_gives_same_scores_as_edf(tmp_path, rate_hz):
    eeg = simulate_scalp_eeg(80, [(30, 65)], rate_hz=rate_hz)
    eeg["C3"][5 * rate_hz : 15 * rate_hz] = 0
    model = ictaflow.load_model(Path(__file__).parents[1] / "data/format-3/channelwise")
    edf = open_file_signal(write_edf(tmp_path / "a.edf", eeg, rate_hz))
    expected = model.score_stay(StaySignal.from_signal(edf))["raw_score"]
    assert np.ptp(expected) > 0.1
    for signal in iter_signals_in_every_format(tmp_path, eeg, rate_hz):
        np.testing.assert_array_equal(signal.read_block(0, 0).faulty, edf.read_block(0, 0).faulty)
        np.testing.assert_allclose(
            model.score_stay(StaySignal.from_signal(signal))["raw_score"], expected, atol=1e-4
        )


def test_nihon_kohden_sample_matches_its_edf_export(shared):
    original = shared / "other-formats/MB0400FU.EEG"
    edf_export = shared / "edf-samples/MB0400FU.EDF"
    np.testing.assert_allclose(
        read_segment(original, DOUBLE_BANANA)[0], read_segment(edf_export, DOUBLE_BANANA)[0], atol=0.15
    )
    for header in map(read_header, (original, edf_export)):
        assert str(header.start) == "2019-04-03 16:00:16"
        assert read_annotations(header)[1:] == [(pytest.approx(1.14), 0, "A1+A2 OFF")]
    assert hash_recording(read_header(original)) == "27e4749c3781f5b8fd90"  # stored in models and reviews
    discovered = find_recordings(original.parent)
    assert ([path.stem for path in discovered.recordings], discovered.unreadable) == (
        ["MB0400FU", "DA001001", "DA00100E"],
        {},
    )


def test_lower_case_nihon_kohden_sidecars_are_read(shared, tmp_path):
    original = read_header(shared / "other-formats/MB0400FU.EEG")
    for file in original.files:
        (tmp_path / file.name.lower()).symlink_to(file.absolute())
    header = read_header(tmp_path / "mb0400fu.eeg")
    assert (header.labels, header.notes) == (original.labels, original.notes)
    assert read_annotations(header) == read_annotations(original)


@pytest.mark.parametrize("write", WRITERS)
def test_recording_is_found_once_and_read_without_console_output(tmp_path, write, capfd):
    path = write(tmp_path, MIDLINE)
    capfd.readouterr()
    assert find_recordings(tmp_path) == ([path], {})
    header = pickle.loads(pickle.dumps(read_header(path)))
    assert set(header.files) == set(tmp_path.iterdir())
    assert header.start == (None if path.suffix == ".set" else START)
    assert open_signal(header)[0].read(["FZ-CZ"], 0, 0, 20)[1].all()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("write", ANNOTATION_WRITERS)
def test_annotations_are_read_from_each_format(tmp_path, write):
    marks = [(2, 3, "seizure"), (7, 1, "eyes open")]
    assert read_annotations(read_header(write(tmp_path, MIDLINE, marks=marks))) == marks


@pytest.mark.parametrize("write", WRITERS)
def test_hash_depends_on_samples_in_each_format(tmp_path, write):
    hashes = []
    for index, eeg in enumerate([MIDLINE, MIDLINE, MIDLINE | {"PZ": make_noise(10, 4)}]):
        (tmp_path / str(index)).mkdir()
        hashes.append(hash_recording(read_header(write(tmp_path / str(index), eeg))))
    assert hashes[0] == hashes[1] != hashes[2]
    grown = write(tmp_path, {label: np.tile(values, 3) for label, values in MIDLINE.items()})
    assert hash_recording(read_header(grown), until_s=10) == hashes[0]


@pytest.mark.parametrize("write", WRITERS)
def test_damaged_file_is_rejected_without_quoting_it(tmp_path, write):
    path = write(tmp_path, MIDLINE)
    for file in tmp_path.iterdir():
        file.write_text("Zebulon Quixote\n" * 20)
    with pytest.raises(UserError, match=path.name) as raised:
        read_header(path)
    assert "Zebulon" not in str(raised.value)


@pytest.mark.parametrize("write", [write_eeglab_pair, write_fif, write_nicolet])
def test_truncated_samples_file_is_rejected(tmp_path, write):
    path = write(tmp_path, MIDLINE)
    samples = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    samples.write_bytes(samples.read_bytes()[:6000])
    with pytest.raises(UserError, match="cut short"):
        read_header(path)


@pytest.mark.parametrize("write", [write_brainvision, write_persyst])
def test_annotation_after_last_sample_adds_note(tmp_path, write):
    path = write(tmp_path, MIDLINE, marks=[(8, 0, "eyes open")])
    assert read_header(path).notes == ()
    samples = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    samples.write_bytes(samples.read_bytes()[:6000])
    (note,) = read_header(path).notes
    assert note.startswith("perhaps cut short") and "a mark at 8 s" in note


@pytest.mark.parametrize("write", WRITERS)
def test_minute_is_read_without_loading_rest(tmp_path, write):
    read_header(write(tmp_path, MIDLINE))  # so that imports are not counted
    (tmp_path / "long").mkdir()
    path = write(tmp_path / "long", {label: np.tile(values, 720) for label, values in MIDLINE.items()})
    tracemalloc.start()
    open_file_signal(path).read(["FZ-CZ"], 0, 1200, 1320)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 3 * 256 * 7200 / 2


@pytest.mark.parametrize(("name", "naming"), [("a.fif", "neuromag"), ("sub-1_eeg.fif", "bids")])
def test_split_fif_is_one_recording(tmp_path, name, naming):
    eeg = {label: np.tile(values, 20) for label, values in MIDLINE.items()}
    write_fif(tmp_path, eeg, name=name, split_size=1_300_000, split_naming=naming)
    [path] = find_recordings(tmp_path).recordings
    header = read_header(path)
    assert header.duration_s == 200
    assert set(header.files) == set(tmp_path.iterdir())
    assert len(header.files) > 1
    header.files[-1].unlink()
    with pytest.raises(UserError, match="missing"):
        read_header(path)


def test_fif_files_named_like_parts_are_separate_recordings(tmp_path):
    paths = [write_fif(tmp_path, MIDLINE, name=name) for name in ("night-1.fif", "night.fif")]
    assert find_recordings(tmp_path).recordings == paths


@pytest.mark.parametrize("is_1200a", [False, True])
def test_nihon_kohden_pause_is_gap_and_upper_case_z_is_eeg(tmp_path, is_1200a):
    blocks = [(START + timedelta(seconds=start_s), MIDLINE) for start_s in (0, 10, 100)]
    path = write_nihon_kohden(tmp_path, blocks, is_1200a=is_1200a)
    assert read_header(path).segments_s == [(0, 20), (100, 110)]
    expected = MIDLINE["FZ"] - MIDLINE["CZ"]
    np.testing.assert_allclose(read_segment(path, ["FZ-CZ"], 0)[0][0], np.tile(expected, 2), atol=0.11)
    np.testing.assert_allclose(read_segment(path, ["FZ-CZ"], 1)[0][0], expected, atol=0.11)


def test_persyst_pause_across_midnight_shifts_annotations(tmp_path):
    marks = [(1, 0, "before"), (7, 1, "after Zebulon woke")]
    header = read_header(write_persyst(tmp_path, MIDLINE, marks=marks, times=[(0, 79200), (1024, 100)]))
    assert header.segments_s == [(0, 4), (7300, 7306)]
    assert read_annotations(header) == [(1, 0, "before"), (7303, 1, "after X woke")]


@pytest.mark.parametrize(("name", "segments_s"), [("a", [(0, 4), (60, 66)]), ("sub-1_eeg", [(0, 10)])])
def test_brainvision_pause_is_gap_except_in_bids(tmp_path, name, segments_s):
    path = write_brainvision(tmp_path, MIDLINE, name=name)
    with path.with_suffix(".vmrk").open("a") as markers:
        markers.write("Mk2=New Segment,,1025,1,0,20210302220100000000\n")
    header = read_header(path)
    assert header.segments_s == segments_s
    assert ("joined end to end" in " ".join(header.notes)) == (len(segments_s) == 1)


@pytest.mark.parametrize(
    ("write", "file", "old", "new"),
    [
        (write_persyst, "a.lay", "01/02/80", "01/02/1980"),
        (write_persyst, "a.lay", "Hand=r\nBirthDate=01/02/80", "BirthDate="),
        (write_persyst, "a.lay", "File=a.dat", r"File=C:\EEG\a.dat"),
        (write_persyst, "a.lay", "Quixote", "Müller"),
        (write_brainvision, "a.vmrk", "UTF-8", "ANSI\n; geöffnet"),
        (write_brainvision, "a.vhdr", "File=a.", "File=name_before_anonymising."),
        (
            write_brainvision,
            "a.vhdr",
            "[Comment]",
            "[Coordinates]\nCh1=0,0,0\nCh2=0,0,0\nCh3=1,45,90\n[Comment]",
        ),
    ],
)
def test_windows_and_anonymised_headers_are_read(tmp_path, capfd, write, file, old, new):
    path = write(tmp_path, MIDLINE, marks=[(2, 3, "seizure")])
    text = (tmp_path / file).read_text()
    assert old in text
    (tmp_path / file).write_bytes(text.replace(old, new).encode("cp1252"))
    header = read_header(path)
    assert header.start == START
    assert read_annotations(header) == [(2, 3, "seizure")]
    np.testing.assert_allclose(read_segment(path, ["FZ-REF"])[0][0], MIDLINE["FZ"], atol=0.01)
    assert capfd.readouterr() == ("", "")


def test_unsupported_eeg_is_reported_and_other_files_are_ignored(tmp_path):
    unreadable = ["a.e", "b.TRC", "c.cnt", "d.gdf", "e.mff", "f.edf.gz", "g.eeg", "h.fdt"]
    for name in [*unreadable, "notes.txt", "table.data", "x-ica.fif", "signal1.bin"]:
        path = tmp_path / name.replace(".mff", ".mff/signal1.bin")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"something")
    rec = write_edf(tmp_path / "i.REC", MIDLINE)
    discovered = find_recordings(tmp_path)
    assert discovered.recordings == [rec]
    assert [path.name for path in discovered.unreadable] == unreadable
    for path, message in discovered.unreadable.items():
        with pytest.raises(UserError) as raised:
            read_header(path)
        assert str(raised.value) == message


def test_sidecar_path_error_names_main_file(tmp_path):
    write_brainvision(tmp_path, MIDLINE)
    with pytest.raises(UserError, match=r"a\.eeg: a part of the recording a\.vhdr"):
        read_header(tmp_path / "a.eeg")


@pytest.mark.slow
def test_reading_edf_does_not_import_mne(tmp_path):
    write_edf(tmp_path / "a.edf", MIDLINE)
    program = (
        "import pathlib, sys; "
        f"from {find_recordings.__module__} import find_recordings; "
        "from ictaflow.io.reader import read_header; "
        "from ictaflow.preprocessing.blocks import open_signal; "
        "from ictaflow.preprocessing.fingerprint import hash_recording; "
        "header = read_header(find_recordings(pathlib.Path(sys.argv[1])).recordings[0]); "
        "open_signal(header)[0].read_block(0, 0); hash_recording(header); sys.exit('mne' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


@pytest.mark.parametrize("write", [write_brainvision, write_eeglab_pair, write_persyst])
def test_renamed_header_prefers_sidecars_with_its_stem(tmp_path, write):
    marks = [(2, 3, "seizure")]
    path = write(tmp_path, MIDLINE, marks=marks)
    expected = read_segment(path, ["FZ-CZ"])[0]
    for file in list(tmp_path.iterdir()):
        file.rename(file.with_stem("first"))
    write(tmp_path, {name: make_noise(10, 7 + row) for row, name in enumerate(MIDLINE)})
    renamed = path.with_stem("first")
    np.testing.assert_array_equal(read_segment(renamed, ["FZ-CZ"])[0], expected)
    assert read_annotations(read_header(renamed)) == marks
    assert find_recordings(tmp_path) == ([path, renamed], {})


@pytest.mark.parametrize("write", [write_brainvision, write_persyst])
def test_annotation_bytes_in_code_page_are_preserved(tmp_path, write):
    path = write(tmp_path, MIDLINE, marks=[(2, 3, "seizure")])
    text_path = path.with_suffix(".vmrk") if path.suffix == ".vhdr" else path
    content = "приступ".encode("cp1251")
    text_path.write_bytes(text_path.read_bytes().replace(b"UTF-8", b"ANSI").replace(b"seizure", content))
    [annotation] = read_header(path).source.read_annotations()
    assert annotation.text.encode(errors="surrogateescape") == content


def test_real_eeg_1200a_pause_is_gap(shared, tmp_path):
    for file in (shared / "other-formats/eeg-1200a").glob("DA001001.*"):
        (tmp_path / file.name).symlink_to(file.absolute())
    (tmp_path / "channel_names.csv").write_text("U1,Fz\nU2,Cz\nU3,Pz\n")
    header = read_header(tmp_path / "DA001001.EEG")
    assert header.segments_s == [(0, 4), (17, 21)]
    assert [
        annotation.onset_s for annotation in read_annotations(header) if "REC START" in annotation.text
    ] == [0, 17]
    assert len(header.unused_labels) < 25  # its 232 unnamed inputs are not listed


def test_real_nihon_kohden_comments_replace_their_log_entries(shared):
    header = read_header(shared / "other-formats/eeg-1200a/DA00100E.EEG")
    first, *others = header.source.read_annotations()
    assert first.text.encode(errors="surrogateescape").decode("gbk") == "REC START 16单导 EEG"
    assert [annotation.text for annotation in others] == ["600ms", "R peak 1", "1.2s", "R peak 2", "REC END"]
    assert [annotation.onset_s for annotation in others[1::2]] == pytest.approx([0.751, 1.783])
    assert ".CMT" in [file.suffix for file in header.files]


@pytest.mark.parametrize("logged_onsets_s", [(4, 13), (13,), ()])
def test_nihon_kohden_comments_are_in_true_time(tmp_path, logged_onsets_s):
    path = write_nihon_kohden(tmp_path, [(START, MIDLINE), (START + timedelta(seconds=100), MIDLINE)])
    write_nihon_kohden_log(tmp_path, [(onset_s, "P_COMMENT") for onset_s in logged_onsets_s])
    write_nihon_kohden_comments(tmp_path, [(103, b"seizure end\0stale"), (4, b"seizure onset")])
    assert read_annotations(read_header(path)) == [(4, 0, "seizure onset"), (103, 0, "seizure end")]


@pytest.mark.parametrize("comments", [None, [(2, b"eyes open")]])
def test_nihon_kohden_comment_without_text_is_label_problem(tmp_path, comments):
    (directory := tmp_path / "p1").mkdir()
    write_nihon_kohden(directory, [(START, MIDLINE)])
    write_nihon_kohden_log(directory, [(2, "P_COMMENT"), (6, "P_COMMENT")])
    if comments:
        write_nihon_kohden_comments(directory, comments)
    (tmp_path / "p2").mkdir()
    write_persyst(tmp_path / "p2", MIDLINE, marks=[(2, 5, "seizure")])
    assert any("P_COMMENT" in problem for problem in ictaflow.check(tmp_path)["problems"])


@pytest.mark.parametrize(
    ("recorded_s", "expected_s"), [((1, 8), (1, 164)), ((2, 3), (2, 59)), ((1, 3), (1, 3)), ((4, 2), (60, 2))]
)
def test_both_edges_of_marker_move_past_pauses(tmp_path, recorded_s, expected_s):
    times = [(0, 0), (4 * 256, 60), (6 * 256, 162)]
    header = read_header(write_persyst(tmp_path, MIDLINE, marks=[(*recorded_s, "seizure")], times=times))
    assert read_annotations(header) == [(*expected_s, "seizure")]


@pytest.mark.parametrize(
    ("channels", "expected_names"),
    [
        (["Fz,Cz", "Cz,Pz", "Fz,F3"], ("CZ-PZ", "F3-FZ", "FZ-CZ")),
        (["Fz,Cz", "Cz,Cz", "Pz,Cz"], ("CZ-PZ", "FZ-CZ")),
        (["Fz,Chin", "Cz,Chin", "Pz,-"], ("CZ-REFCHIN", "FZ-REFCHIN", "PZ-REF")),
        (["Fz-Cz,Cz", "Cz-Pz,REF", "EOG,Cz"], ("CZ-PZ", "FZ-CZ")),
        (["front,centre", "centre,REF", "Pz,REF"], ("CZ-REF", "FZ-CZ", "PZ-REF")),
    ],
)
def test_brainvision_reference_field_completes_pair(tmp_path, channels, expected_names):
    path = write_brainvision(tmp_path, MIDLINE)
    (tmp_path / "channel_names.csv").write_text("front,Fz\ncentre,Cz\n")
    for label, channel in zip(MIDLINE, channels, strict=True):
        replace_in_file(path, f"={label},,", f"={channel},")
    header = read_header(path)
    assert header.channel_names == expected_names
    np.testing.assert_allclose(read_segment(path, [header.channels[0].name])[0][0], MIDLINE["FZ"], atol=0.01)


@pytest.mark.parametrize("layout", ["ASCII", "VECTORIZED"])
def test_brainvision_sample_layouts_give_same_microvolts(tmp_path, layout):
    path = write_brainvision(tmp_path, MIDLINE)
    samples = np.fromfile(tmp_path / "a.eeg", "<f4").reshape(-1, 3)
    if layout == "ASCII":
        replace_in_file(path, "=BINARY", "=ASCII")
        replace_in_file(path, "[Binary Infos]", "[ASCII Infos]\nDecimalSymbol=.\nSkipLines=1\nSkipColumns=0")
        np.savetxt(tmp_path / "a.eeg", samples, header="FZ CZ PZ")
    else:
        replace_in_file(path, "DataOrientation=MULTIPLEXED", "DataOrientation=VECTORIZED\nDataPoints=2560")
        samples.T.tofile(tmp_path / "a.eeg")
    np.testing.assert_allclose(read_segment(path, ["PZ-REF"])[0][0], MIDLINE["PZ"], atol=0.01)


@pytest.mark.parametrize("unit", ["µS", "°C", "ARU", "n/a"])
def test_brainvision_channel_in_another_unit_is_left_out(tmp_path, unit):
    path = write_brainvision(tmp_path, MIDLINE)
    replace_in_file(path, "=PZ,,0.1,µV", f"=PZ,,0.1,{unit}")
    header = read_header(path)
    assert header.channel_names == ("CZ-REF", "FZ-REF")
    assert header.notes == (f"'PZ' is in {unit!r}, not in uV, mV or V, so it is left out",)


@pytest.mark.parametrize("scale", ["0.1,", "0.1,uv", "0.0001,mV", "100,nV"])
def test_brainvision_voltage_units_give_same_microvolts(tmp_path, scale):
    path = write_brainvision(tmp_path, MIDLINE)
    replace_in_file(path, "=FZ,,0.1,µV", f"=FZ,,{scale}")
    np.testing.assert_allclose(read_segment(path, ["FZ-REF"])[0][0], MIDLINE["FZ"], atol=0.01)


@pytest.mark.parametrize("write", WRITERS)
def test_first_of_two_equal_labels_is_used(tmp_path, write):
    path = write(tmp_path, {"EEG FZ": MIDLINE["FZ"], "CZ": MIDLINE["CZ"], "EEG QQ": MIDLINE["PZ"]})
    header_path = path.with_suffix(".head") if write is write_nicolet else path
    replace_in_file(header_path, "EEG QQ", "EEG FZ")
    assert "two different signals are labelled FZ-REF; signal 1 is used" in open_signal(read_header(path))[1]
    np.testing.assert_allclose(read_segment(path, ["FZ-REF"])[0][0], MIDLINE["FZ"], atol=0.01)


def test_first_of_two_equal_nihon_kohden_labels_is_used(tmp_path):
    path = write_nihon_kohden(tmp_path, [(START, MIDLINE)])
    path.with_suffix(".21E").write_text("[ELECTRODE]\n0018=FZ\n")
    assert read_header(path).labels == ("FZ", "CZ", "FZ")
    np.testing.assert_allclose(read_segment(path, ["FZ-CZ"])[0][0], MIDLINE["FZ"] - MIDLINE["CZ"], atol=0.11)


@pytest.mark.parametrize(
    ("date", "time", "expected"),
    [
        ("2021/03/02", "22:00:00", START),
        ("2021-3-2", "22:00:00.250", START),
        ("2021.03.02", "22.00.00", START),
        ("03/02/21", "10:00:00 PM", START),
        ("2021/31/02", "22:00:00", None),
    ],
)
def test_persyst_start_is_parsed_or_noted(tmp_path, date, time, expected):
    path = write_persyst(tmp_path, MIDLINE)
    replace_in_file(path, "03/02/2021\r\nTestTime=22:00:00", f"{date}\r\nTestTime={time}")
    header = read_header(path)
    assert header.start == expected
    assert any("clock is unknown" in note for note in header.notes) == (expected is None)


@pytest.mark.parametrize("key", ["FullName", "MedicalRecordN", "PatientID", "Last_Name", "SSN"])
def test_persyst_identifier_is_masked_and_separates_patients(tmp_path, key):
    patient_keys = []
    for value, physician in [("Vexley77", "Abara"), ("Vexley77", "Okoro"), ("Lindqvist52", "Okoro")]:
        path = write_persyst(tmp_path, MIDLINE, marks=[(1, 0, f"{value} awake")])
        replace_in_file(path, "First=Zebulon\r\nLast=Quixote", f"{key}={value}\r\nPhysicianName={physician}")
        header = read_header(path)
        assert read_annotations(header) == [(1, 0, "X awake")]
        patient_keys.append(header.patient_key)
    assert patient_keys[0] == patient_keys[1] != patient_keys[2]


def test_persyst_comment_keeps_its_second_line(tmp_path):
    path = write_persyst(tmp_path, MIDLINE, marks=[(1, 0, "nurse:\r\nseizure, left, arm, leg, face")])
    assert read_annotations(read_header(path)) == [(1, 0, "nurse: seizure, left, arm, leg, face")]


@pytest.mark.parametrize("offset_hours", [9, -3.5])
def test_utc_offset_gives_local_clock(tmp_path, offset_hours):
    raw = make_raw(MIDLINE).set_meas_date(START.replace(tzinfo=timezone(timedelta(hours=offset_hours))))
    raw.crop(2).save(tmp_path / "a.fif", verbose="error")
    assert make_raw_header(raw).start == read_header(tmp_path / "a.fif").start == START + timedelta(seconds=2)


@pytest.mark.parametrize(
    ("write", "file", "old", "new", "cause"),
    [
        (write_persyst, "a.lay", "[ChannelMap]", "ChannelMap=Icu\r\n[Other]", "external map 'Icu'"),
        (write_persyst, "a.lay", "Count=3", "Count=4", "WaveformCount is 4, but .* names 3"),
        (write_persyst, "a.lay", "DataType=0", "DataType=4", "DataType is '4', but only 0 or 7"),
        (write_persyst, "a.lay", "Calibration=0.1", "", "has no Calibration"),
        (write_persyst, "a.lay", "0=79200", "0=late", "SampleTimes. is 'late', not a number"),
        (write_brainvision, "a.vhdr", "IEEE_FLOAT_32", "UINT_16", "BinaryFormat is 'UINT_16'"),
        (write_brainvision, "a.vhdr", "[Binary Infos]", "[Binary Infos]\nUseBigEndianOrder=YES", "BigEndian"),
        (write_brainvision, "a.vhdr", "Channels=3", "Channels=4", "has no Ch4"),
        (write_brainvision, "a.vhdr", "Interval=3906.25", "Interval=0", "SamplingInterval is 0"),
        (write_brainvision, "a.vhdr", "=MULTIPLEXED", "=VECTORIZED\nDataPoints=9000", "9000, but .* 2560"),
        (write_nicolet, "a.head", "sample_freq=256", "", "has no sample_freq"),
    ],
)
def test_error_names_header_field(tmp_path, write, file, old, new, cause):
    path = write(tmp_path, MIDLINE)
    replace_in_file(tmp_path / file, old, new)
    with pytest.raises(UserError, match=f"{path.name}: .*{cause}"):
        read_header(path)


@pytest.mark.parametrize("write", [write_brainvision, write_eeglab_pair, write_persyst])
def test_error_names_missing_samples_file(tmp_path, write):
    path = write(tmp_path, MIDLINE)
    samples = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    samples.unlink()
    with pytest.raises(UserError, match=f"{samples.name}, are missing"):
        read_header(path)


def test_error_names_epoched_data(tmp_path):
    epochs = mne.make_fixed_length_epochs(make_raw(MIDLINE), 5, preload=True, verbose="error")
    epochs.save(tmp_path / "a-epo.fif", verbose="error")
    export_set(str(tmp_path / "a.set"), epochs.get_data(), 256, epochs.events, 0, epochs.tmax, list(MIDLINE))
    for name in ("a-epo.fif", "a.set"):
        with pytest.raises(UserError, match="epochs"):
            read_header(tmp_path / name)


def test_nihon_kohden_error_names_cause(tmp_path):
    path = write_nihon_kohden(tmp_path, [(START, MIDLINE), (START, {"FZ": MIDLINE["FZ"]})])
    with pytest.raises(UserError, match="the set of channels changes at data block 2"):
        read_header(path)
    path.write_bytes(path.read_bytes()[:8000])
    with pytest.raises(UserError, match="cut short"):
        read_header(path)
    replace_in_file(path, "EEG-1100C", "EEG-9999Z")
    with pytest.raises(UserError, match="has the format 'EEG-9999Z"):
        read_header(path)


@pytest.mark.parametrize("date", ["1970/01/01", "1985/01/01", "2000/01/01"])
def test_placeholder_start_is_unknown(tmp_path, date):
    path = write_persyst(tmp_path, MIDLINE)
    replace_in_file(path, "03/02/2021\r\nTestTime=22:00:00", f"{date}\r\nTestTime=00:00:00")
    assert read_header(path).start is None
