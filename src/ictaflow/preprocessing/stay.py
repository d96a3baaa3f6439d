"""A stay: consecutive files on one timeline. Only this module computes file offsets and joins events."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from ictaflow.intervals import TOLERANCE_S, Interval, clip_intervals, merge_intervals, sum_durations
from ictaflow.preprocessing.signal import TICK_S, Segment

MAX_GAP_S = 60  # the longest gap that one event can cross
MAX_JOIN_DISTANCE_S = 10  # the most recorded time between two detections that are one event across a gap
_ROUNDING_S = 1e-6


class StayFile(Protocol):
    """A header, a labelled recording or a stored result."""

    @property
    def segments_s(self) -> Sequence[Sequence[float]]:
        """Return the start and end of each segment without a gap, in the file's own time."""


class SegmentPart(NamedTuple):
    """One file's segment within a segment of the stay."""

    first_tick: int
    file_index: int
    segment_index: int  # within the file


class JoinedEvent[Piece](NamedTuple):
    """An event on the stay's timeline."""

    onset_s: float
    offset_s: float
    pieces: list[tuple[int, Piece]]  # each with its file's index, in that file's own time


class Stay[File: StayFile]:
    """Files in order of time. A time in the stay is the time in a file plus that file's offset.

    A gap between files keeps its length, as a gap inside an EDF+D file does.
    """

    def __init__(self, files: Sequence[File], gaps_s: Sequence[float] | None = None) -> None:
        """`gaps_s` is the unrecorded time before each file, by default none. The first value is ignored."""
        self.files = tuple(files)
        self.gaps_s = (0.0, *(gaps_s[1:] if gaps_s else [0.0] * (len(files) - 1)))
        self.offsets_s = [0.0]
        for file, gap_s in zip(self.files[:-1], self.gaps_s[1:], strict=True):
            last = Segment(*file.segments_s[-1])
            # A signal holds whole ticks, so without a gap the next file starts after the last whole tick.
            length_s = last.end_s + gap_s if gap_s else last.start_s + last.tick_count * TICK_S
            self.offsets_s.append(self.offsets_s[-1] + length_s)
        self.durations_s = [file.segments_s[-1][1] for file in self.files]
        self.duration_s = self.offsets_s[-1] + self.durations_s[-1]
        self.segments: list[Segment] = []
        self.segment_parts: list[list[SegmentPart]] = []
        for file_index, (file, offset_s) in enumerate(zip(self.files, self.offsets_s, strict=True)):
            for segment_index, (start_s, end_s) in enumerate(file.segments_s):
                if file_index == 0 or segment_index > 0 or self.gaps_s[file_index]:
                    self.segments.append(Segment(offset_s + start_s, offset_s + start_s))
                    self.segment_parts.append([])
                first_tick = round((offset_s + start_s - self.segments[-1].start_s) / TICK_S)
                self.segment_parts[-1].append(SegmentPart(first_tick, file_index, segment_index))
                self.segments[-1] = self.segments[-1]._replace(end_s=offset_s + end_s)

    def locate_time(self, time_s: float) -> tuple[int, float]:
        """Return the index of the file that holds or precedes `time_s`, and the time in that file."""
        index = max(0, bisect_right(self.offsets_s, time_s + _ROUNDING_S) - 1)
        return index, round(time_s - self.offsets_s[index], 6)

    def split_interval(self, start_s: float, end_s: float) -> Iterator[tuple[int, Interval]]:
        """Yield the index of each file that the interval reaches, and its part in that file's own time."""
        stop = bisect_right(self.offsets_s, end_s - _ROUNDING_S)
        for index in range(self.locate_time(start_s)[0], stop):
            offset_s, duration_s = self.offsets_s[index], self.durations_s[index]
            file_end_s = min([offset_s + duration_s, *self.offsets_s[index + 1 : index + 2]])
            part_end_s = duration_s if end_s > file_end_s - _ROUNDING_S else round(end_s - offset_s, 6)
            yield index, (max(0.0, round(start_s - offset_s, 6)), part_end_s)

    def split_intervals(self, intervals: Iterable[Sequence]) -> list[list[Interval]]:
        """Return each file's parts of `intervals`, in its own time."""
        parts: list[list[Interval]] = [[] for _ in self.files]
        for interval in intervals:
            for index, part in self.split_interval(interval[0], interval[1]):
                parts[index].append(part)
        return parts

    def join_intervals(self, intervals_by_file: Iterable[Iterable[Sequence]]) -> list[Interval]:
        """Return each file's intervals on the stay's timeline, without merging any."""
        pairs = zip(self.offsets_s, intervals_by_file, strict=True)
        return [(offset_s + i[0], offset_s + i[1]) for offset_s, intervals in pairs for i in intervals]

    def split_table(self, table: Mapping[str, Any]) -> list[dict[str, np.ndarray]]:
        """Return each file's rows of a table with `start_s` and `end_s`, in its own time.

        A window belongs to the file that holds its centre, so it can start before 0 or end after the file.
        """
        columns = {name: np.asarray(table[name]) for name in table}
        centres_s = (columns["start_s"] + columns["end_s"]) / 2
        firsts = np.searchsorted(centres_s, np.array(self.offsets_s[1:]) - _ROUNDING_S).tolist()
        return [
            _shift_table({name: values[first:stop] for name, values in columns.items()}, -offset_s)
            for (first, stop), offset_s in zip(pairwise([0, *firsts, None]), self.offsets_s, strict=True)
        ]

    def join_tables(self, tables: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        """Return the files' tables, which have the same columns, as one on the stay's timeline."""
        shifted = [_shift_table(*pair) for pair in zip(tables, self.offsets_s, strict=True)]
        return {name: np.concatenate([table[name] for table in shifted]) for name in shifted[0]}

    def join_events[Piece: Sequence](
        self,
        pieces_by_file: Sequence[Iterable[Piece]],
        max_distance_s: float = MAX_JOIN_DISTANCE_S,
        unobserved: Iterable[Interval] = (),
    ) -> list[JoinedEvent[Piece]]:
        """Return whole events from each file's sorted pieces, which begin with their onset and offset.

        Two pieces are one event if they meet at a file boundary, or if a gap of up to `MAX_GAP_S` and at
        most `max_distance_s` of recorded time lie between them. `unobserved` intervals count as gaps.
        """
        gaps = merge_intervals([*((a.end_s, b.start_s) for a, b in pairwise(self.segments)), *unobserved])
        events: list[JoinedEvent[Piece]] = []
        for index, (offset_s, pieces) in enumerate(zip(self.offsets_s, pieces_by_file, strict=True)):
            for piece in pieces:
                event = JoinedEvent(offset_s + piece[0], offset_s + piece[1], [(index, piece)])
                if events and _is_continuation(events[-1], event, gaps, max_distance_s):
                    earlier = events.pop()
                    event = JoinedEvent(earlier.onset_s, event.offset_s, earlier.pieces + event.pieces)
                events.append(event)
        return events


def _is_continuation(
    earlier: JoinedEvent, later: JoinedEvent, gaps: Sequence[Interval], max_distance_s: float
) -> bool:
    distance_s = later.onset_s - earlier.offset_s
    if distance_s <= TOLERANCE_S:
        return earlier.pieces[-1][0] != later.pieces[0][0]
    if distance_s > MAX_GAP_S + max_distance_s + TOLERANCE_S:
        return False
    gap_s = sum_durations(clip_intervals(gaps, earlier.offset_s, later.onset_s))
    return 0 < gap_s <= MAX_GAP_S and distance_s - gap_s <= max_distance_s + TOLERANCE_S


def _shift_table(table: Mapping[str, Any], shift_s: float) -> dict[str, np.ndarray]:
    columns = {name: np.asarray(table[name]) for name in table}
    return columns | {name: (columns[name] + shift_s).round(6) for name in ("start_s", "end_s")}
