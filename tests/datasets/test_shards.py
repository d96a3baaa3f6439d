"""Shards, and the check that no signal is filed under two persons."""

import os
import tracemalloc

import edfio
import numpy as np
import pytest
from support.recordings import make_noise, make_sine, open_file_signal, simulate_scalp_eeg, write_edf

from ictaflow.datasets.shards import Shard, check_no_shared_signals, write_shard
from ictaflow.errors import UserError
from ictaflow.io.reader import read_header

LABELS = ["Fz", "Cz", "Pz", "C3", "C4", "P3"]
ARTEFACTS = {
    "weak hum": lambda time_s: 30 * np.sin(2 * np.pi * 50 * time_s),
    "hum": lambda time_s: 300 * np.sin(2 * np.pi * 50 * time_s),
    "huge hum": lambda time_s: 2700 * np.sin(2 * np.pi * 60 * time_s),
    "off-frequency hum": lambda time_s: 2700 * np.sin(2 * np.pi * 49.97 * time_s),
    "sawtooth": lambda time_s: 2500 * np.abs(time_s * 7 % 1 - 0.3),
    "any waveform": lambda time_s: np.resize(20 * make_noise(1.3), len(time_s)),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.edf"


def test_shard_equals_edf_and_is_smaller(path, tmp_path):
    write_edf(
        path,
        {"C3": make_noise(130, 1, 500), "P3": make_noise(130, 2, 500)},
        500,
        stamps=[*range(70), *range(90, 150)],
    )
    write_shard(tmp_path / "shard.parquet", {"a": path})
    stored = Shard(tmp_path / "shard.parquet").open_signal("a")
    for segment, first, stop in ((0, 3, 140), (1, 0, 120)):
        np.testing.assert_array_equal(
            *(s.read(["C3-P3"], segment, first, stop)[0] for s in (stored, open_file_signal(path)))
        )
    assert (tmp_path / "shard.parquet").stat().st_size < path.stat().st_size


def test_shard_keeps_every_16_bit_value(path, tmp_path):
    values = np.arange(-(2**15), 2**15).astype(np.int16)
    edfio.Edf([edfio.EdfSignal.from_digital(values, 256, label="C3-P3", physical_dimension="uV")]).write(path)
    write_shard(tmp_path / "shard.parquet", {"a": path})
    stored = Shard(tmp_path / "shard.parquet").open_signal("a")
    blocks = [
        stored.read_block(0, index).get_samples([0], slice(None))[0]
        for index in range(stored.segments[0].block_count)
    ]
    np.testing.assert_array_equal(np.concatenate(blocks), values)


@pytest.mark.slow
def test_memory_for_shard_does_not_grow_with_recording(path, tmp_path):
    peaks = []
    for minutes in (10, 100):
        write_edf(path, {"C3": make_noise(60 * minutes, 1), "P3": make_noise(60 * minutes, 2)})
        tracemalloc.start()
        write_shard(tmp_path / "shard.parquet", {"a": path})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("declared_length", [False, True])
def test_shard_has_labelled_length(path, tmp_path, declared_length):
    segments_s = read_header(
        write_edf(path, {"C3-P3": make_noise()}, records=8), declared_length=declared_length
    ).segments_s
    write_shard(tmp_path / "shard.parquet", {"a": path}, {"a": segments_s})
    assert Shard(tmp_path / "shard.parquet").open_signal("a").segments == [(0, 8 if declared_length else 10)]
    with pytest.raises(UserError, match="length has changed"):
        write_shard(tmp_path / "shard.parquet", {"a": path}, {"a": [(0, 9)]})


@pytest.mark.parametrize("name", ["run:1.parquet", os.fsdecode(b"M\xfcller.parquet")])
def test_shard_may_have_colon_or_latin_1_byte_in_its_path(path, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    relative = (tmp_path / name).relative_to(tmp_path)
    write_shard(relative, {name: write_edf(path, {"C3-P3": make_noise()})})
    np.testing.assert_allclose(
        Shard(relative).open_signal(name).read(["C3-P3"], 0, 0, 20)[0][0], make_noise(), atol=1e-3
    )


def check_shards(directory, recordings, rate_hz=256):
    shards = [directory / f"p{index}.parquet" for index in range(len(recordings))]
    for shard, eeg in zip(shards, recordings, strict=True):
        write_shard(shard, {shard.stem: write_edf(shard.with_suffix(".edf"), eeg, rate_hz)})
    check_no_shared_signals(shards, {directory.name: "data"})


def simulate_with_artefact(artefact, person, rate_hz):
    shared = ARTEFACTS[artefact](np.arange(120 * rate_hz) / rate_hz).round(1)
    eeg = simulate_scalp_eeg(120, person=f"p{person}", labels=LABELS, rate_hz=rate_hz)
    return {label: (values / 4).round(1) + shared for label, values in eeg.items()}


@pytest.mark.parametrize("rate_hz", [256, 500])
@pytest.mark.parametrize("artefact", ARTEFACTS)
@pytest.mark.slow
def test_copy_is_detected_but_shared_periodic_artefact_is_not(tmp_path, artefact, rate_hz):
    persons = [simulate_with_artefact(artefact, person, rate_hz) for person in range(5)]
    copy = dict(
        zip(reversed(LABELS), (-values[10 * rate_hz :] for values in persons[0].values()), strict=True)
    )
    with pytest.raises(UserError) as raised:
        check_shards(tmp_path, [*persons, copy], rate_hz)
    [leak] = str(raised.value).splitlines()
    assert leak.startswith("data/p0 (p0) and data/p5 (p5) hold the same signal")


def test_calibration_signal_that_all_recordings_begin_with_is_no_duplicate(tmp_path):
    calibration = {label: make_sine(10 + index, 60) for index, label in enumerate(LABELS)}
    persons = [simulate_scalp_eeg(60, person=f"p{person}", labels=LABELS) for person in range(2)]
    check_shards(
        tmp_path, [{label: np.r_[calibration[label], eeg[label]] for label in LABELS} for eeg in persons]
    )
    assert len(Shard(tmp_path / "p0.parquet").recordings["p0"]["marks"]) == len(LABELS)
