import tracemalloc
from datetime import datetime

import edfio
import numpy as np
import pyedflib
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.recordings import make_noise, make_sine, open_file_signal, read_segment, write_edf

from ictaflow.errors import UserError
from ictaflow.io.reader import read_header
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.signal import make_spans

SAMPLES_A = make_noise(seed=1)
SAMPLES_B = make_noise(seed=2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.edf"


def read_notes(path):
    return " ".join(open_signal(read_header(path))[1])


def test_repeated_or_reversed_label_is_one_channel(path):
    write_edf(path, [("P7-T7", -SAMPLES_A), ("T8-P8", SAMPLES_B), ("T7-P7", SAMPLES_A), ("T8-P8", SAMPLES_B)])
    assert open_file_signal(path).channels == ("T7-P7", "T8-P8")
    np.testing.assert_allclose(read_segment(path, ["T7-P7", "T8-P8"])[0], [SAMPLES_A, SAMPLES_B], atol=1e-3)
    assert read_notes(path) == ""


def test_reversed_label_is_negated(path):
    np.testing.assert_allclose(
        read_segment(write_edf(path, {"P7-T7": SAMPLES_A}), ["T7-P7"])[0][0], -SAMPLES_A, atol=1e-3
    )


def test_two_signals_under_one_label_are_reported(path):
    assert "two different signals are labelled T8-P8" in read_notes(
        write_edf(path, [("T8-P8", SAMPLES_A), ("T8-P8", SAMPLES_B)])
    )


def test_non_eeg_channels_with_invalid_headers_are_ignored(path):
    labels = ["C3-P3", "-", ".", "ECG", "VNS", "Photic", "Status", "EEG EKG1-REF"]
    fields = {
        "low": [-3000, 0, "junk", 1, 1, 1, 1, 1],
        "high": [3000, 0, "", 1, 1, 1, 1, 1],
        "unit": ["uV"] + ["?"] * 7,
    }
    write_edf(path, [(label, SAMPLES_A) for label in labels], fields=fields)
    assert open_file_signal(path).channels == ("C3-P3",)
    np.testing.assert_allclose(read_segment(path, ["C3-P3"])[0][0], SAMPLES_A, atol=1e-3)


@pytest.mark.parametrize(
    ("unit", "low", "high", "sign"),
    [
        *((unit, -3000, 3000, 1) for unit in ("uV", "µV", "uv", "", "µV".encode().decode("latin-1"))),
        *((unit, -3000, 3000, 1) for unit in ("uVolts", "microvol", "mkV", "?V", "\xe6V", "n/a")),
        ("mVolt", -3, 3, 1),
        ("\N{GREEK SMALL LETTER MU}V".encode().decode("latin-1"), -3000, 3000, 1),
        ("mV", -3, 3, 1),
        ("V", -0.003, 0.003, 1),
        ("V", "-0,003", "0,003", 1),
        ("uV", 3000, -3000, -1),
    ],
)
def test_units_gains_and_decimal_commas_give_same_microvolts(path, unit, low, high, sign):
    write_edf(path, {"C3-P3": SAMPLES_A}, fields={"unit": unit, "low": low, "high": high})
    np.testing.assert_allclose(read_segment(path, ["C3-P3"])[0][0], sign * SAMPLES_A, atol=1e-3)


def test_blank_unit_with_implausible_amplitude_is_rejected(path):
    with pytest.raises(UserError, match="unit is blank"):
        open_file_signal(
            write_edf(path, {"C3-P3": SAMPLES_A}, fields={"unit": "", "low": -0.003, "high": 0.003})
        )


@pytest.mark.parametrize(
    ("rate_hz", "record_s"), [(200, 1), (250, 0.1), (500, 2), (512, 1), (1000, 10), (173.6, 5)]
)
def test_any_rate_and_record_length_is_resampled_across_blocks(path, rate_hz, record_s):
    write_edf(path, {"C3-P3": 500 + make_sine(11, 130, rate_hz)}, rate_hz, record_s=record_s)
    microvolts, usable = read_segment(path, ["C3-P3"])
    np.testing.assert_allclose(microvolts[0, 64:-64], 500 + make_sine(11, 130)[64:-64], atol=0.3)
    assert usable.all()


def test_mixed_rates_are_resampled_without_aliasing(path):
    write_edf(
        path,
        {"C3-P3": make_sine(9), "C4-P4": make_sine(9, rate_hz=1000) + make_sine(246, rate_hz=1000)},
        [256, 1000],
    )
    np.testing.assert_allclose(
        read_segment(path, ["C3-P3", "C4-P4"])[0][:, 64:-64], [make_sine(9)[64:-64]] * 2, atol=0.4
    )


def test_malformed_date_gives_unknown_start(path):
    assert read_header(write_edf(path, {"C3-P3": SAMPLES_A})).start == datetime(2021, 3, 2, 22)
    write_edf(path, {"C3-P3": SAMPLES_A}, patient="Zoë Müller", date="31.02.21")
    assert read_header(path).start is None
    np.testing.assert_allclose(read_segment(path, ["C3-P3"])[0][0], SAMPLES_A, atol=1e-3)


@pytest.mark.parametrize(
    ("declared", "truncated_bytes", "seconds", "note"),
    [
        (-1, 0, 10, "no record count"),
        (-1, 100, 9, "412 bytes lost"),
        (10, 100, 9, "1 s are lost"),
        (8, 0, 10, "the other 2 s are read too"),
        (0, 0, 10, "the other 10 s are read too"),
    ],
)
def test_whole_records_are_read_and_wrong_count_is_reported(path, declared, truncated_bytes, seconds, note):
    content = write_edf(path, {"C3-P3": SAMPLES_A}, records=declared).read_bytes()
    path.write_bytes(content[: len(content) - truncated_bytes])
    np.testing.assert_allclose(read_segment(path, ["C3-P3"])[0][0], SAMPLES_A[: 256 * seconds], atol=1e-3)
    assert note in read_notes(path)


@pytest.mark.parametrize("reserved", ["EDF+D", "EDF+C"])
def test_gaps_keep_true_times_and_no_window_crosses_one(path, reserved):
    header = read_header(
        write_edf(
            path, {"C3-P3": SAMPLES_A}, stamps=[0, 1, 2, 3, 4, 5, 100, 101, 102, 103], reserved=reserved
        )
    )
    assert header.segments_s == [(0, 6), (100, 104)]
    assert [list(span.start_s) for span in make_spans(header.segments_s, 4, 2)] == [[0, 2], [100]]
    np.testing.assert_allclose(read_segment(path, ["C3-P3"], 1)[0][0], SAMPLES_A[6 * 256 :], atol=1e-3)


def test_bdf_with_edf_suffix_is_read(path):
    np.testing.assert_allclose(
        read_segment(write_edf(path, {"C3-P3": SAMPLES_A}, bdf=True), ["C3-P3"])[0][0], SAMPLES_A, atol=1e-3
    )


def test_bdf_with_large_offset_keeps_its_resolution(tmp_path):
    signal = edfio.BdfSignal(
        SAMPLES_A + 100_000, 256, label="C3-P3", physical_dimension="uV", physical_range=(-262144, 262143)
    )
    edfio.Bdf([signal]).write(tmp_path / "a.bdf")
    np.testing.assert_allclose(
        read_segment(tmp_path / "a.bdf", ["C3-P3"])[0][0], SAMPLES_A + 100_000, atol=0.05
    )


def test_flat_and_saturated_ticks_are_unusable(path):
    samples = SAMPLES_A.copy()
    samples[256:512], samples[1024:1536] = 7, np.clip(make_sine(3, 2, microvolts=9000), -3000, 3000)
    assert np.flatnonzero(~read_segment(write_edf(path, {"C3-P3": samples}), ["C3-P3"])[1]).tolist() == [
        2,
        3,
        8,
        9,
        10,
        11,
    ]


def test_channel_that_is_not_in_volts_is_left_out_with_note(path):
    write_edf(path, {"C3-P3": SAMPLES_A, "O2": SAMPLES_B}, fields={"unit": ["uV", "%"]})
    assert open_file_signal(path).channels == ("C3-P3",) and "'O2' is in '%'" in read_notes(path)


def test_partly_zero_electrode_is_not_reference(path):
    write_edf(path, {"Fz": SAMPLES_A, "Cz": np.where(np.arange(2560) < 1280, 0, SAMPLES_B), "Pz": SAMPLES_B})
    assert read_segment(path, ["FZ-CZ"])[1].mean() == 0.5


def test_reference_electrode_at_zero_is_usable_but_bridged_pair_is_not(path):
    write_edf(path, {"Fz": SAMPLES_A, "Cz": 0 * SAMPLES_A, "Pz": SAMPLES_B, "C3": SAMPLES_B, "P3": SAMPLES_B})
    assert read_segment(path, ["FZ-CZ", "C3-P3"])[1].mean(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"version": "%PDF", "size": "obj"}, "not an EDF or BDF"),
        ({"signals": 9999}, "limits are 1 and 1024"),
        ({"signals": 0}, "number of signals"),
        ({"records": 99999999}, "limit of 31 days"),
        ({"duration": 0}, "not positive"),
        ({"duration": 0.001}, "limits are 50 and 32768"),
        ({"fields": {"count": 99999999}}, "past the limits"),
        ({"fields": {"high": "nan"}}, "not a usable number"),
        ({"fields": {"label": "EDF Annotations"}}, "no signals"),
        ({"stamps": [0, 1, 2, 1, 4, 5, 6, 7, 8, 9]}, "record 4"),
    ],
)
def test_invalid_header_error_names_file_and_cause(path, options, cause):
    with pytest.raises(UserError, match=f"a.edf: .*{cause}"):
        read_header(write_edf(path, {"C3-P3": SAMPLES_A}, **options))


def test_empty_file_is_rejected(path):
    path.touch()
    with pytest.raises(UserError, match="empty"):
        read_header(path)


def test_week_of_256_channels_at_2_khz_is_within_limits(path):
    write_edf(path, [("C3-P3", SAMPLES_A[:2000])] * 256, 2000, records=7 * 86400)
    assert "604800 records" in read_header(path).notes[0]


FIELD = st.sampled_from(
    [b"-1", b"0", b"1e9", b"nan", b"99999999", b"0.000001", b"1e-30", b"3", b"1,5"]
) | st.binary(max_size=8)


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(0, 127), FIELD), min_size=1, max_size=3),
    st.sampled_from([None, 300, 1500, 4000]),
)
def test_mutated_header_gives_finite_samples_or_clear_error(tmp_path_factory, edits, length):
    path = tmp_path_factory.getbasetemp() / "mutated.edf"
    content = bytearray(
        write_edf(path, {"C3-P3": SAMPLES_A, "C4-P4": SAMPLES_B}, stamps=range(10)).read_bytes()
    )
    for index, text in edits:
        content[8 * index : 8 * index + 8] = text.ljust(8)
    path.write_bytes(content[:length])
    tracemalloc.start()
    try:
        signal = open_file_signal(path)
        if signal.channels and signal.segments[0].tick_count:
            assert np.isfinite(signal.read(signal.channels, 0, 0, signal.segments[0].tick_count)[0]).all()
    except UserError as error:
        assert str(error).startswith(str(path))
        assert "Zebulon" not in str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 200e6


@pytest.mark.parametrize("bdf", [False, True])
def test_any_version_field_is_read(tmp_path, bdf):
    path = write_edf(
        tmp_path / ("a.bdf" if bdf else "a.rec"), {"C3-P3": SAMPLES_A}, bdf=bdf, version="20160817"
    )
    np.testing.assert_allclose(read_segment(path, ["C3-P3"])[0][0], SAMPLES_A, atol=1e-3)


def test_padding_after_declared_records_is_not_read(path):
    content = write_edf(path, {"C3-P3": SAMPLES_A}, stamps=range(10)).read_bytes()
    path.write_bytes(content + bytes(2000))
    assert read_header(path).segments_s == [(0, 10)]
    assert "3 s after the declared records are not read" in read_notes(path)


def test_sample_files_match_independent_reader(shared):
    compared_count = 0
    for path in sorted((shared / "edf-samples").iterdir()):
        if "Hypnogram" in path.name:
            with pytest.raises(UserError, match="no signals"):
                read_header(path)
            continue
        header = read_header(path)
        if path.name == "MB0400FU.EDF":  # pyedflib refuses EDF+D
            expected = [signal.data for signal in edfio.read_edf(path).signals]
        else:
            with pyedflib.EdfReader(str(path)) as reader:
                expected = [reader.readSignal(index) for index in range(reader.signals_in_file)]
        for channel in header.channels:
            digital = header.source.read_samples([channel], 0, 0, len(expected[channel.signal_index]))[0]
            microvolts = digital * channel.gain_uv + channel.offset_uv
            np.testing.assert_allclose(microvolts, expected[channel.signal_index], atol=1e-6)
            compared_count += 1
        assert header.channels or path.name == "test_uneven_samp.edf"
    assert compared_count > 55
