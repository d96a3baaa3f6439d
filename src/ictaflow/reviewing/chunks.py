"""The EEG that the page loads on demand, and the montages in which it displays it.

A chunk is a block of samples, `eeg-IDENTITY-SEGMENT-BLOCK`, or a spectrogram tile, `spectrum-IDENTITY-TILE`.
"""

import base64
import json
import math
import re
import threading
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ictaflow.channels.montage import (
    DOUBLE_BANANA,
    choose_bipolar_montage,
    compute_derivation_matrix,
    find_derivable_channels,
    make_bipolar_chains,
)
from ictaflow.io.header import Header
from ictaflow.preprocessing.blocks import open_signal, read_ecg
from ictaflow.preprocessing.signal import BLOCK_S, BLOCK_TICKS, RATE_HZ, Segment, Signal

TILE_S = 3600
MAX_FREQUENCY_HZ = 24
CHUNK_NAME = re.compile(r"(eeg|spectrum)-([0-9a-f]+-[0-9a-f]+)((?:-[0-9]{1,7}){1,2})")
MONTAGE_NAMES = ("double banana", "average", "transverse", "nearest pairs")

_MIN_STEP_UV = 0.05
_COLUMN_S = 2
_COLOUR_RANGE_DB = (-2, 36)  # of the power density times the frequency, in µV²
_TRANSVERSE_CHANNELS = make_bipolar_chains(
    "F7 FP1 FP2 F8", "F7 F3 FZ F4 F8", "T7 C3 CZ C4 T8", "P7 P3 PZ P4 P8", "P7 O1 O2 P8"
)
_AVERAGE_CHAINS = ("FP1 F7 T7 P7", "FP2 F8 T8 P8", "F3 C3 P3 O1", "F4 C4 P4 O2", "FZ CZ PZ")
_MIN_MONTAGE_ROW_COUNT = 6  # an average or transverse montage with fewer rows would be misleading


class DisplayLayout(NamedTuple):
    channels: tuple[str, ...]  # the rows of a block, before the ECG: the channels that any montage uses
    montages: dict[str, list[dict[str, Any]]]  # each row's `name`, and its `terms` as (block row, weight)


class ChunkReader:
    def __init__(self, headers: Mapping[str, Header], spectrum_stride: int = 1) -> None:
        """`headers` is keyed by identity. The spectrogram reads one block in every `spectrum_stride`."""
        self._headers = headers
        self._stride = spectrum_stride
        # Each kind has separate signals and a separate lock, so that EEG never waits for a spectrogram.
        self._get_signal = {kind: lru_cache(maxsize=2)(self._open_signal) for kind in ("eeg", "spectrum")}
        self._locks = {kind: threading.Lock() for kind in self._get_signal}
        self._get_tile = lru_cache(maxsize=1000)(self._encode_tile)

    def read_chunk(self, name: str) -> bytes | None:
        """Return a chunk as JSON, or None if the recordings have no chunk called `name`."""
        match = CHUNK_NAME.fullmatch(name)
        if not match or match[2] not in self._headers:
            return None
        kind, identity, suffix = match.groups()
        header = self._headers[identity]
        with self._locks[kind]:
            match kind, [int(digits) for digits in suffix[1:].split("-")]:
                case "eeg", [segment_index, block_index] if segment_index < len(header.segments_s):
                    if block_index < Segment(*header.segments_s[segment_index]).block_count:
                        return self._encode_block(identity, segment_index, block_index)
                case "spectrum", [tile_index] if tile_index < count_tiles(header):
                    return self._get_tile(identity, tile_index)
        return None

    def _open_signal(self, identity: str) -> Signal:
        return open_signal(self._headers[identity])[0]

    def _encode_block(self, identity: str, segment_index: int, block_index: int) -> bytes:
        """Return int16 `samples` (rows, samples). A value in microvolts is `sample * step_uv + offset_uv`."""
        header = self._headers[identity]
        channels = build_layout(header.channel_names, header.ecg is not None).channels
        microvolts = _read_block(self._get_signal["eeg"](identity), channels, segment_index, block_index)
        start_s = header.segments_s[segment_index][0] + block_index * BLOCK_S
        if (ecg := read_ecg(header, start_s, start_s + microvolts.shape[1] / RATE_HZ)) is not None:
            microvolts = np.vstack([microvolts, np.nan_to_num(ecg)])
        max_uv = microvolts.max(axis=1)
        offset_uv = (max_uv + microvolts.min(axis=1)) / 2
        step_uv = np.maximum(_MIN_STEP_UV, (max_uv - offset_uv) / 32_000)
        samples = np.rint((microvolts - offset_uv[:, None]) / step_uv[:, None]).astype("<i2")
        return _encode_json(
            {"offset_uv": offset_uv.tolist(), "step_uv": step_uv.tolist()}, "samples", samples
        )

    def _encode_tile(self, identity: str, tile_index: int) -> bytes:
        """Return uint8 `levels` (descending frequencies, columns): 1 to 255, or 0 where nothing was recorded."""
        header = self._headers[identity]
        signal = self._get_signal["spectrum"](identity)
        channels = choose_bipolar_montage(header.channel_names)
        start_s = tile_index * TILE_S
        end_s = min(start_s + TILE_S, header.duration_s)
        levels = np.zeros((MAX_FREQUENCY_HZ, math.ceil((end_s - start_s) / _COLUMN_S)), np.uint8)
        for index, (segment_index, block_index) in enumerate(find_blocks(header, start_s, end_s)):
            segment = signal.segments[segment_index]
            first_column = round((segment.start_s + block_index * BLOCK_S - start_s) / _COLUMN_S)
            if index % self._stride == 0:
                block_levels = _compute_spectrogram(_read_block(signal, channels, segment_index, block_index))
            columns = np.arange(first_column, first_column + block_levels.shape[1])
            is_inside = (columns >= 0) & (columns < levels.shape[1])
            is_inside &= start_s + columns * _COLUMN_S < segment.end_s
            levels[:, columns[is_inside]] = block_levels[:, is_inside]
        return _encode_json({"column_count": levels.shape[1]}, "levels", levels[::-1])


def count_tiles(header: Header) -> int:
    return math.ceil(header.duration_s / TILE_S)


def find_blocks(header: Header, start_s: float, end_s: float) -> Iterator[tuple[int, int]]:
    """Yield the segment index and block index of each block that overlaps `start_s` to `end_s`."""
    for segment_index, segment in enumerate(map(Segment._make, header.segments_s)):
        first = max(0, math.floor((start_s - segment.start_s) / BLOCK_S))
        stop = min(segment.block_count, math.ceil((end_s - segment.start_s) / BLOCK_S))
        yield from ((segment_index, block_index) for block_index in range(first, stop))


@lru_cache(maxsize=256)
def build_layout(channels: tuple[str, ...], has_ecg: bool) -> DisplayLayout:
    """Return the montages that can be derived from `channels`."""
    bipolar = choose_bipolar_montage(channels)
    is_double_banana = 2 * len(set(bipolar) & set(DOUBLE_BANANA)) >= len(bipolar)
    weights = {"double banana" if is_double_banana else "nearest pairs": _compute_weights(channels, bipolar)}
    optional_weights = {
        "average": _compute_average_weights(channels),
        "transverse": _compute_weights(channels, find_derivable_channels(channels, _TRANSVERSE_CHANNELS)),
    }
    weights |= {name: rows for name, rows in optional_weights.items() if len(rows) >= _MIN_MONTAGE_ROW_COUNT}
    used_indices = np.flatnonzero(np.any([row for rows in weights.values() for row in rows.values()], axis=0))
    ecg_rows = [{"name": "ECG", "terms": [(len(used_indices), 1)]}] if has_ecg else []
    montages = {
        name: [{"name": label, "terms": _list_terms(row[used_indices])} for label, row in rows.items()]
        + ecg_rows
        for name, rows in weights.items()
    }
    return DisplayLayout(tuple(channels[index] for index in used_indices), montages)


def _compute_weights(channels: tuple[str, ...], derived: tuple[str, ...]) -> dict[str, np.ndarray]:
    return dict(zip(derived, compute_derivation_matrix(channels, derived), strict=True))


def _compute_average_weights(channels: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Return each electrode's weights against the mean of the largest set with a derivable common reference."""
    electrodes = " ".join(_AVERAGE_CHAINS).split()
    pairs = {reference: tuple(f"{name}-{reference}" for name in electrodes) for reference in electrodes}
    reference = max(electrodes, key=lambda name: len(find_derivable_channels(channels, pairs[name])))
    rows = zip(electrodes, compute_derivation_matrix(channels, pairs[reference]), strict=True)
    referenced = {name: row for name, row in rows if row.any() or name == reference}
    mean = np.mean(list(referenced.values()), axis=0)
    return {f"{name}-AVG": row - mean for name, row in referenced.items() if (row - mean).any()}


def _list_terms(weights: np.ndarray) -> list[tuple[int, float]]:
    return [(int(index), round(float(weights[index]), 7)) for index in np.flatnonzero(weights)]


def _encode_json(metadata: dict[str, Any], key: str, values: np.ndarray) -> bytes:
    return json.dumps(metadata | {key: base64.b64encode(values.tobytes()).decode()}).encode()


def _read_block(
    signal: Signal, channels: tuple[str, ...], segment_index: int, block_index: int
) -> np.ndarray:
    stop_tick = min((block_index + 1) * BLOCK_TICKS, signal.segments[segment_index].tick_count)
    return signal.read(channels, segment_index, block_index * BLOCK_TICKS, stop_tick)[0]


def _compute_spectrogram(microvolts: np.ndarray) -> np.ndarray:
    """Return uint8 levels (1 Hz to `MAX_FREQUENCY_HZ`, whole columns) of the channels' mean power."""
    length = _COLUMN_S * RATE_HZ
    frames = microvolts[:, : microvolts.shape[1] // length * length].reshape(len(microvolts), -1, length)
    power = (
        ((frames @ _build_fourier_basis()) ** 2).mean(axis=0).reshape(-1, MAX_FREQUENCY_HZ, 4).sum(axis=2).T
    )
    # Multiplying by the frequency compensates for the 1/f slope, so that fast rhythms are visible too.
    decibels = 10 * np.log10(power * np.arange(1, MAX_FREQUENCY_HZ + 1)[:, None] + 1e-6)
    return np.interp(decibels, _COLOUR_RANGE_DB, (1, 255)).astype(np.uint8)


@cache
def _build_fourier_basis() -> np.ndarray:
    """Return (samples, 4 * `MAX_FREQUENCY_HZ`): a Hann-windowed cosine and sine every 0.5 Hz from 1 Hz."""
    time_s = np.arange(_COLUMN_S * RATE_HZ) / RATE_HZ
    window = np.sin(np.pi * time_s / _COLUMN_S) ** 2
    angles = 2 * np.pi * np.outer(time_s, np.arange(2, 2 * MAX_FREQUENCY_HZ + 2) / 2)
    basis = np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(len(time_s), -1)
    return (basis * window[:, None] / np.sqrt(RATE_HZ * (window**2).sum())).astype(np.float32)
