"""Shards: one person's recordings at 256 Hz in their own channels, written once for all folds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ictaflow.datasets.recording import Recording
from ictaflow.errors import UserError
from ictaflow.io.array_store import Arrays, ArrayStore, ArrayStoreWriter
from ictaflow.io.reader import read_header, reread_header
from ictaflow.preprocessing.blocks import open_signal
from ictaflow.preprocessing.fingerprint import SampleHasher, compute_waveform_hashes
from ictaflow.preprocessing.signal import TICK_S, Block, Signal, Span, make_spans
from ictaflow.progress import log, track_progress

_HASHED_BLOCK_COUNT = 240  # the blocks of each recording that the duplicate check compares
_MIN_SHARED_FRACTION = 0.25  # of the shorter recording's waveform hashes
_MAX_RECORDINGS_PER_HASH = 50  # bounds the number of pairs


def write_shard(
    path: Path, files: Mapping[str, Path], segments_s: Mapping[str, Sequence[Sequence[float]]] | None = None
) -> None:
    """Write recordings to one shard, each with the segments that its labels assume. Both are keyed by name."""
    writer = ArrayStoreWriter(path, "lz4")
    entries = {}
    for name, file in track_progress(files.items(), "recordings"):
        header = reread_header(file, segments_s[name]) if segments_s else read_header(file)
        signal, notes = open_signal(header)
        first_row = writer.row_count
        sample_hasher = SampleHasher()
        hashes: set[int] = set()
        faulty_ticks = 0
        for segment_index, segment in enumerate(signal.segments if signal.channels else []):
            for block_index in range(segment.block_count):
                block = signal.read_block(segment_index, block_index)
                writer.append(_StoredBlock.from_block(block)._asdict())
                sample_hasher.add_block(block)
                faulty_ticks += int((block.faulty.mean(axis=0) > 0.5).sum())
                if writer.row_count - first_row <= _HASHED_BLOCK_COUNT:
                    hashes |= compute_waveform_hashes(block)
        if faulty_ticks:
            notes.append(f"most channels are flat or saturated for {faulty_ticks * TICK_S:g} s")
        for note in notes:
            log.debug("%s: %s", file, note)
        entries[name] = {
            "channels": signal.channels,
            "spans_s": header.segments_s,
            "first_row": first_row,
            "notes": notes,
            "sha256": str(sample_hasher),
            "marks": sorted(hashes),
        }
    writer.close(entries)


class _StoredBlock(Block):
    """A block whose `digital` holds the samples' low and high bytes apart, both signed.

    Only the high bytes compress, so LZ4 on these planes outperforms a slower codec on whole samples.
    """

    @classmethod
    def from_block(cls, block: Block) -> _StoredBlock:
        planes = [block.digital, (block.digital + np.int16(128)) >> 8]
        return cls(np.stack(planes, dtype=np.int8, casting="unsafe"), block.scale, block.faulty)

    def get_samples(self, channels: np.ndarray | slice, part: slice) -> np.ndarray:
        low, high = self.digital
        joined = np.multiply(high[channels, part], 256, dtype=np.int16)
        return np.add(joined, low[channels, part], out=joined)


class Shard:
    def __init__(self, path: Path) -> None:
        self._store = ArrayStore(path)
        self.recordings = self._store.index

    def open_signal(self, name: str) -> Signal:
        entry = self.recordings[name]

        def read_block(segment: int, index: int) -> Block:
            return _StoredBlock(**self._store.read(first_rows[segment] + index))

        signal = Signal(entry["channels"], entry["spans_s"], read_block)
        first_rows = list(accumulate((s.block_count for s in signal.segments), initial=entry["first_row"]))
        return signal


def check_no_shared_signals(shards: Iterable[Path], roots: Mapping[str, str]) -> None:
    """Raise UserError if two persons' shards, each at `corpus/person.parquet`, share a recording."""
    hashes = {
        (path.stem, f"{roots[path.parent.name]}/{name}"): np.array(entry["marks"], np.uint32)
        for path in shards
        for name, entry in Shard(path).recordings.items()
    }
    # Nearly every hash occurs once, and a list for each would take a hundred times the memory.
    ordered = np.sort(np.concatenate([np.empty(0, np.uint32), *hashes.values()]))
    repeated = set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())
    keys_by_hash = defaultdict(list)
    for key, recording_hashes in hashes.items():
        for waveform_hash in repeated.intersection(recording_hashes.tolist()):
            keys_by_hash[waveform_hash].append(key)
    pairs = (
        pair for keys in keys_by_hash.values() for pair in combinations(keys[:_MAX_RECORDINGS_PER_HASH], 2)
    )
    leaks = [
        f"{first[1]} ({first[0]}) and {second[1]} ({second[0]}) hold the same signal under two persons (data leakage)"
        for (first, second), count in Counter(pairs).items()
        if first[0] != second[0]
        and count >= max(2, _MIN_SHARED_FRACTION * min(len(hashes[first]), len(hashes[second])))
    ]
    if leaks:
        raise UserError("\n".join(leaks))


class CachedRecording(NamedTuple):
    recording: Recording
    shard: Shard
    prepared_store: ArrayStore | None

    def open_signal(self) -> Signal:
        return self.shard.open_signal(self.recording.name)

    def read_prepared(self, span_index: int) -> Arrays:
        assert self.prepared_store is not None
        return self.prepared_store.read(self.prepared_store.index[self.recording.name] + span_index)


def open_cached_recordings(
    recordings: Sequence[Recording], shard: Path, prepared: Path | None
) -> list[CachedRecording]:
    """Return one person's recordings in one corpus, with their shard and prepared input."""
    opened_shard = Shard(shard)
    store = ArrayStore(prepared) if prepared else None
    return [CachedRecording(recording, opened_shard, store) for recording in recordings]


def write_prepared(
    path: Path, shard: Path, window_s: float, hop_s: float, prepare: Callable[[Signal, Span], Arrays]
) -> None:
    """Cache a detector's input: a row for every span of every recording in the shard that has EEG channels."""
    opened_shard = Shard(shard)
    writer = ArrayStoreWriter(path)
    first_rows = {}
    for name in track_progress(opened_shard.recordings, "recordings"):
        signal = opened_shard.open_signal(name)
        first_rows[name] = writer.row_count
        for span in make_spans(signal.segments, window_s, hop_s) if signal.channels else []:
            writer.append(prepare(signal, span))
    writer.close(first_rows)


def get_sample_digests(sources: Iterable[CachedRecording]) -> dict[str, str]:
    """Return the SHA-256 of each recording's samples, by corpus and name."""
    return {
        f"{recording.corpus}/{recording.name}": shard.recordings[recording.name]["sha256"]
        for recording, shard, _ in sources
    }


class SelectedWindows(NamedTuple):
    """Some windows of one span."""

    span_index: int
    span: Span
    windows: np.ndarray

    def iter_runs(self) -> Iterator[Span]:
        """Yield the runs of consecutive windows as spans."""
        for run in np.split(self.windows, np.flatnonzero(np.diff(self.windows) > 1) + 1):
            yield self.span.slice_windows(int(run[0]), len(run))


def select_windows(spans: Sequence[Span], mask: np.ndarray) -> Iterator[SelectedWindows]:
    """Yield each span's windows that are true in `mask`, which has an entry per window of the recording."""
    first_window = 0
    for index, span in enumerate(spans):
        if len(windows := np.flatnonzero(mask[first_window : first_window + span.windows])):
            yield SelectedWindows(index, span, windows)
        first_window += span.windows


def sample_evenly(
    sources: Sequence[CachedRecording],
    get_eligible: Callable[[CachedRecording], np.ndarray],
    max_count: int,
    run_length: int,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return a mask for each source: at most `max_count` eligible windows, shared evenly among persons.

    Windows are drawn in runs of `run_length`, which touch fewer blocks of a shard than single ones would.
    """
    masks = [get_eligible(source) for source in sources]
    indices_by_person = defaultdict(list)
    for index, source in enumerate(sources):
        indices_by_person[source.recording.person].append(index)
    counts = {
        person: sum(int(masks[index].sum()) for index in indices)
        for person, indices in indices_by_person.items()
    }
    for person_index, person in enumerate(sorted(counts, key=lambda person: counts[person])):
        quota = min(counts[person], max_count // (len(counts) - person_index))
        max_count -= quota
        starts = rng.permutation(np.arange(0, counts[person], run_length))
        order = (starts[:, None] + np.arange(run_length)).ravel()
        selected_mask = np.zeros(counts[person], bool)
        selected_mask[order[order < counts[person]][:quota]] = True
        for index in indices_by_person[person]:
            count = int(masks[index].sum())
            masks[index][masks[index].copy()], selected_mask = selected_mask[:count], selected_mask[count:]
    return masks


def get_window_times(spans: Sequence[Span]) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and end in seconds of all windows of the spans."""
    return np.concatenate([[], *(s.start_s for s in spans)]), np.concatenate([[], *(s.end_s for s in spans)])
