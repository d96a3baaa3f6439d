"""A bounded sample of labelled stays: the time around seizure onsets first, then evenly from the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ictaflow.datasets.corpus import Corpus
from ictaflow.datasets.recording import Recording, Seizure, group_stays
from ictaflow.intervals import Interval, clip_intervals, find_true_runs
from ictaflow.preprocessing.signal import BLOCK_S, Signal, find_overlapping_windows
from ictaflow.preprocessing.stay import Stay
from ictaflow.preprocessing.stay_signal import StaySignal

_BEFORE_ONSET_S = 360  # enough for a full baseline
_AFTER_ONSET_S = 240
_RUN_BLOCKS = 30  # blocks are sampled in runs of this length


class Excerpt(NamedTuple):
    """Consecutive blocks of one segment of a stay."""

    corpus: Corpus
    stay: Stay[Recording]
    segment_index: int
    first_block: int
    stop_block: int

    @property
    def interval_s(self) -> Interval:
        """Return the start and end on the stay's timeline."""
        start_s, end_s = self.stay.segments[self.segment_index]
        return start_s + self.first_block * BLOCK_S, min(end_s, start_s + self.stop_block * BLOCK_S)

    @property
    def files(self) -> list[Recording]:
        return [self.stay.files[index] for index, _ in self.stay.split_interval(*self.interval_s)]

    @property
    def recording(self) -> Recording:
        """Return the excerpt as a labelled recording that starts at 0 s."""
        start_s, end_s = self.interval_s
        intervals = clip_intervals(list_seizure_intervals(self.stay), start_s, end_s)
        seizures = tuple(Seizure(onset_s - start_s, offset_s - start_s) for onset_s, offset_s in intervals)
        return self.files[0]._replace(segments_s=((0, end_s - start_s),), seizures=seizures, predecessor=None)

    def open_signal(self) -> Signal:
        """Return a new signal on each call, so that its cached samples are freed after use."""
        headers = [self.corpus.headers[recording.name] for recording in self.stay.files]
        signal = StaySignal.from_headers(self.stay, headers).get_signal(self.files[0].channels)
        return Signal(
            signal.channels,
            self.recording.segments_s,
            lambda _, index: signal.read_block(self.segment_index, self.first_block + index),
        )


def list_seizure_intervals(stay: Stay[Recording]) -> list[Interval]:
    return stay.join_intervals(recording.seizures for recording in stay.files)


def choose_excerpts(corpus: Corpus, recordings: Sequence[Recording], max_duration_s: float) -> list[Excerpt]:
    """Return excerpts of at most `max_duration_s` in total. Up to half of that is reserved for seizure onsets."""
    segments = [(stay, index) for stay in group_stays(recordings) for index in range(len(stay.segments))]
    onset_masks = [_find_blocks_near_onsets(stay, index) for stay, index in segments]
    is_near_onset = np.concatenate(onset_masks)
    max_blocks = int(max_duration_s / BLOCK_S)
    is_selected = np.zeros(len(is_near_onset), bool)
    is_selected[_sample_runs(np.flatnonzero(is_near_onset), max_blocks // 2)] = True
    is_selected[_sample_runs(np.flatnonzero(~is_selected), max_blocks - int(is_selected.sum()))] = True
    segment_masks = np.split(is_selected, np.cumsum([len(mask) for mask in onset_masks])[:-1])
    return [
        Excerpt(corpus, stay, index, first, stop)
        for (stay, index), mask in zip(segments, segment_masks, strict=True)
        for first, stop in find_true_runs(mask)
    ]


def _find_blocks_near_onsets(stay: Stay[Recording], segment_index: int) -> np.ndarray:
    """Return a mask over the segment's blocks."""
    segment = stay.segments[segment_index]
    starts_s = segment.start_s + BLOCK_S * np.arange(segment.block_count)
    onsets_s = [onset_s for onset_s, _ in list_seizure_intervals(stay)]
    intervals = [(onset_s - _BEFORE_ONSET_S, onset_s + _AFTER_ONSET_S) for onset_s in onsets_s]
    return find_overlapping_windows(starts_s, starts_s + BLOCK_S, intervals)


def _sample_runs(blocks: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` of `blocks`, in evenly spaced runs."""
    if len(blocks) <= max_count:
        return blocks
    run_length = min(max_count, _RUN_BLOCKS)
    firsts = np.linspace(0, len(blocks) - run_length, max_count // run_length).astype(int)
    return blocks[(firsts[:, None] + np.arange(run_length)).ravel()]
