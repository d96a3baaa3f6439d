"""Which files are one stay, and their signal on one timeline."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.recordings import make_noise, open_file_signal, write_blank_edf, write_edf

from ictaflow.io.reader import read_header
from ictaflow.preprocessing.stay import Stay
from ictaflow.preprocessing.stay_grouping import explain_separation, find_stays
from ictaflow.preprocessing.stay_signal import StaySignal

NOBODY = "X X X X"


def list_stay_names(directory, files):
    """Return the names in each stay, for files of 100 s given as name and header fields."""
    headers = [
        read_header(write_blank_edf(directory / f"{name}.edf", **fields)) for name, fields in files.items()
    ]
    return ["".join(header.path.stem for header in stay.files) for stay in find_stays(headers)]


def test_files_are_joined_by_their_clocks_across_midnight_whatever_their_names(tmp_path):
    clocks = {"a": ("03.03.21", "00.02.25"), "b": ("02.03.21", "23.59.00"), "c": ("03.03.21", "00.00.40")}
    paths = [
        write_blank_edf(tmp_path / f"{name}.edf", date=day, time=time) for name, (day, time) in clocks.items()
    ]
    (stay,) = find_stays(map(read_header, paths))
    assert [header.path.stem for header in stay.files] == ["b", "c", "a"]
    assert stay.gaps_s == (0, 0, 5)
    assert stay.offsets_s == [0, 100, 205]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"time": "22.01.40"}, ["ab"]),
        ({"patient": NOBODY}, {"time": "22.01.50", "patient": NOBODY}, ["ab"]),
        ({}, {"time": "23.30.00"}, ["ab"]),
        ({"patient": NOBODY}, {"time": "22.20.00", "patient": NOBODY}, ["a", "b"]),
        ({}, {"date": "03.03.21"}, ["a", "b"]),
        ({}, {}, ["a", "b"]),
        ({}, {"time": "22.01.29"}, ["a", "b"]),
        ({}, {"time": "22.01.39"}, ["ab"]),
        ({}, {"time": "22.01.40", "patient": "X M 02-FEB-1970 Someone_Else"}, ["a", "b"]),
        ({}, {"time": "22.01.40", "patient": NOBODY}, ["a", "b"]),
        ({"date": "01.01.85"}, {"date": "01.01.85", "time": "22.01.40"}, ["a", "b"]),
        ({"time": "xx"}, {"time": "22.01.40"}, ["a", "b"]),
    ],
    ids=[
        "seamless",
        "seconds-apart",
        "named-after-a-pause",
        "unnamed-after-a-pause",
        "another-day",
        "equal",
        "overlapping",
        "clock-drift",
        "another-patient",
        "named-and-unnamed",
        "anonymised",
        "no-clock",
    ],
)
def test_only_consecutive_files_of_one_patient_are_joined(tmp_path, first, second, expected):
    assert list_stay_names(tmp_path, {"a": first, "b": second}) == expected


def test_file_that_could_follow_either_of_two_is_joined_to_neither(tmp_path):
    assert list_stay_names(tmp_path, {"a": {}, "b": {}, "c": {"time": "22.01.40"}}) == ["a", "b", "c"]


def test_other_directorys_and_other_channels_are_other_stays(tmp_path):
    assert list_stay_names(
        tmp_path, {"one/a": {"patient": NOBODY}, "two/b": {"time": "22.01.40", "patient": NOBODY}}
    ) == ["a", "b"]
    assert list_stay_names(tmp_path, {"one/a": {}, "two/b": {"time": "22.01.40"}}) == [
        "ab"
    ]  # a named patient
    other = write_edf(tmp_path / "one/c.edf", {"C4-P4": make_noise()}, time="22.01.40")
    assert len(find_stays(map(read_header, [tmp_path / "one/a.edf", other]))) == 2


@settings(max_examples=15)
@given(cuts=st.sets(st.integers(1, 399), min_size=1, max_size=4), rescaled=st.booleans())
def test_joined_files_give_the_uncut_files_samples(tmp_path_factory, cuts, rescaled):
    directory = tmp_path_factory.mktemp("cut")
    eeg = {"C3-P3": make_noise(200, 1), "C4-P4": make_noise(200, 2) * (np.arange(200 * 256) < 150 * 256)}
    edges = [0, *sorted(cuts), 400]
    signals = []
    for number in range(len(edges) - 1):
        factor = 2 if rescaled and number % 2 else 1
        part = {name: factor * eeg[name][128 * edges[number] : 128 * edges[number + 1]] for name in eeg}
        fields = {"low": -3000 // factor, "high": 3000 // factor}
        signals.append(
            open_file_signal(write_edf(directory / f"{number}.edf", part, record_s=0.5, fields=fields))
        )
    uncut = open_file_signal(write_edf(directory / "uncut.edf", eeg))
    joined = StaySignal(Stay(signals), [uncut.channels] * len(signals), signals.__getitem__).get_signal(
        uncut.channels
    )
    assert joined.segments == [(0, 200)]
    microvolts, usable = joined.read(list(eeg), 0, 0, 400)
    expected_microvolts, expected_usable = uncut.read(list(eeg), 0, 0, 400)
    np.testing.assert_allclose(microvolts, expected_microvolts, atol=1e-3)
    assert np.array_equal(usable, expected_usable)


def test_offsets_include_gaps_and_drop_partial_ticks():
    files = [SimpleNamespace(segments_s=segments) for segments in ([(0, 10.3)], [(0, 5), (7, 9.2)], [(0, 1)])]
    assert Stay(files, [0, 0, 3]).offsets_s == pytest.approx([0, 10, 22.2])


@pytest.mark.parametrize(
    "placeholder",
    [
        "X X 01-JAN-1900 X",
        "0 M 30-DEC-1899 No_Name",
        "X F X Doe_Jane",
        "N.N.",
        "n/a",
        "De-identified",
        "Test Patient",
    ],
)
def test_placeholder_patient_is_not_joined_across_long_gap(tmp_path, placeholder):
    clocks = {"a": "22.00.00", "b": "22.01.40", "c": "23.30.00"}
    files = {name: {"time": time, "patient": placeholder} for name, time in clocks.items()}
    assert list_stay_names(tmp_path, files) == ["ab", "c"]


@pytest.mark.parametrize("patients", [("X M X X", "X F X X"), ("X X 01-JAN-1961 X", "X X 01-JAN-1984 X")])
def test_anonymous_patients_with_different_fields_are_not_joined(tmp_path, patients):
    files = {"a": {"patient": patients[0]}, "b": {"patient": patients[1], "time": "22.01.40"}}
    assert list_stay_names(tmp_path, files) == ["a", "b"]


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({}, {"time": "22.01.40", "patient": "X M 02-FEB-1970 Someone_Else"}, "different patients"),
        (
            {"patient": NOBODY},
            {"time": "22.20.00", "patient": NOBODY},
            "18 min lie between them and their headers",
        ),
        (
            {"patient": "X X X EMU_Bed3"},
            {"time": "23.20.00", "patient": "X X X EMU_Bed3"},
            "identify no patient",
        ),
        ({}, {"date": "03.03.21", "time": "08.00.00"}, "10.0 h lie between them"),
        ({}, {"time": "22.01.00"}, "its clock overlaps that of"),
        ({}, {"time": "xx"}, "the clock is unknown, anonymised or the same in 1 of the 2"),
    ],
)
def test_files_that_stay_apart_get_a_note_with_the_reason(tmp_path, first, second, reason):
    paths = [write_blank_edf(tmp_path / "a.edf", **first), write_blank_edf(tmp_path / "b.edf", **second)]
    stays = find_stays(map(read_header, paths))
    assert len(stays) == 2
    assert reason in explain_separation([stay.files for stay in stays])[paths[1]]


def test_parallel_copies_in_two_directories_are_two_stays(tmp_path):
    files = {
        f"{directory}/{name}": {"time": time}
        for directory, names in (("raw", "ab"), ("filtered", "cd"))
        for name, time in zip(names, ("22.00.00", "22.01.40"), strict=True)
    }
    assert list_stay_names(tmp_path, files) == ["ab", "cd"]


@pytest.mark.parametrize(
    ("gap_s", "offset_s", "onset_s", "event_count"),
    [(0, 100, 0, 1), (0, 100, 2, 2), (5, 96, 6, 1), (5, 96, 7, 2), (60, 100, 0, 1), (61, 100, 0, 2)],
)
def test_pieces_are_joined_at_a_boundary_and_across_a_short_gap(gap_s, offset_s, onset_s, event_count):
    stay = Stay([SimpleNamespace(segments_s=[(0, 100)])] * 2, [0, gap_s])
    events = stay.join_events([[(80, offset_s)], [(onset_s, 20)]])
    assert (len(events), events[0].onset_s, events[-1].offset_s) == (event_count, 80, 120 + gap_s)
