"""Labelled recordings with their scores: the stored table, and a stay's alarms and event counts."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ictaflow.channels.montage import Layout
from ictaflow.datasets.recording import Recording, group_stays
from ictaflow.files import encode_utf8
from ictaflow.io.array_store import open_arrow_file
from ictaflow.metrics.events import EventCounts, FileEvents, count_events, join_file_events
from ictaflow.postprocessing import OperatingPoint, Timeline
from ictaflow.preprocessing.signal import label_windows
from ictaflow.preprocessing.stay import MAX_GAP_S, Stay

Columns = Mapping[str, Any]  # an array for each name, with a row for each window
DetectionsByFile = Sequence[Sequence[Sequence[float]]]  # onsets and offsets, in each file's own time

_ID_COLUMNS = ("corpus", "person", "recording")
_FLAG_COLUMNS = ("is_intact", "analysed")  # from `Scorer.score_stay` and `Model.score_stay`


def write_labelled_scores(
    path: Path, tables: Iterable[tuple[Recording, Any]], score_columns: Sequence[str]
) -> None:
    """Write each recording's times, `score_columns` and dropout flags, with its identity and labels."""
    arrow_tables = (_to_arrow(recording, table, score_columns) for recording, table in tables)
    first = next(arrow_tables)
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for table in arrow_tables:
            writer.write_table(table)


def _to_arrow(recording: Recording, table: Columns, score_columns: Sequence[str]) -> pa.Table:
    row_count = len(table["start_s"])
    ids = zip(_ID_COLUMNS, (recording.corpus, recording.person, recording.name), strict=True)
    indices = np.zeros(row_count, np.int32)
    missing = np.full(row_count, np.nan)
    columns = {
        **{name: pa.DictionaryArray.from_arrays(indices, [encode_utf8(text).decode()]) for name, text in ids},
        **{name: np.asarray(table[name], float) for name in ("start_s", "end_s")},
        **{name: np.asarray(table.get(name, missing), np.float32) for name in score_columns},
        **{name: np.asarray(table[name], bool) for name in _FLAG_COLUMNS if name in table},
        "seizure": label_windows(table["start_s"], table["end_s"], recording.seizures),
    }
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})


def read_labelled_scores(path: Path, recordings: Sequence[Recording]) -> list[tuple[Recording, Columns]]:
    """Return each recording of the stays in `path`, with the rows of the windows whose centres it contains."""
    with open_arrow_file(path) as source:
        table = pq.read_table(source, use_threads=False).to_pandas()
    rows = table.groupby(["corpus", "recording"], observed=True).indices
    columns = {name: table[name].to_numpy() for name in table if name not in _ID_COLUMNS}
    tables: list[tuple[Recording, Columns]] = []
    for stay in group_stays(recordings):
        rows_by_file = [rows.get((file.corpus, encode_utf8(file.name).decode()), []) for file in stay.files]
        if any(map(len, rows_by_file)):
            for file, file_rows in zip(stay.files, rows_by_file, strict=True):
                tables.append((file, {name: values[file_rows] for name, values in columns.items()}))
    return tables


def make_timeline(table: Columns, score_column: str, hop_s: float) -> Timeline:
    is_scored = ~np.isnan(table[score_column])
    return Timeline(table["start_s"], table["end_s"], is_scored, hop_s, table.get("stay_index"))


class LabelledStay(Stay[Recording]):
    """Consecutive labelled recordings, whose detections are counted by SzCORE's rules."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        super().__init__(recordings, [recording.gap_s for recording in recordings])
        self.is_counted_per_file = recordings[0].is_counted_per_file

    def split_detections(self, detections: Iterable[Sequence[float]]) -> DetectionsByFile:
        """Return each file's parts of `detections`, rounded as in an events file."""
        return [np.round(parts, 2).tolist() for parts in self.split_intervals(detections)]

    def list_file_events(self, detections: DetectionsByFile) -> list[FileEvents]:
        pairs = zip(self.files, detections, strict=True)
        return [FileEvents(file.seizures, intervals, file.duration_s) for file, intervals in pairs]

    def list_scoring_units(self, detections: DetectionsByFile) -> list[FileEvents]:
        """Return the parts whose events are counted separately: each file, or all files as one."""
        files = self.list_file_events(detections)
        return files if self.is_counted_per_file else [join_file_events(files)]

    def count_events(self, detections: DetectionsByFile) -> EventCounts:
        return EventCounts.sum_counts(count_events(*unit) for unit in self.list_scoring_units(detections))


class ScoredFile(NamedTuple):
    """One recording and its table of scores, at an operating point."""

    recording: Recording
    table: Any  # `Columns` in the file's own time
    point: OperatingPoint
    hop_s: float
    is_readable: bool = True  # False if the recording has too few of the model's channels


class ScoredStay(LabelledStay):
    """A stay with its smoothed scores. Its arrays have a row for each window."""

    def __init__(self, scored_files: Sequence[ScoredFile]) -> None:
        super().__init__([file.recording for file in scored_files])
        self.scored_files = scored_files
        self.point = scored_files[0].point
        self.table = self.join_tables([file.table for file in scored_files])
        self.labels = self.table["seizure"]
        self.scores = self.table["score"]
        self.timeline = make_timeline(self.table, "score", scored_files[0].hop_s)
        self.alarm_levels = self.timeline.compute_alarm_levels(self.scores, self.point)
        self.alarms = self.find_alarms(self.point.threshold)
        self.is_analysed = self.find_analysed_windows(self.alarms)
        self.analysed_s = self.timeline.measure_duration_s(self.is_analysed)  # the denominator of every rate
        # Unanalysed background would count as true negatives, so window metrics leave it out.
        self.is_in_window_metrics = self.labels | self.is_analysed

    @cached_property
    def detections(self) -> DetectionsByFile:
        return self.extract_detections(self.alarms)

    def find_alarms(self, threshold: float) -> np.ndarray:
        return self.alarm_levels >= np.float32(threshold)

    def find_analysed_windows(self, alarms: np.ndarray) -> np.ndarray:
        """Return the scored windows that are free of dropouts or in alarm, as `detect` reports them."""
        return self.timeline.is_scored & (self.table.get("analysed", True) | alarms)

    def extract_detections(self, alarms: np.ndarray) -> DetectionsByFile:
        return self.split_detections(self.timeline.find_intervals(alarms))

    def resample_to_seconds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the label and the score of each counted second, on which detectors are compared."""
        tables = []
        for file in self.files:
            time_s = np.concatenate([np.arange(start_s + 0.5, end_s) for start_s, end_s in file.segments_s])
            labels = label_windows(time_s, time_s, file.seizures)
            tables.append({"start_s": time_s, "end_s": time_s, "seizure": labels})
        seconds = self.join_tables(tables)
        rows = (np.searchsorted(self.timeline.covered_start_s, seconds["start_s"], "right") - 1).clip(0)
        is_covered = seconds["start_s"] < self.timeline.covered_end_s[rows]
        is_counted = seconds["seizure"] | (is_covered & self.is_analysed[rows])
        return seconds["seizure"][is_counted], np.where(is_covered, self.scores[rows], np.nan)[is_counted]


def group_scored_stays(scored_files: Iterable[ScoredFile]) -> list[ScoredStay]:
    """Return the stays, split at every gap that is too long for an event to cross."""
    by_name = {(file.recording.corpus, file.recording.name): file for file in scored_files}
    stays = group_stays((file.recording for file in by_name.values()), MAX_GAP_S)
    return [ScoredStay([by_name[file.corpus, file.name] for file in stay.files]) for stay in stays]


def read_scored_files(
    manifest: Mapping[str, Any], recordings: Sequence[Recording], scores_path: Path
) -> list[ScoredFile]:
    """Return the recordings with their rows of `scores_path`, at the operating point of `manifest`."""
    point = OperatingPoint.from_json(manifest["operating_point"])
    layout = Layout.from_json(manifest["layout"])
    return [
        ScoredFile(recording, table, point, manifest["hop_s"], layout.can_read(recording.channels))
        for recording, table in read_labelled_scores(scores_path, recordings)
    ]
