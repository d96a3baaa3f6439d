"""The current results of an output directory, grouped into stays with whole events."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from ictaflow.detection.result_store import StoredResult
from ictaflow.inference.events import Event
from ictaflow.intervals import complement_intervals, sum_durations
from ictaflow.preprocessing.stay import MAX_JOIN_DISTANCE_S, JoinedEvent, Stay
from ictaflow.preprocessing.stay_grouping import compute_gaps


class StayResult(Stay[StoredResult]):
    def __init__(self, results: Sequence[StoredResult]) -> None:
        results = sorted(results, key=lambda result: result.record.clock_interval)
        records = [result.record for result in results]
        super().__init__(results, compute_gaps([r.clock_interval for r in records]))
        self.start = records[0].clock_start
        self.analysed = self.join_intervals(complement_intervals(r.unanalysed, r.duration_s) for r in records)
        self.analysed_s = sum_durations(self.analysed)
        # The windows across a file boundary have no score if one of the files was archived too early.
        unscored_edges = [
            [
                i
                for i in r.unanalysed
                if (i[0] == 0 or i[1] == r.duration_s) and i[1] - i[0] <= MAX_JOIN_DISTANCE_S
            ]
            for r in records
        ]
        self.events = self.join_events(
            [r.events for r in records], unobserved=self.join_intervals(unscored_edges)
        )

    def get_clock_time(self, time_s: float) -> datetime | None:
        """Return the clock time at `time_s` by the header of the file that holds it."""
        index, file_time_s = self.locate_time(time_s)
        start = self.files[index].record.clock_start
        return start + timedelta(seconds=file_time_s) if start else None


def group_results(results: Sequence[StoredResult]) -> list[StayResult]:
    """Return the stays in the order of their first files' names."""
    by_stay = defaultdict(list)
    for result in results:
        by_stay[result.record.stay].append(result)
    return sorted(map(StayResult, by_stay.values()), key=lambda stay: stay.files[0].name.as_posix())


def get_event_fields(stay: StayResult, event: JoinedEvent[Event]) -> dict:
    """Return the values that `events.csv` and the summary give for a whole event."""
    (first_index, first_piece), (last_index, last_piece) = event.pieces[0], event.pieces[-1]
    strongest = max((piece for _, piece in event.pieces), key=lambda piece: piece.confidence)
    last_start = stay.files[last_index].record.clock_start
    return {
        "first_result": stay.files[first_index],
        "last_result": stay.files[last_index],
        "onset_s": first_piece.onset_s,
        "duration_s": event.offset_s - event.onset_s,
        "end": last_start and last_start + timedelta(seconds=last_piece.offset_s),
        "confidence": strongest.confidence,
        "channels": strongest.channels,
    }
