"""Each recording's detections: any detector's SzCORE events, and `detect`'s scores where they exist."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ictaflow.datasets.bids import read_events
from ictaflow.datasets.corpus import collect_errors
from ictaflow.datasets.vocabulary import Vocabulary
from ictaflow.detection.records import DetectionRecord, matches_recording, read_record, read_scores
from ictaflow.detection.result_store import SCORES_SUFFIX, ResultStore, StoredResult
from ictaflow.detectors.scoring import ScoreTable
from ictaflow.errors import UserError
from ictaflow.intervals import Interval, sum_durations
from ictaflow.io.header import Header

_DURATION_TOLERANCE_S = 1
_MIN_REPORTED_UNANALYSED_S = 5
_MIN_EVENT_S = 0.5  # a shorter event is extended, since it could not be exported
_MIN_ANALYSED_FRACTION = 0.5  # below this, a recording without events is not exported as seizure-free
_PEAKS_PER_HOUR = 5
_MIN_PEAK_DISTANCE_S = 30  # from other peaks and from detections
_MAX_PEAK_RADIUS_S = 15
_MIN_CURVE_STEP_S = 1


class Candidate(NamedTuple):
    """A detection or a score peak, in its recording's time."""

    onset_s: float
    offset_s: float
    confidence: float | None
    channels: tuple[str, ...] = ()
    note: str = ""


class ScoreCurve(NamedTuple):
    step_s: float
    levels: np.ndarray  # uint8: the maximum score in each step, scaled so that 255 is 1


class DetectorOutput(NamedTuple):
    detections: list[Candidate]  # sorted by onset
    unanalysed_s: list[Interval]
    is_analysed: bool
    warnings: list[str]
    peaks: Sequence[Candidate] = ()  # the highest scores outside the detections
    curve: ScoreCurve | None = None
    threshold: float | None = None
    model_description: str = ""


class DetectionReader:
    """Reads a detector's output directory, or one recording's events file. Superseded results are ignored."""

    def __init__(self, path: Path, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._events_path = None if path.is_dir() else path
        self._store = ResultStore(path.parent if self._events_path else path)
        if self._events_path:
            result = self._store.read_result(_get_scores_path(path))
            self.results = [result] if result else []
        else:
            self.results = self._store.list_current_results()

    def read_outputs(
        self, sample_hashes: Mapping[Header, str], directory: Path, errors: list[str]
    ) -> dict[Header, DetectorOutput]:
        """Return the output for each recording below `directory`. Invalid outputs add to `errors` instead."""
        outputs = {}
        missing_messages = []
        for header, sample_hash in sample_hashes.items():
            default_path = (
                self._events_path or self._store.get_paths(header.path.relative_to(directory)).events
            )
            with collect_errors(errors):
                has_record = read_record(_get_scores_path(default_path)) is not None
                if default_path.exists() and not has_record:  # another tool's SzCORE file
                    detections = self._read_detections(default_path, header, header.duration_s)
                    outputs[header] = DetectorOutput(detections, [], True, [])
                elif result := self._find_result(header, sample_hash, _get_scores_path(default_path)):
                    outputs[header] = self._read_result(header, result)
                elif has_record:
                    raise UserError(
                        f"{default_path}: was detected in another recording than {header.path}, "
                        "or is superseded; run detect again"
                    )
                else:
                    outputs[header] = _build_unanalysed_output(header, None)
                    missing_messages.append(f"{default_path}: missing; run detect on the same path as review")
        if len(missing_messages) == len(outputs):
            raise UserError("\n".join([*errors, *missing_messages]))
        return outputs

    def _find_result(self, header: Header, sample_hash: str, default_path: Path) -> StoredResult | None:
        """Return the current result of a recording, which may have been renamed, moved or extended since."""
        inode = header.path.stat().st_ino

        def compute_rank(result: StoredResult) -> tuple[bool, bool, bool]:
            record = result.record
            return (
                record.clock_start == header.start,
                result.scores_path == default_path,
                record.inode == inode,
            )

        matches = [result for result in self.results if result.record.identity == sample_hash] or [
            result
            for result in self.results  # `matches_recording` reads the samples, so few results are tried
            if (result.scores_path == default_path or result.record.inode == inode)
            and matches_recording(result.record, header)
        ]
        return max(matches, key=compute_rank, default=None)

    def _read_result(self, header: Header, result: StoredResult) -> DetectorOutput:
        record = result.record
        stem = result.scores_path.name.removesuffix(SCORES_SUFFIX)
        events_path = self._events_path or result.scores_path.with_name(f"{stem}_events.tsv")
        if not events_path.exists():
            return _build_unanalysed_output(header, record.error)
        detections = self._read_detections(events_path, header, record.duration_s)
        unanalysed_s = list(record.unanalysed)
        if header.duration_s > record.duration_s + _DURATION_TOLERANCE_S:  # the file has grown since
            unanalysed_s.append((record.duration_s, header.duration_s))
        recorded_s = sum_durations(header.segments_s)
        analysed_s = header.duration_s - sum_durations(unanalysed_s)
        scores = read_scores(result.scores_path)
        return DetectorOutput(
            detections=detections,
            unanalysed_s=unanalysed_s,
            is_analysed=analysed_s >= _MIN_ANALYSED_FRACTION * recorded_s,
            warnings=_format_warnings(record, recorded_s, analysed_s),
            peaks=find_score_peaks(scores, detections, header.duration_s),
            curve=_compute_score_curve(scores, header.duration_s),
            threshold=record.threshold,
            model_description=record.model,
        )

    def _read_detections(self, path: Path, header: Header, duration_s: float) -> list[Candidate]:
        """Return the events in a file that was written for the first `duration_s` of a recording."""
        table = read_events(path, self._vocabulary)
        last_offset_s = max((seizure.offset_s for seizure in table.seizures), default=0)
        difference_s = max(abs((table.duration_s or duration_s) - duration_s), last_offset_s - duration_s)
        if difference_s > _DURATION_TOLERANCE_S:
            raise UserError(f"{path}: does not fit {header.path}, which lasts {header.duration_s:g} s")
        detections = []
        for seizure, row in zip(table.seizures, table.rows, strict=True):
            cells = {column: text for column, text in row.items() if text != "n/a"}
            onset_s = max(0, min(seizure.onset_s, duration_s - _MIN_EVENT_S))
            offset_s = round(min(max(seizure.offset_s, onset_s + _MIN_EVENT_S), duration_s), 6)
            is_numeric = re.fullmatch(r"\d*\.?\d+(e-\d+)?", cells.get("confidence", ""))
            confidence = float(cells["confidence"]) if is_numeric else None
            channels = tuple(name.strip() for name in cells.get("channels", "").split(",") if name.strip())
            detections.append(Candidate(onset_s, offset_s, confidence, channels, cells.get("note", "")))
        return sorted(detections, key=lambda detection: detection.onset_s)


def find_score_peaks(
    scores: ScoreTable, detections: Sequence[Sequence], duration_s: float
) -> list[Candidate]:
    """Return the highest peaks away from `detections`, highest first, each with its width at half height."""
    centres_s = (scores["start_s"] + scores["end_s"]) / 2
    remaining = np.nan_to_num(scores["score"])

    def select_windows(start_s: float, end_s: float, margin_s: float) -> slice:
        return slice(*np.searchsorted(centres_s, [start_s - margin_s, end_s + margin_s]))

    for onset_s, offset_s, *_ in detections:
        remaining[select_windows(onset_s, offset_s, _MIN_PEAK_DISTANCE_S)] = 0
    peaks: list[Candidate] = []
    while len(peaks) < _PEAKS_PER_HOUR * math.ceil(duration_s / 3600) and remaining.any():
        index = int(remaining.argmax())
        neighbours = select_windows(centres_s[index], centres_s[index], _MAX_PEAK_RADIUS_S)
        below_half = neighbours.start + np.flatnonzero(remaining[neighbours] < remaining[index] / 2)
        first = below_half[below_half < index].max(initial=neighbours.start - 1) + 1
        last = below_half[below_half > index].min(initial=neighbours.stop) - 1
        onset_s = max(0, round(float(scores["start_s"][first]), 2))
        offset_s = min(duration_s, round(float(scores["end_s"][last]), 2))
        peaks.append(Candidate(onset_s, offset_s, round(float(remaining[index]), 4)))
        remaining[select_windows(onset_s, offset_s, _MIN_PEAK_DISTANCE_S)] = 0
    return peaks


def _compute_score_curve(scores: ScoreTable, duration_s: float) -> ScoreCurve:
    centres_s = (scores["start_s"] + scores["end_s"]) / 2
    hop_s = float(np.median(np.diff(centres_s))) if len(centres_s) > 1 else duration_s
    step_s = max(_MIN_CURVE_STEP_S, hop_s)
    levels = np.zeros(math.ceil(duration_s / step_s), np.uint8)
    indices = (centres_s / step_s).astype(int).clip(0, len(levels) - 1)
    np.maximum.at(levels, indices, np.rint(255 * np.nan_to_num(scores["score"]).clip(0, 1)).astype(np.uint8))
    return ScoreCurve(step_s, levels)


def _get_scores_path(events_path: Path) -> Path:
    return events_path.with_name(events_path.name.removesuffix("_events.tsv") + SCORES_SUFFIX)


def _build_unanalysed_output(header: Header, cause: str | None) -> DetectorOutput:
    warning = f"Not analysed: {cause or 'it has no events file'}."
    return DetectorOutput([], [(0, header.duration_s)], False, [warning])


def _format_warnings(record: DetectionRecord, recorded_s: float, analysed_s: float) -> list[str]:
    warnings = []
    if recorded_s - analysed_s > _MIN_REPORTED_UNANALYSED_S:
        warnings.append(f"Not analysed: {recorded_s - max(analysed_s, 0):.0f} of {recorded_s:.0f} s.")
    if record.lost_s:
        electrodes = ", ".join(f"{name} ({math.ceil(lost_s)} s)" for name, lost_s in record.lost_s.items())
        warnings.append(f"Lost electrodes: {electrodes}.")
    if record.unused:
        warnings.append(f"Not used by the detector: {', '.join(record.unused)}.")
    return warnings
