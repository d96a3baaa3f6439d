"""The content of `metrics.json`: held-out persons' metrics, their lists of events, and data for figures."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from ictaflow.code_hash import get_library_versions
from ictaflow.datasets.recording import Recording, join_seizures
from ictaflow.metrics import windows
from ictaflow.metrics.events import (
    DAY_S,
    SZCORE_RULES,
    EventCounts,
    EventOutcomes,
    GridInterval,
    classify_events,
    compute_onset_delay_s,
    divide_or_nan,
    snap_to_grid,
)
from ictaflow.metrics.scored_stay import (
    DetectionsByFile,
    ScoredFile,
    ScoredStay,
    group_scored_stays,
    read_scored_files,
)
from ictaflow.metrics.summary import SUMMARY_METRICS, MetricsRow, compute_defined_mean
from ictaflow.preprocessing.signal import label_windows
from ictaflow.preprocessing.stay import Stay

DETECTED_SEIZURE = "found seizure"
MISSED_SEIZURE = "missed seizure"
FALSE_EVENT = "false event"
CURVE_GRID = np.linspace(0, 1, 101)
CURVE_THRESHOLDS = (
    *(0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5),
    *(0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.998),
)
ERROR_BIN_EDGES = np.linspace(-3, 3, 61)  # log10 of the reconstruction error
_TIMELINE_BIN_COUNT = 600
_SEIZURE_CLASSES = {
    "focal": ("fnsz", "cpsz", "sz_foc"),
    "generalised": ("gnsz", "tnsz", "tcsz", "absz", "sz_gen"),
}
_MODEL_KEYS = ("detector", "seed", "settings", "window_s", "hop_s", "layout", "operating_point", "training")


def build_fold_metrics(
    manifest: Mapping[str, Any], recordings: Sequence[Recording], scores_path: Path, metadata: MetricsRow
) -> dict[str, Any]:
    """Return the content of `metrics.json`. `metadata` has its `fold`, `test_corpus`, `evidence` and `inputs`."""
    files = read_scored_files(manifest, recordings, scores_path)
    metrics = compute_fold_metrics(files, manifest["operating_point"]["balanced_threshold"])
    unreadable = [file.recording for file in files if not file.is_readable]
    return {
        **metadata,
        **{key: compute_defined_mean(row[key] for row in metrics["persons"]) for key in SUMMARY_METRICS},
        "unreadable": [f"{recording.corpus}/{recording.name}" for recording in unreadable],
        **{key: manifest[key] for key in _MODEL_KEYS},
        "versions": get_library_versions(),
        **metrics,
    }


def compute_fold_metrics(files: Sequence[ScoredFile], balanced_threshold: float) -> dict[str, Any]:
    """Return the part of `metrics.json` that follows from the scores."""
    stays = group_scored_stays(files)
    by_person = _group_by_fields(stays, "corpus", "person")

    def map_persons(compute_row: Callable[[Sequence[ScoredStay]], MetricsRow]) -> list[MetricsRow]:
        return [
            {"person": key[1], "corpus": key[0], **compute_row(group)} for key, group in by_person.items()
        ]

    person_rows = dict(zip(by_person, map_persons(compute_metrics), strict=True))
    case_rows = []
    for (corpus, person, case), group in _group_by_fields(stays, "corpus", "person", "case").items():
        is_only_case = group == by_person[corpus, person]
        case_metrics = {} if is_only_case else compute_metrics(group)
        case_rows.append({"case": case, **person_rows[corpus, person], **case_metrics})
    labels, raw_scores = _select_counted(stays, "seizure"), _select_counted(stays, "raw_score")
    return {
        "persons": list(person_rows.values()),
        "cases": case_rows,
        "always_on": map_persons(_compute_always_on_metrics),
        "seizures": [row for stay in stays for row in _list_labelled_seizures(stay)],
        "events": [row for stay in stays for row in _list_counted_events(stay)],
        "recordings": [row for stay in stays for row in _list_recordings(stay)],
        "unsmoothed": windows.compute_unsmoothed_metrics(labels, raw_scores, balanced_threshold),
        "sensitivity_at_75": _compute_class_sensitivities(stays, labels, raw_scores, specificity=0.75),
        "plots": map_persons(_build_plot_data),
    }


def compute_person_metrics(stays: Sequence[ScoredStay]) -> list[MetricsRow]:
    return list(map(compute_metrics, _group_by_fields(stays, "corpus", "person").values()))


def compute_metrics(stays: Sequence[ScoredStay]) -> MetricsRow:
    """Return one row of window and event metrics for all `stays` together."""
    labels, scores, raw_scores = (_select_counted(stays, name) for name in ("seizure", "score", "raw_score"))
    alarms = np.concatenate([stay.alarms[stay.is_in_window_metrics] for stay in stays])
    by_second = map(np.concatenate, zip(*(stay.resample_to_seconds() for stay in stays), strict=True))
    analysed_s = sum(stay.analysed_s for stay in stays)
    alarm_s = _sum_analysed_s(stays, lambda stay: stay.alarms)
    return {
        "roc_auc": windows.compute_roc_auc(labels, scores),
        "roc_auc_unsmoothed": windows.compute_roc_auc(labels, raw_scores),
        "roc_auc_1s": windows.compute_roc_auc(*by_second),
        "average_precision": windows.compute_average_precision(labels, scores),
        **_compute_window_metrics(labels, alarms, analysed_s),
        **_compute_event_metrics([(stay, stay.detections) for stay in stays], alarm_s, analysed_s),
        **_compute_hours(stays, analysed_s, _sum_analysed_s(stays, lambda stay: ~stay.labels)),
        "average_precision_unsmoothed": windows.compute_average_precision(labels, raw_scores),
    }


def compute_pooled_metrics(stays: Sequence[ScoredStay]) -> MetricsRow:
    """Return the event counts, analysed hours and share of background in alarm of all `stays` together."""
    counts = EventCounts.sum_counts(stay.count_events(stay.detections) for stay in stays)
    background_s = _sum_analysed_s(stays, lambda stay: ~stay.labels)
    false_alarm_s = _sum_analysed_s(stays, lambda stay: ~stay.labels & stay.alarms)
    return {
        "true_events": counts.reference_count,
        "detected_events": counts.true_positive_count,
        "false_events": counts.false_positive_count,
        "analysed_h": sum(stay.analysed_s for stay in stays) / 3600,
        "pooled_background_in_alarm": divide_or_nan(false_alarm_s, background_s),
    }


def _group_by_fields(stays: Sequence[ScoredStay], *fields: str) -> dict[tuple, list[ScoredStay]]:
    """Return the stays by the values of their first recording's `fields`, in sorted order."""
    groups = defaultdict(list)
    for stay in stays:
        groups[tuple(getattr(stay.files[0], field) for field in fields)].append(stay)
    return dict(sorted(groups.items()))


def _select_counted(stays: Sequence[ScoredStay], column: str) -> np.ndarray:
    return np.concatenate([stay.table[column][stay.is_in_window_metrics] for stay in stays])


def _sum_analysed_s(stays: Sequence[ScoredStay], get_mask: Callable[[ScoredStay], np.ndarray]) -> float:
    return sum(stay.timeline.measure_duration_s(stay.is_analysed & get_mask(stay)) for stay in stays)


def _compute_always_on_metrics(stays: Sequence[ScoredStay]) -> MetricsRow:
    """Return the row of `compute_metrics` for an alarm from the first sample to the last."""
    labels = np.concatenate([stay.labels for stay in stays])
    scores = np.ones(len(labels))
    recorded_s, background_s = _sum_recorded_s(stays)
    detections = [(stay, [file.segments_s for file in stay.files]) for stay in stays]
    roc_auc = windows.compute_roc_auc(labels, scores)
    precision = windows.compute_average_precision(labels, scores)
    return {
        **dict.fromkeys(["roc_auc", "roc_auc_unsmoothed", "roc_auc_1s"], roc_auc),
        "average_precision": precision,
        **_compute_window_metrics(labels, scores > 0, recorded_s),
        **_compute_event_metrics(detections, recorded_s, recorded_s),
        **_compute_hours(stays, recorded_s, background_s),
        "average_precision_unsmoothed": precision,
    }


def _compute_window_metrics(labels: np.ndarray, alarms: np.ndarray, analysed_s: float) -> MetricsRow:
    metrics = windows.compute_confusion_metrics(labels, alarms)
    return {**metrics, "false_alarms_per_h": divide_or_nan(3600 * metrics["fp"], analysed_s)}


def _compute_event_metrics(
    detections_by_stay: Sequence[tuple[ScoredStay, DetectionsByFile]], alarm_s: float, analysed_s: float
) -> MetricsRow:
    counts = EventCounts.sum_counts(stay.count_events(detections) for stay, detections in detections_by_stay)
    rates = counts.compute_rates()
    delays_s = [delay_s for pair in detections_by_stay for delay_s in _compute_onset_delays_s(*pair)]
    return {
        **{f"event_{name}": rates[name] for name in ("sensitivity", "precision", "f1")},
        "false_events_per_day": divide_or_nan(counts.false_positive_count * DAY_S, analysed_s),
        "true_events": counts.reference_count,
        "detected_events": counts.true_positive_count,
        "false_events": counts.false_positive_count,
        "onset_delay_s": math.nan if np.isnan(delays_s).all() else float(np.nanmedian(delays_s)),
        "share_in_alarm": divide_or_nan(alarm_s, analysed_s),
    }


def _sum_recorded_s(stays: Sequence[ScoredStay]) -> tuple[float, float]:
    """Return the recorded seconds, and those of them outside seizures."""
    files = [file for stay in stays for file in stay.files]
    recorded_s = sum(file.recorded_s for file in files)
    return recorded_s, recorded_s - sum(file.seizure_s for file in files)


def _compute_hours(
    stays: Sequence[ScoredStay], analysed_s: float, analysed_background_s: float
) -> MetricsRow:
    recorded_s, background_s = _sum_recorded_s(stays)
    return {
        "hours": recorded_s / 3600,
        "background_h": background_s / 3600,
        "unanalysed_h": max(0, round(recorded_s - analysed_s, 6)) / 3600,
        "read_h": analysed_s / 3600,
        "read_background_h": analysed_background_s / 3600,
    }


def _compute_class_sensitivities(
    stays: Sequence[ScoredStay], labels: np.ndarray, raw_scores: np.ndarray, specificity: float
) -> MetricsRow:
    """Return the second paper's Table IV. It is descriptive only, since its threshold is set on these windows."""
    if labels.all():
        return {}
    scores = windows.fill_missing_scores(raw_scores)
    alarms = scores > np.quantile(scores[~labels], specificity, method="higher")
    masks = {"overall": labels}
    for name, kinds in _SEIZURE_CLASSES.items():
        masks[name] = np.concatenate(
            [_label_seizure_kinds(stay, kinds)[stay.is_in_window_metrics] for stay in stays]
        )
    return {name: divide_or_nan(int(alarms[mask].sum()), int(mask.sum())) for name, mask in masks.items()}


def _label_seizure_kinds(stay: ScoredStay, kinds: tuple[str, ...]) -> np.ndarray:
    seizures = (
        [seizure for seizure in file.seizures if seizure.kind.startswith(kinds)] for file in stay.files
    )
    return stay.labels & label_windows(
        stay.table["start_s"], stay.table["end_s"], stay.join_intervals(seizures)
    )


def _compute_onset_delays_s(stay: ScoredStay, detections: DetectionsByFile) -> list[float]:
    """Return the delay of the first alarm for each labelled seizure; NaN for a missed one."""
    return [
        compute_onset_delay_s(
            seizure, stay.join_intervals(_select_matchable(stay, detections, seizure.pieces[0][0]))
        )
        for seizure in join_seizures(stay)
    ]


def _select_matchable(stay: ScoredStay, detections: DetectionsByFile, file_index: int) -> DetectionsByFile:
    """Return the detections that can match a seizure in the file at `file_index`."""
    if not stay.is_counted_per_file:
        return detections
    return [intervals if index == file_index else [] for index, intervals in enumerate(detections)]


def _list_labelled_seizures(stay: ScoredStay) -> list[MetricsRow]:
    """Return a row for each seizure as it was labelled, in the time of the file in which it starts."""
    rows = []
    for seizure, delay_s in zip(
        join_seizures(stay), _compute_onset_delays_s(stay, stay.detections), strict=True
    ):
        index, first_piece = seizure.pieces[0]
        times = {"onset_s": first_piece.onset_s, "offset_s": seizure.offset_s - stay.offsets_s[index]}
        rows.append(
            _get_ids(stay.files[index]) | times | {"kind": first_piece.kind, "onset_delay_s": delay_s}
        )
    return rows


def _list_counted_events(stay: ScoredStay) -> list[MetricsRow]:
    """Return a row for each event that SzCORE counts, in order of time."""
    grid = Stay(stay.list_file_events(stay.detections))
    outcomes, seizures = _classify_stay_events(stay)
    by_outcome = zip((DETECTED_SEIZURE, MISSED_SEIZURE, FALSE_EVENT), outcomes, strict=True)
    rows = []
    for event, outcome in sorted((event, outcome) for outcome, events in by_outcome for event in events):
        index, onset_s = grid.locate_time(event[0])
        pieces = stay.join_intervals(grid.split_intervals([event]))
        row = _get_ids(stay.files[index]) | {
            "outcome": outcome,
            "onset_s": int(onset_s),
            "duration_s": int(event[1] - event[0]),
            "peak_score": _find_peak_score(stay, pieces[0][0], pieces[-1][1]),
        }
        if outcome != FALSE_EVENT:
            detections = grid.join_intervals(_select_matchable(stay, stay.detections, index))
            row["onset_delay_s"] = (
                compute_onset_delay_s(event, detections) if outcome == DETECTED_SEIZURE else math.nan
            )
            row["note"] = _describe_merge_or_split(event, seizures)
        rows.append(row)
    return rows


def _list_recordings(stay: ScoredStay) -> list[MetricsRow]:
    """Return a row for each file, from which its events files are written.

    `detections` holds onset, offset, peak score and outcome; `missed` holds onset and offset.
    """
    grid = Stay(stay.list_file_events(stay.detections))
    outcomes, _ = _classify_stay_events(stay)
    missed = grid.split_intervals(outcomes.missed)
    rows = []
    for index, file in enumerate(stay.scored_files):
        file_offset_s = stay.offsets_s[index]
        detections = []
        for onset_s, offset_s in stay.detections[index]:
            peak_score = _find_peak_score(stay, file_offset_s + onset_s, file_offset_s + offset_s)
            is_false = _contains_time(outcomes.false, grid.offsets_s[index] + int(onset_s))
            detections.append((onset_s, offset_s, peak_score, FALSE_EVENT if is_false else DETECTED_SEIZURE))
        row = {"duration_s": file.recording.duration_s, "readable": file.is_readable}
        rows.append(_get_ids(file.recording) | row | {"detections": detections, "missed": missed[index]})
    return rows


def _get_ids(recording: Recording) -> MetricsRow:
    return {"corpus": recording.corpus, "person": recording.person, "recording": recording.name}


def _classify_stay_events(stay: ScoredStay) -> tuple[EventOutcomes, Sequence[Sequence]]:
    """Return the events that SzCORE counts, and the labelled seizures, on the stay's grid of seconds."""
    grid: Stay[Any] = Stay(stay.list_scoring_units(stay.detections))
    by_outcome = zip(*(classify_events(*unit) for unit in grid.files), strict=True)
    seizures = grid.join_intervals(snap_to_grid(unit.seizures, unit.duration_s) for unit in grid.files)
    return EventOutcomes._make(map(grid.join_intervals, by_outcome)), seizures


def _contains_time(events: Sequence[GridInterval], time_s: float) -> bool:
    """Return whether `time_s` lies in one of the sorted, disjoint `events`."""
    index = bisect_right(events, (time_s, math.inf)) - 1
    return index >= 0 and time_s < events[index][1]


def _find_peak_score(stay: ScoredStay, start_s: float, end_s: float) -> float:
    first = np.searchsorted(stay.timeline.covered_end_s, start_s, "right")
    stop = np.searchsorted(stay.timeline.covered_start_s, end_s)
    return round(float(np.fmax.reduce(stay.scores[first:stop], initial=np.nan)), 4)


def _describe_merge_or_split(event: GridInterval, seizures: Sequence[Sequence]) -> str:
    """Return how a counted `event` differs from the labelled `seizures`; an empty string if it equals one."""
    overlapping = [seizure for seizure in seizures if seizure[0] < event[1] and seizure[1] > event[0]]
    if len(overlapping) > 1:
        return f"{len(overlapping)} seizures under {SZCORE_RULES.minDurationBetweenEvents:g} s apart"
    return "" if overlapping == [event] else f"part of an event over {SZCORE_RULES.maxEventDuration:g} s"


def _build_plot_data(stays: Sequence[ScoredStay]) -> MetricsRow:
    """Return what the report's figures need of one person."""
    labels = _select_counted(stays, "seizure")
    data = {
        **windows.compute_curves(labels, _select_counted(stays, "score"), CURVE_GRID),
        "events_by_threshold": [_count_events_at(threshold, stays) for threshold in CURVE_THRESHOLDS],
        **_bin_timeline(stays),
    }
    if all("reconstruction_error" in stay.table for stay in stays):
        errors = np.log10(_select_counted(stays, "reconstruction_error").clip(1e-3, 1e3))
        data["errors"] = [
            np.histogram(errors[labels == label], ERROR_BIN_EDGES)[0] for label in (False, True)
        ]
    return data


def _count_events_at(threshold: float, stays: Sequence[ScoredStay]) -> EventCounts:
    counts = (stay.count_events(stay.extract_detections(stay.find_alarms(threshold))) for stay in stays)
    return EventCounts.sum_counts(counts)._replace(scored_duration_s=sum(stay.analysed_s for stay in stays))


def _bin_timeline(stays: Sequence[ScoredStay]) -> MetricsRow:
    """Return the stays, concatenated, in bins of equal duration. A bin without a score has a peak of NaN."""
    *stay_starts_s, duration_s = accumulate((stay.duration_s for stay in stays), initial=0.0)
    bin_count = _TIMELINE_BIN_COUNT
    peak_scores = np.full(bin_count, np.nan)
    in_seizure, in_alarm = np.zeros((2, bin_count), int)
    file_starts_s = {}
    for start_s, stay in zip(stay_starts_s, stays, strict=True):
        edges = (
            (start_s + np.array([stay.timeline.covered_start_s, stay.timeline.covered_end_s]))
            / duration_s
            * bin_count
        )
        first = edges[0].astype(int).clip(0, bin_count - 1)
        last = np.ceil(edges[1]).astype(int).clip(1, bin_count) - 1
        for shift in range(int((last - first).max()) + 1):  # a window can cover several bins
            bins = np.minimum(first + shift, last)
            np.fmax.at(peak_scores, bins, stay.scores.astype(float))
            in_seizure[bins[stay.labels]] = 1
            in_alarm[bins[stay.alarms]] = 1
        for file, offset_s in zip(stay.files, stay.offsets_s, strict=True):
            file_starts_s[file.name] = start_s + offset_s
    return {
        "peak_scores": peak_scores.round(3),
        "in_seizure": in_seizure,
        "in_alarm": in_alarm,
        "duration_s": duration_s,
        "file_starts_s": file_starts_s,
    }
