"""Hashes of a recording's content. Stored models and reviews hold them, so their bytes must never change."""

import hashlib
import zlib

import numpy as np
from zlib_ng import zlib_ng

from ictaflow.io.header import Header
from ictaflow.preprocessing.signal import Block, Signal


class SampleHasher:
    """The SHA-256 of a recording's preprocessed blocks, which is what a manifest's `inputs` holds."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()

    def add_block(self, block: Block) -> None:
        self._digest.update(block.digital.data)
        self._digest.update(block.scale.data)

    def __str__(self) -> str:
        return self._digest.hexdigest()


def hash_samples(signal: Signal, max_block_count: int | None = None) -> str | None:
    """Return the `SampleHasher` digest of all blocks, or of `max_block_count` evenly spaced ones.

    It is None if they are all faulty, since flat recordings of different persons are identical.
    """
    indices = [
        (segment, block) for segment, s in enumerate(signal.segments) for block in range(s.block_count)
    ]
    if max_block_count and len(indices) > max_block_count:
        indices = [indices[index] for index in np.linspace(0, len(indices) - 1, max_block_count).astype(int)]
    hasher = SampleHasher()
    has_eeg = False
    for segment_index, block_index in indices:
        block = signal.read_block(segment_index, block_index)
        hasher.add_block(block)
        has_eeg |= not block.faulty.all()
    return str(hasher) if has_eeg else None


_PATTERN_SAMPLES = 256
_PREFIX_SAMPLES = 48
_SHIFTED_PREFIX_INDICES = np.arange(8)[:, None] + np.arange(_PREFIX_SAMPLES)
_MIN_CHANGE_COUNT = 100
_MIN_EXTREMUM_COUNT = 16


def compute_waveform_hashes(block: Block) -> set[int]:
    """Return a hash of the second after each channel's steepest step.

    The hashes are anchored in the content, so a copy with other labels, gain or length shares most of them.
    """
    usable = block.digital[~block.faulty.all(axis=1)]
    if usable.shape[1] <= _PATTERN_SAMPLES + 1:
        return set()
    steps = np.subtract(usable[:, 1:], usable[:, :-1], dtype=np.int32)
    anchors = np.abs(steps[:, :-_PATTERN_SAMPLES]).argmax(axis=1)
    patterns = map(_extract_pattern, usable, steps, anchors.tolist(), strict=True)
    return {zlib.crc32(pattern.tobytes()) for pattern in patterns if pattern is not None}


def _extract_pattern(samples: np.ndarray, steps: np.ndarray, anchor: int) -> np.ndarray | None:
    """Return an array that identifies the second after `anchor`, or None if that second is not distinctive."""
    second = slice(anchor, anchor + _PATTERN_SAMPLES)
    if np.count_nonzero(steps[second]) < _MIN_CHANGE_COUNT:
        return None
    polarity = np.sign(steps[anchor])
    is_rise = steps > 0 if polarity > 0 else steps < 0
    if not _is_prefix_repeated(is_rise, anchor):
        return is_rise[second]
    if samples.tobytes().count(samples[anchor : anchor + _PREFIX_SAMPLES].tobytes()) > 1:
        return None  # a calibration signal
    # Hum or another periodic artefact gives the same rises and falls in other persons' recordings.
    # The EEG still determines the rank order of the samples and, under a slow artefact, the exact steps.
    if np.count_nonzero(np.diff(is_rise[second])) >= _MIN_EXTREMUM_COUNT:
        return np.argsort(polarity * samples[second], kind="stable")
    return polarity * steps[second]


def _is_prefix_repeated(is_rise: np.ndarray, anchor: int) -> bool:
    """Return whether the rises after the anchor occur again. Packed bits are searched, at all eight shifts."""
    packed = np.packbits(is_rise).tobytes()
    prefixes = np.packbits(is_rise[anchor + _SHIFTED_PREFIX_INDICES], axis=1)
    return sum(packed.count(prefix.tobytes()) for prefix in prefixes) > 1


def hash_recording(header: Header, until_s: float | None = None) -> str:
    """Return a digest of every sample and its time, whatever the file's path, header text and annotations.

    With `until_s`, it is the digest that a growing recording had when it ended there.
    Each piece is reduced to its CRC, which zlib-ng computes ten times as fast as zlib does.
    """
    segments_s = np.array(header.segments_s)
    end_s = header.duration_s if until_s is None else until_s
    earlier_s = np.minimum(segments_s[segments_s[:, 0] < end_s], end_s)
    digest = hashlib.sha256(np.round(earlier_s, 3).tobytes())
    fraction = float(np.diff(earlier_s).sum() / np.diff(segments_s).sum())
    for piece in header.source.iter_sample_chunks(fraction):
        digest.update(zlib_ng.crc32(piece.data).to_bytes(4))
    return digest.hexdigest()[:20]


type PrefixHash = tuple[float, str]  # a length in seconds, and `hash_recording` until then


def hash_prefix(header: Header) -> PrefixHash:
    """Return a hash of up to the first minute, which tells a growing recording from another under its name."""
    length_s = min(60, header.segments_s[0][1])
    return length_s, hash_recording(header, length_s)


def matches_prefix(prefix_hash: PrefixHash, header: Header) -> bool:
    length_s, expected = prefix_hash
    return length_s <= header.duration_s and hash_recording(header, length_s) == expected
