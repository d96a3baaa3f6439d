"""SzCORE's events, in one file and across consecutive files."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from ictaflow.metrics.events import FileEvents, classify_events, count_events, count_samples, join_file_events
from ictaflow.preprocessing.stay import Stay

DURATION_S = 3000
intervals = st.lists(
    st.tuples(st.integers(0, DURATION_S - 1), st.integers(1, 700)).map(lambda pair: (pair[0], sum(pair))),
    max_size=6,
)


def clip_events(events, start_s, end_s):
    inside = [(max(onset_s, start_s), min(offset_s, end_s)) for onset_s, offset_s in events]
    return [(onset_s - start_s, offset_s - start_s) for onset_s, offset_s in inside if onset_s < offset_s]


@given(intervals, intervals, st.sets(st.integers(1, DURATION_S - 1), max_size=5))
def test_cut_recording_has_uncut_counts(seizures, detections, cuts_s):
    files = [
        FileEvents(
            clip_events(seizures, start_s, end_s), clip_events(detections, start_s, end_s), end_s - start_s
        )
        for start_s, end_s in pairwise([0, *sorted(cuts_s), DURATION_S])
    ]
    assert count_events(*join_file_events(files)) == count_events(seizures, detections, DURATION_S)
    assert count_samples(*join_file_events(files)) == count_samples(seizures, detections, DURATION_S)


def test_seizure_across_files_with_fractional_durations_is_one_event():
    files = [FileEvents([(90, 100.6)], [], 100.6), FileEvents([(0, 10)], [(2, 5)], 50.2)]
    assert join_file_events(files) == ([(90, 110)], [(102, 105)], 150)


@given(intervals, intervals)
def test_classified_events_match_counts(seizures, detections):
    outcomes = classify_events(seizures, detections, DURATION_S)
    counts = count_events(seizures, detections, DURATION_S)
    assert list(map(len, outcomes)) == [
        counts.true_positive_count,
        counts.reference_count - counts.true_positive_count,
        counts.false_positive_count,
    ]


def test_grid_time_is_located_in_its_file():
    grid = Stay([FileEvents([], [], 100.9), FileEvents([], [], 50.5)])
    assert list(map(grid.locate_time, (0, 99, 100, 150))) == [(0, 0), (0, 99), (1, 0), (1, 50)]
