"""A recording's identity and labels, without its samples."""

from collections.abc import Iterable
from math import inf
from typing import Any, NamedTuple

from ictaflow.intervals import clip_intervals, sum_durations
from ictaflow.preprocessing.stay import JoinedEvent, Stay


class Seizure(NamedTuple):
    onset_s: float
    offset_s: float
    kind: str = "sz"


class Recording(NamedTuple):
    corpus: str
    name: str  # the path below the corpus's root
    person: str
    case: str  # the corpus's own id: chb21 is a case of the person chb01
    segments_s: tuple[tuple[float, float], ...]  # start and end of each segment without a gap
    channels: tuple[str, ...]
    rates_hz: tuple[float, ...]
    seizures: tuple[Seizure, ...]
    background: tuple[tuple[float, float], ...] | None = None  # None: all time outside seizures
    split: str | None = None
    age_years: int | None = None
    simulated: bool = False
    predecessor: str | None = None  # the name of the recording that this one continues
    gap_s: float = 0.0  # the unrecorded time since that one's end
    sidecars: tuple[str, ...] = ()  # the other files that determine its signal, named like `name`
    is_counted_per_file: bool = False  # SzCORE counts each file's events apart, even if it continues another

    @property
    def duration_s(self) -> float:
        """Return the time from the first sample to the last, gaps included."""
        return self.segments_s[-1][1]

    @property
    def recorded_s(self) -> float:
        return sum_durations(self.segments_s)

    @property
    def seizure_s(self) -> float:
        """Return the recorded seconds of seizure."""
        return sum_durations(
            part for segment in self.segments_s for part in clip_intervals(self.seizures, *segment)
        )

    @property
    def subject(self) -> str:
        """Return `corpus/person`: one person's part of one corpus, which has one shard."""
        return f"{self.corpus}/{self.person}"

    @classmethod
    def from_json(cls, values: list[Any]) -> Recording:
        recording = cls(*values)
        return recording._replace(
            channels=tuple(recording.channels),
            sidecars=tuple(recording.sidecars),
            seizures=tuple(Seizure(*seizure) for seizure in recording.seizures),
        )


# A piece that ends this close to its file's end, or starts this close to the start, reaches it.
_EDGE_S = 1.0


def group_stays(recordings: Iterable[Recording], max_gap_s: float = inf) -> list[Stay[Recording]]:
    """Return the stays that `predecessor` links. A gap longer than `max_gap_s` starts another stay."""
    by_name = {(recording.corpus, recording.name): recording for recording in recordings}
    successors = {}
    groups = []
    for recording in by_name.values():
        if (recording.corpus, recording.predecessor) in by_name and recording.gap_s <= max_gap_s:
            successors[recording.corpus, recording.predecessor] = recording
        else:
            groups.append([recording])
    for group in groups:
        while successor := successors.get((group[-1].corpus, group[-1].name)):
            group.append(successor)
    return [Stay(group, [recording.gap_s for recording in group]) for group in groups]


def join_seizures(stay: Stay[Recording]) -> list[JoinedEvent[Seizure]]:
    """Return the labelled seizures on the stay's timeline. Pieces that meet at a file boundary are one."""
    if stay.files[0].is_counted_per_file:
        pieces = [
            (index, seizure) for index, recording in enumerate(stay.files) for seizure in recording.seizures
        ]
        intervals = stay.join_intervals(recording.seizures for recording in stay.files)
        return [JoinedEvent(*interval, [piece]) for interval, piece in zip(intervals, pieces, strict=True)]
    edges = stay.join_intervals([(0, _EDGE_S), (end_s - _EDGE_S, end_s)] for end_s in stay.durations_s)
    return stay.join_events([recording.seizures for recording in stay.files], 0, unobserved=edges[1:-1])


def count_seizures(recordings: Iterable[Recording]) -> int:
    """Return the number of seizures, where one across consecutive files counts once."""
    return sum(len(join_seizures(stay)) for stay in group_stays(recordings))
