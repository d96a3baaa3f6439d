"""The joint search of classifier, threshold, smoothing and minimum run, on validation persons."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ictaflow.calibration.budget import (
    FIT_THRESHOLD_GRID,
    compute_share_in_alarm,
    count_alarm_windows,
    estimate_false_events,
    find_lowest_threshold,
)
from ictaflow.calibration.settings import CalibrationSettings
from ictaflow.datasets.recording import Recording, group_stays
from ictaflow.errors import UserError
from ictaflow.metrics import windows
from ictaflow.metrics.events import DAY_S, SZCORE_RULES, EventCounts
from ictaflow.metrics.fold_metrics import compute_pooled_metrics
from ictaflow.metrics.scored_stay import LabelledStay, ScoredFile, ScoredStay, make_timeline
from ictaflow.postprocessing import OperatingPoint, Timeline
from ictaflow.preprocessing.signal import label_windows
from ictaflow.preprocessing.stay import MAX_GAP_S

_EVENT_STRIDE = 6  # events are counted at every sixth threshold
_RANKING_MEASURES = {
    "window-f1": ["f1"],
    "event-f1": ["event_f1", "f1"],
    "event-budget": ["event_sensitivity", "event_f1", "f1"],
    "specificity": ["mean_sensitivity"],
}
# A group of persons gets a daily rate only if it has these hours of background, or this share of all of it.
_MIN_GROUP_H = 10
_MIN_GROUP_SHARE = 0.25
_SEIZURE_MARGIN_S = 15  # an alarm this close to a seizure does not count as background in alarm


class ValidationScores:
    """The validation stays' tables, each on its stay's timeline, concatenated into one."""

    def __init__(self, tables: Sequence[tuple[Recording, Any]], hop_s: float) -> None:
        by_name = {(recording.corpus, recording.name): table for recording, table in tables}
        self.stays: list[LabelledStay] = []
        joined = []
        for stay in group_stays((recording for recording, _ in tables), MAX_GAP_S):
            table = stay.join_tables([by_name[file.corpus, file.name] for file in stay.files])
            if row_count := len(table["start_s"]):
                joined.append(table | {"stay_index": np.full(row_count, len(self.stays))})
                self.stays.append(LabelledStay(stay.files))
        self.table = {name: np.concatenate([table[name] for table in joined]) for name in joined[0]}
        self.hop_s = hop_s
        self.labels = self.table["seizure"]
        self.stay_indices = self.table["stay_index"]
        stay_bounds = np.searchsorted(self.stay_indices, np.arange(len(self.stays) + 1))
        self.stay_rows = [slice(first, stop) for first, stop in itertools.pairwise(stay_bounds)]

    def find_analysed_windows(self, candidate: str, min_run_s: float = 0) -> np.ndarray:
        timeline = make_timeline(self.table, candidate, self.hop_s)
        return timeline.find_analysed_windows(self.table.get("is_intact", True), min_run_s)

    def measure_background_h(self, candidate: str) -> float:
        """Return the analysed hours outside seizures."""
        return float((self.find_analysed_windows(candidate) & ~self.labels).sum() * self.hop_s / 3600)

    def find_annotated_windows(self) -> np.ndarray:
        """Return which windows are labelled as seizure or as background; all, where only seizures are labelled."""
        return self.labels | self._label_windows(
            lambda file: [(0, file.duration_s)] if file.background is None else file.background
        )

    def find_windows_near_seizures(self, before_s: float, after_s: float) -> np.ndarray:
        return self._label_windows(
            lambda file: [(onset_s - before_s, offset_s + after_s) for onset_s, offset_s, _ in file.seizures]
        )

    def _label_windows(self, get_intervals: Callable[[Recording], Iterable[Sequence]]) -> np.ndarray:
        """Return which windows' centres lie in the intervals of any file of their stay."""
        labels = []
        for stay, rows in zip(self.stays, self.stay_rows, strict=True):
            intervals = stay.join_intervals(map(get_intervals, stay.files))
            labels.append(label_windows(self.table["start_s"][rows], self.table["end_s"][rows], intervals))
        return np.concatenate(labels)

    def apply_operating_point(self, point: OperatingPoint) -> list[ScoredStay]:
        """Return the stays as a test would score them at `point`."""
        timeline = make_timeline(self.table, point.candidate, self.hop_s)
        table = {name: self.table[name] for name in ("start_s", "end_s", "seizure")} | {
            "score": timeline.smooth_scores(self.table[point.candidate], point.smoothing_s),
            "analysed": self.find_analysed_windows(point.candidate, point.min_run_s),
        }
        scored_stays = []
        for stay, rows in zip(self.stays, self.stay_rows, strict=True):
            tables = stay.split_table({name: values[rows] for name, values in table.items()})
            pairs = zip(stay.files, tables, strict=True)
            scored_stays.append(ScoredStay([ScoredFile(*pair, point, self.hop_s) for pair in pairs]))
        return scored_stays


class _ThresholdSweep:
    """Measures alarm levels on the validation stays. Its arrays have a value for each of `FIT_THRESHOLDS`."""

    def __init__(self, validation: ValidationScores, timeline: Timeline, is_analysed: np.ndarray) -> None:
        self._validation = validation
        self._timeline = timeline
        self._is_analysed = is_analysed
        self.stay_hours = (
            self._sum_by_stay(is_analysed * (timeline.covered_end_s - timeline.covered_start_s)) / 3600
        )
        persons = np.array([stay.files[0].person for stay in validation.stays])
        corpora = np.array([stay.files[0].corpus for stay in validation.stays])
        self._person_stays = np.unique(persons)[:, None] == persons  # (persons, stays)
        self._corpus_persons = (np.unique(corpora)[:, None] == corpora) @ self._person_stays.T
        self._has_seizures = np.array(
            [any(file.seizures for file in stay.files) for stay in validation.stays]
        )
        self._count_cache: dict[tuple[int, int], EventCounts] = {}

    def measure_windows(self, levels: np.ndarray, guard_recordings: bool) -> dict[str, np.ndarray]:
        labels, stay_indices = self._validation.labels, self._validation.stay_indices
        fp, tp = (
            count_alarm_windows(levels[mask], stay_indices[mask], len(self.stay_hours))
            for mask in (self._timeline.is_scored & ~labels, labels)
        )
        seizure_counts = self._sum_by_stay(labels)
        background_counts = self._sum_by_stay(self._is_analysed & ~labels)
        members = self._person_stays
        seizure_free_stay_rates = _compute_person_rates(members & ~self._has_seizures, fp, self.stay_hours)
        seizure_free_person_rates = _compute_person_rates(
            members[~(members @ self._has_seizures)], fp, self.stay_hours
        )
        # The worst corpus sets the specificity. Its persons count with their background from all corpora,
        # or one minute of one person in a small corpus would set the threshold.
        false_positive_rates = [
            _compute_person_rates(members[persons], fp, background_counts).clip(max=1).mean(axis=0)
            for persons in self._corpus_persons
        ]
        return {
            "sensitivity": tp.sum(axis=0) / seizure_counts.sum(),
            "f1": 2 * tp.sum(axis=0) / (tp.sum(axis=0) + seizure_counts.sum() + fp.sum(axis=0)),
            "false_alarms_per_h": fp.sum(axis=0) / self.stay_hours.sum(),
            "mean_sensitivity": _compute_person_rates(members, tp, seizure_counts).mean(axis=0),
            "mean_specificity": 1 - np.max(false_positive_rates, axis=0),
            "guardrail_per_h": np.maximum(
                seizure_free_stay_rates.mean(axis=0) * guard_recordings, seizure_free_person_rates.max(axis=0)
            ),
        }

    def measure_budget(self, levels: np.ndarray, tail_logit: float) -> dict[str, np.ndarray]:
        """Return the two measures that a budget limits: each the higher of patients' and seizure-free persons'."""
        validation, is_scored = self._validation, self._timeline.is_scored
        persons = self._person_stays.argmax(axis=0)[validation.stay_indices]
        is_patient = np.isin(persons, persons[validation.labels])
        is_distant = is_scored & ~validation.find_windows_near_seizures(
            SZCORE_RULES.toleranceStart, SZCORE_RULES.toleranceEnd
        )
        is_background = is_scored & ~validation.find_windows_near_seizures(
            _SEIZURE_MARGIN_S, _SEIZURE_MARGIN_S
        )
        window_days = (is_distant & self._is_analysed) * validation.hop_s / DAY_S
        min_days = min(_MIN_GROUP_H / 24, _MIN_GROUP_SHARE * window_days.sum())
        rates, shares = [np.zeros(len(FIT_THRESHOLD_GRID))], []
        for in_group in (is_patient, ~is_patient):
            if (days := window_days[in_group].sum()) and days >= min_days - 1e-9:
                group_levels = np.where(in_group & is_distant, levels, -1)
                levels_by_stay = [group_levels[rows] for rows in validation.stay_rows]
                rates.append(estimate_false_events(levels_by_stay, validation.hop_s, tail_logit) / days)
            mask = in_group & is_background
            shares.append(compute_share_in_alarm(levels[mask], self._is_analysed[mask], persons[mask]))
        return {
            "expected_false_events_per_day": np.max(rates, axis=0),
            "background_in_alarm": np.max(shares, axis=0),
        }

    def measure_events(self, alarms: np.ndarray) -> dict[str, float]:
        """Return the event measures at one threshold, counted as in a test."""
        first, last = self._timeline.find_runs(alarms)
        intervals = np.column_stack(
            [self._timeline.covered_start_s[first], self._timeline.covered_end_s[last]]
        )
        by_stay = np.split(
            intervals, np.searchsorted(first, [rows.start for rows in self._validation.stay_rows[1:]])
        )
        counts = []
        for index, (stay, detections) in enumerate(zip(self._validation.stays, by_stay, strict=True)):
            key = index, hash(detections.tobytes())
            if key not in self._count_cache:
                self._count_cache[key] = stay.count_events(stay.split_detections(detections.tolist()))
            counts.append(self._count_cache[key])
        total = EventCounts.sum_counts(counts)
        rates = total.compute_rates()
        return {
            "event_f1": rates["f1"],
            "event_sensitivity": rates["sensitivity"],
            "false_events_per_day": 24 * total.false_positive_count / self.stay_hours.sum(),
        }

    def _sum_by_stay(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._validation.stay_indices, values)


def _compute_person_rates(members: np.ndarray, counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return `counts` over `totals` as (persons, thresholds), for the persons with a total; zeros if none has one.

    `members` is (persons, stays), `counts` is (stays, thresholds), and `totals` is (stays,).
    """
    members = members[members @ totals > 0].astype(float)
    return members @ counts / (members @ totals)[:, None] if len(members) else np.zeros((1, counts.shape[1]))


def measure_operating_points(
    validation: ValidationScores, candidates: Sequence[str], settings: CalibrationSettings
) -> pd.DataFrame:
    """Return a row of measures for every operating point tried. `settings` must have their defaults filled in."""
    assert settings.smoothing_s and settings.min_run_s and settings.hold and settings.join_s is not None
    timeline = make_timeline(validation.table, candidates[0], validation.hop_s)
    is_analysed = validation.find_analysed_windows(candidates[0])
    if not (timeline.is_scored & validation.labels).any() or not (is_analysed & ~validation.labels).any():
        raise UserError("the validation persons need analysable windows of both seizure and background")
    sweep = _ThresholdSweep(validation, timeline, is_analysed)
    tables = []
    for candidate, smoothing_s in itertools.product(candidates, settings.smoothing_s):
        smoothed = timeline.smooth_scores(validation.table[candidate], smoothing_s)
        for min_run_s in settings.min_run_s:
            point = OperatingPoint(candidate, np.nan, smoothing_s, min_run_s, settings.hold, settings.join_s)
            levels = timeline.compute_alarm_levels(smoothed, point)
            measures = sweep.measure_windows(levels, settings.guard_recordings)
            if settings.objective == "event-budget":
                assert settings.tail_logit
                measures |= sweep.measure_budget(levels, settings.tail_logit)
            table = pd.DataFrame(point._asdict() | {"threshold": FIT_THRESHOLD_GRID} | measures)
            if settings.objective in ("event-f1", "event-budget"):
                table = _select_event_thresholds(table, settings).reset_index(drop=True)
                event_rows = [sweep.measure_events(levels >= threshold) for threshold in table["threshold"]]
                table = table.join(pd.DataFrame(event_rows))
            tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _is_within_budget(measures: Mapping[str, Any], settings: CalibrationSettings) -> Any:
    has_few_events = measures["expected_false_events_per_day"] <= settings.false_events_per_day
    return has_few_events & (measures["background_in_alarm"] <= settings.background_in_alarm)


def _select_event_thresholds(table: pd.DataFrame, settings: CalibrationSettings) -> pd.DataFrame:
    """Return the rows at which to count events, which is too slow to do at every threshold."""
    sensitive = table[table["sensitivity"] > 0]  # the lowest thresholds
    if settings.objective == "event-budget" and len(sensitive):
        index = find_lowest_threshold(_is_within_budget(sensitive, settings).get, len(sensitive))
        if index is not None:
            return sensitive[index : index + 1]
    # Event metrics reward a permanent alarm, so only thresholds with enough specificity compete.
    max_specificity = sensitive["mean_specificity"].max() if len(sensitive) else 0
    return table[table["mean_specificity"] >= min(settings.specificity, max_specificity)][::_EVENT_STRIDE]


def choose_best_point(
    trials: pd.DataFrame, settings: CalibrationSettings
) -> tuple[OperatingPoint, dict[str, Any]]:
    """Return the best row of `trials`, and its validation measures with whether it met the constraints.

    A point without alarms meets every limit on false alarms, so it is chosen only if no other detects a seizure.
    """
    assert settings.objective
    is_sensitive = trials["sensitivity"] > 0
    metadata: dict[str, Any] = {"objective": settings.objective}
    if settings.objective == "window-f1":
        is_allowed, metadata["false_alarm_cap_per_h"] = _apply_false_alarm_caps(trials, settings)
    elif settings.objective == "event-budget":
        is_allowed = _is_within_budget(trials, settings)
    else:
        is_allowed = trials["mean_specificity"] >= settings.specificity
    is_allowed &= is_sensitive
    best = trials[is_allowed]
    if best.empty:
        best = trials[is_sensitive] if is_sensitive.any() else trials
        best = _select_highest(best, best["mean_sensitivity"] + best["mean_specificity"])
    for measure in [*_RANKING_MEASURES[settings.objective], "mean_specificity"]:
        best = _select_highest(best, best[measure].fillna(0))
    for setting in ("candidate", "smoothing_s", "min_run_s"):
        best = best[best[setting] == best[setting].iloc[0]]
    row = best.iloc[len(best) // 2].to_dict()  # of equivalent thresholds, the median has the widest margins
    point = OperatingPoint.from_json(row)
    meets_guardrail = settings.objective != "window-f1" or row["guardrail_per_h"] <= settings.guardrail_per_h
    metadata["constraints_met"] = bool(is_allowed.any() and meets_guardrail)
    metadata["measures"] = {name: value for name, value in row.items() if name not in point._fields}
    return point, metadata


def _select_highest(trials: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    return trials[values >= values.max() - 1e-12]


def _apply_false_alarm_caps(trials: pd.DataFrame, settings: CalibrationSettings) -> tuple[pd.Series, float]:
    """Return the mask of trials under the lowest cap that allows `min_sensitivity`, else the highest; and that cap.

    The guardrail is dropped if it alone prevents `min_sensitivity`, since one person's artefact can exceed it.
    """
    caps = sorted(settings.false_alarm_caps_per_h)
    meets_guardrail = trials["guardrail_per_h"] <= settings.guardrail_per_h
    is_sensitive = (trials["sensitivity"] >= settings.min_sensitivity) & (trials["sensitivity"] > 0)
    for mask, cap in itertools.product((meets_guardrail & is_sensitive, is_sensitive), caps):
        if (is_allowed := mask & (trials["false_alarms_per_h"] <= cap)).any():
            return is_allowed, cap
    return meets_guardrail & (trials["false_alarms_per_h"] <= caps[-1]), caps[-1]


def search_operating_point(
    validation: ValidationScores,
    candidates: Sequence[str],
    settings: CalibrationSettings,
    annotated_only: bool,
) -> dict[str, Any]:
    """Return the operating point with its validation measures, and the second paper's unsmoothed ones."""
    point, metadata = choose_best_point(measure_operating_points(validation, candidates, settings), settings)
    metadata["measures"] |= compute_pooled_metrics(validation.apply_operating_point(point))
    rows = validation.find_annotated_windows() if annotated_only else slice(None)
    labels, scores = validation.labels[rows], validation.table[point.candidate][rows]
    threshold = windows.find_balanced_threshold(labels, scores)
    return {
        **point._asdict(),
        **metadata,
        "persons": sorted({stay.files[0].person for stay in validation.stays}),
        "balanced_threshold": threshold,
        "unsmoothed": windows.compute_unsmoothed_metrics(labels, scores, threshold),
    }
