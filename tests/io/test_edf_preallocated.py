"""EDF files that the recorder has sized with zeros before writing the records."""

import os

import numpy as np
import pytest
from support.recordings import make_noise, write_edf

from ictaflow.errors import UserError
from ictaflow.io.reader import read_header
from ictaflow.preprocessing.fingerprint import hash_recording

EEG = {"C3-P3": make_noise(20, seed=1), "C4-P4": make_noise(20, seed=2)}


def write_preallocated(path, written_records, declared_count, signals=EEG, **options):
    """Write 20 records, of which all after `written_records` (possibly fractional) are zeros."""
    content = write_edf(path, signals, records=declared_count, **options).read_bytes()
    header_size = int(content[184:192])
    end = header_size + round(written_records * (len(content) - header_size) / 20)
    path.write_bytes(content[:end].ljust(len(content), b"\0"))
    return path


@pytest.mark.parametrize("options", [{}, {"bdf": True}, {"stamps": range(20)}])
@pytest.mark.parametrize("declared_count", [-1, 0, 3, 7])
@pytest.mark.parametrize("written_records", [7, 7.3, 7.97])
def test_length_and_hash_cover_complete_records(tmp_path, options, declared_count, written_records):
    header = read_header(write_preallocated(tmp_path / "a.edf", written_records, declared_count, **options))
    assert header.segments_s == [(0, 7)]
    earlier_hash = hash_recording(header)
    grown = read_header(write_preallocated(tmp_path / "a.edf", 15, 15, **options))
    assert grown.duration_s == 15
    assert hash_recording(grown, 7) == earlier_hash


def test_partial_final_record_is_not_read(tmp_path):
    assert read_header(write_preallocated(tmp_path / "a.edf", 19.5, 19)).duration_s == 19


def test_constant_zero_channel_does_not_make_record_partial(tmp_path):
    path = write_preallocated(tmp_path / "a.edf", 7, -1, EEG | {"Status": np.zeros(20 * 256)})
    assert read_header(path).duration_s == 7


def test_declared_flat_records_are_read(tmp_path):
    assert read_header(write_preallocated(tmp_path / "a.edf", 7, 20)).duration_s == 20


def test_file_without_written_record_is_refused(tmp_path):
    with pytest.raises(UserError, match="no whole data record"):
        read_header(write_preallocated(tmp_path / "a.edf", 0, 0))


def test_signal_after_flat_interval_is_found_without_scanning(tmp_path, monkeypatch):
    samples = np.concatenate([make_noise(100), np.zeros(900 * 256), make_noise(100)])
    path = write_edf(tmp_path / "a.edf", {"C3-P3": samples}, records=-1)
    os.truncate(path, 1 << 30)
    read_sizes = []
    pread = os.pread
    monkeypatch.setattr(os, "pread", lambda *arguments: read_sizes.append(arguments[1]) or pread(*arguments))
    assert read_header(path).duration_s == 1100
    assert 0 < sum(read_sizes) < 8 << 20
