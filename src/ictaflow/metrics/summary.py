"""Statistics over persons: means, pooled counts, 95% intervals, and paired differences between experiments.

The unit that is resampled is always the person.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, gammaincinv

from ictaflow.metrics.events import EventCounts, divide_or_nan

ConfidenceInterval = tuple[float, float]
ALWAYS_ON = "always-on"
HELD_OUT = "held-out"
MetricsRow = dict[str, Any]
SUMMARY_METRICS = (
    *("roc_auc", "roc_auc_unsmoothed", "roc_auc_1s", "average_precision", "sensitivity", "specificity", "f1"),
    *("false_alarms_per_h", "event_sensitivity", "event_precision", "event_f1", "false_events_per_day"),
    *("onset_delay_s", "share_in_alarm"),
)
_EVENT_COLUMNS = ("true_events", "detected_events", "false_events")
_HOUR_COLUMNS = ("hours", "background_h", "unanalysed_h", "read_h", "read_background_h")
_SUMMED_COLUMNS = ("tp", "fp", "fn", "tn", *_EVENT_COLUMNS, *_HOUR_COLUMNS)
_LENGTH_LIMITS_S = {
    "under 10 s": 10,
    "10 to 30 s": 30,
    "30 to 60 s": 60,
    "60 to 300 s": 300,
    "300 s or more": math.inf,
}
_COMPARED_METRICS = (
    *("pooled_event_sensitivity", "pooled_false_events_per_day"),
    *("roc_auc_1s", "event_f1", "false_events_per_day"),
)
_NO_INTERVAL = (math.nan, math.nan)
_MIN_PERSON_COUNT = 3
_RESAMPLE_COUNT = 2000
_PERMUTATION_COUNT = 10_000
_QUANTILES = (0.025, 0.975)


def drop_undefined(values: Any) -> np.ndarray:
    """Return the values that are neither None nor NaN."""
    values = np.array(list(values), float)
    return values[~np.isnan(values)]


def _divide_arrays(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return the element-wise ratios; NaN where a denominator is zero."""
    return numerators / np.where(denominators > 0, denominators, np.nan)


def compute_bootstrap_interval(rows: np.ndarray, statistic: Callable[..., np.ndarray]) -> ConfidenceInterval:
    """Return the interval of a statistic of the sums of the columns of `rows`, (persons, columns).

    It is NaN for too few persons, and if all have the same value, where resampling would give zero width.
    """
    if len(rows) < _MIN_PERSON_COUNT:
        return _NO_INTERVAL
    probabilities = np.full(len(rows), 1 / len(rows))
    draw_counts = np.random.default_rng(0).multinomial(len(rows), probabilities, _RESAMPLE_COUNT)
    values = statistic(*(draw_counts @ rows).T)
    values = values[~np.isnan(values)]
    if not len(values) or np.ptp(values) < 1e-12:
        return _NO_INTERVAL
    low, high = np.quantile(values, _QUANTILES)
    return float(low), float(high)


def compute_defined_mean(values: Any) -> float:
    defined_values = drop_undefined(values)
    return float(defined_values.mean()) if len(defined_values) else math.nan


def compute_binomial_interval(share: float, count: int) -> ConfidenceInterval:
    """Return the exact (Clopper-Pearson) interval of a share of `count` independent events."""
    if not count or math.isnan(share):
        return _NO_INTERVAL
    hits = share * count
    low = betaincinv(hits, count - hits + 1, _QUANTILES[0]) if share > 0 else 0
    high = betaincinv(hits + 1, count - hits, _QUANTILES[1]) if share < 1 else 1
    return float(low), float(high)


def _cover_intervals(first: ConfidenceInterval, second: ConfidenceInterval) -> ConfidenceInterval:
    return float(np.fmin(first[0], second[0])), float(np.fmax(first[1], second[1]))


def _compute_share_interval(rows: np.ndarray) -> ConfidenceInterval:
    """Return the interval of pooled hits over pooled events, from `rows`, (persons, 2)."""
    hits, count = rows.sum(axis=0)
    if not count:
        return _NO_INTERVAL
    return _cover_intervals(
        compute_bootstrap_interval(rows[rows[:, 1] > 0], _divide_arrays),
        compute_binomial_interval(hits / count, count),
    )


def compute_daily_rate_interval(rows: np.ndarray) -> ConfidenceInterval:
    """Return the interval of pooled false events a day, from each person's false events and hours.

    It covers the bootstrap interval and the Poisson interval, which is wide after minutes without an event.
    """
    false, hours = rows.sum(axis=0)
    if not hours:
        return _NO_INTERVAL
    low = gammaincinv(false, _QUANTILES[0]) if false else 0
    high = gammaincinv(false + 1, _QUANTILES[1])
    by_person = compute_bootstrap_interval(
        rows[rows[:, 1] > 0], lambda counts, totals_h: 24 * _divide_arrays(counts, totals_h)
    )
    return _cover_intervals(by_person, (24 * low / hours, 24 * high / hours))


def compute_permutation_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sided p of the difference between two ratios of sums, each from (persons, 2) rows.

    It is how often swapping the two detectors' results in random persons gives a difference as large.
    """
    swapped = np.random.default_rng(0).integers(2, size=(_PERMUTATION_COUNT, len(first)), dtype=np.int8)
    swapped[0] = 0  # the observed difference is one of the arrangements
    transferred = swapped @ (second - first)
    differences = np.abs(
        _divide_arrays(*(first.sum(axis=0) + transferred).T)
        - _divide_arrays(*(second.sum(axis=0) - transferred).T)
    )
    return float(np.mean(~(differences < differences[0] - 1e-12)))


def is_analysed(person: MetricsRow) -> bool:
    """Return whether the detector analysed any of a person's time."""
    return person["unanalysed_h"] < person["hours"] - 1e-9


def _make_interval_columns(key: str, value: float, interval: ConfidenceInterval) -> MetricsRow:
    return {key: value, f"{key}_low": interval[0], f"{key}_high": interval[1]}


def _sum_by_person(
    rows: Sequence[MetricsRow], get_values: Callable[[MetricsRow], Sequence[float]]
) -> np.ndarray:
    """Return the sums of `get_values` for each person, in order of name. A person may be in several corpora."""
    by_person = defaultdict(list)
    for row in rows:
        by_person[row["person"]].append(get_values(row))
    return np.array([np.sum(by_person[person], axis=0) for person in sorted(by_person)], float)


class ExperimentResults:
    """The `metrics.json` of every fold and test corpus of one experiment."""

    def __init__(self, name: str, folds: Sequence[MetricsRow]) -> None:
        self.name = name
        self.folds = list(folds)
        self.corpora = dict(item for fold in folds for item in sorted(fold["evidence"].items()))

    def list_rows(self, kind: str, corpus: str | None = None) -> list[MetricsRow]:
        """Return one of the lists of `metrics.json`, such as `persons` or `events`, from all folds."""
        return [
            {**row, "evidence": self.corpora[row["corpus"]], "fold": fold["fold"]}
            for fold in self.folds
            for row in fold[kind]
            if corpus in (None, row["corpus"])
        ]

    def group_folds_by_test_set(self) -> dict[str, list[MetricsRow]]:
        """Return the folds of cross-validation under HELD_OUT, and each test corpus's under its name."""
        tests = defaultdict(list)
        for fold in self.folds:
            tests[fold["fold"] if fold.get("test_corpus") else HELD_OUT].append(fold)
        return tests

    def list_sorted_rows(self, kind: str) -> list[MetricsRow]:
        return sorted(self.list_rows(kind), key=lambda row: (row["corpus"], row.get("case", row["person"])))

    def build_metrics_table(self) -> list[MetricsRow]:
        """Return `metrics.tsv`: a row for each held-out person in each corpus, and the always-on row."""
        return [*self.list_sorted_rows("persons"), self.build_always_on_row("person")]

    def build_always_on_row(self, label_column: str) -> MetricsRow:
        rows = self.list_rows("always_on")
        row: MetricsRow = {label_column: ALWAYS_ON, "corpus": "+".join(self.corpora)}
        for key in (key for key, value in rows[0].items() if not isinstance(value, str)):
            row[key] = (sum if key in _SUMMED_COLUMNS else compute_defined_mean)(
                person[key] for person in rows
            )
        return row | {"evidence": "+".join(sorted(set(self.corpora.values())))}

    def build_summary_table(self) -> list[MetricsRow]:
        """Return for each corpus the means over persons with their intervals, and the pooled event counts."""
        rows = []
        for corpus, evidence in self.corpora.items():
            for name, kind in ((self.name, "persons"), (ALWAYS_ON, "always_on")):
                persons = self.list_rows(kind, corpus)
                ids = {"experiment": name, "corpus": corpus, "evidence": evidence}
                rows.append(
                    {**ids, "persons": len(persons), **_compute_means(persons), **_pool_counts(persons)}
                )
        return rows

    def build_seizure_table(self) -> list[MetricsRow]:
        """Return sensitivity and median onset delay for the labelled seizures, by type and by length."""
        return [
            {"corpus": corpus, "evidence": evidence, "seizures": name, **_summarise_seizures(members)}
            for corpus, evidence in self.corpora.items()
            for name, members in _group_by_type_and_length(self.list_rows("seizures", corpus)).items()
        ]


def _group_by_type_and_length(seizures: Sequence[MetricsRow]) -> dict[str, list[MetricsRow]]:
    types = sorted({f"type {seizure['kind']}" for seizure in seizures})
    groups: dict[str, list[MetricsRow]] = {name: [] for name in [*types, *_LENGTH_LIMITS_S]}
    for seizure in seizures:
        length_s = seizure["offset_s"] - seizure["onset_s"]
        groups[next(name for name, limit_s in _LENGTH_LIMITS_S.items() if length_s < limit_s)].append(seizure)
        groups[f"type {seizure['kind']}"].append(seizure)
    return {name: members for name, members in groups.items() if members}


def _summarise_seizures(seizures: Sequence[MetricsRow]) -> MetricsRow:
    delays_s = drop_undefined(seizure["onset_delay_s"] for seizure in seizures)
    return {
        "count": len(seizures),
        "detected": len(delays_s),
        "sensitivity": len(delays_s) / len(seizures),
        "onset_delay_s": np.median(delays_s) if len(delays_s) else math.nan,
    }


def _compute_means(persons: Sequence[MetricsRow]) -> MetricsRow:
    """Return each metric's mean, its interval, and the count of persons for whom it is defined."""
    true, detected, false = (sum(person[key] for person in persons) for key in _EVENT_COLUMNS)
    event_counts = {"event_sensitivity": true, "event_precision": detected + false}
    row: MetricsRow = {"unanalysed_persons": sum(not is_analysed(person) for person in persons)}
    for key in SUMMARY_METRICS:
        values = drop_undefined(person[key] for person in persons)
        row[key] = compute_defined_mean(values)
        if not key.startswith("false_"):  # rates have an interval only when pooled
            interval = compute_bootstrap_interval(
                np.column_stack([values, np.ones(len(values))]), _divide_arrays
            )
            if key in event_counts:
                interval = _cover_intervals(interval, compute_binomial_interval(row[key], event_counts[key]))
            row |= _make_interval_columns(key, row[key], interval)
        row[f"{key}_persons"] = len(values)
    return row


def _pool_counts(persons: Sequence[MetricsRow]) -> MetricsRow:
    """Return the events and hours of some persons summed, and the rates of those sums with their intervals."""
    row: MetricsRow = {
        key: sum(person[key] for person in persons) for key in (*_HOUR_COLUMNS, *_EVENT_COLUMNS)
    }
    rates = EventCounts._make([*(row[key] for key in _EVENT_COLUMNS), 3600 * row["read_h"]]).compute_rates()
    true, detected, false, read_h = _sum_by_person(
        persons, lambda person: [person[key] for key in (*_EVENT_COLUMNS, "read_h")]
    ).T
    sensitivity = _compute_share_interval(np.column_stack([detected, true]))
    precision = _compute_share_interval(np.column_stack([detected, detected + false]))
    daily_rate = compute_daily_rate_interval(np.column_stack([false, read_h]))
    return {
        **row,
        **_make_interval_columns("pooled_event_sensitivity", rates["sensitivity"], sensitivity),
        **_make_interval_columns("pooled_event_precision", rates["precision"], precision),
        "pooled_event_f1": rates["f1"],
        **_make_interval_columns("pooled_false_events_per_day", rates["fpRate"], daily_rate),
    }


def summarise_experiment(name: str, persons: Sequence[MetricsRow]) -> MetricsRow:
    """Return an experiment's pooled figures over some persons, who may be in several corpora."""
    row = {
        "experiment": name,
        "persons": len({person["person"] for person in persons}),
        **_pool_counts(persons),
    }
    alarm_h = sum(person["share_in_alarm"] * person["read_h"] for person in persons if person["read_h"])
    return row | {"share_in_alarm": divide_or_nan(alarm_h, row["read_h"])}


class MatchedPersons(NamedTuple):
    rows: dict[str, list[MetricsRow]]  # by experiment
    excluded: dict[str, list[MetricsRow]]  # by experiment, the held-out persons whom it did not analyse


def get_subject_key(row: MetricsRow) -> tuple[str, str]:
    return row["corpus"], row["person"]


def match_persons(persons: dict[str, list[MetricsRow]]) -> MatchedPersons:
    """Return each experiment's rows for the persons whom all analysed. One that analysed nobody is omitted."""
    analysed = {name: list(filter(is_analysed, rows)) for name, rows in persons.items()}
    analysed = {name: rows for name, rows in analysed.items() if rows}
    subject_sets = [set(map(get_subject_key, rows)) for rows in analysed.values()]
    shared = set.intersection(*subject_sets) if subject_sets else set()
    matched = {
        name: [row for row in rows if get_subject_key(row) in shared] for name, rows in analysed.items()
    }
    excluded = {name: [row for row in rows if not is_analysed(row)] for name, rows in persons.items()}
    return MatchedPersons(matched if shared else {}, excluded)


def _get_ratio_terms(metric: str, person: MetricsRow) -> tuple[float, float]:
    """Return a person's terms in the two sums over persons whose ratio is `metric`."""
    if metric == "pooled_event_sensitivity":
        return person["detected_events"], person["true_events"]
    if metric == "pooled_false_events_per_day":
        return 24 * person["false_events"], person["read_h"]
    values = drop_undefined([person[metric]])
    return values.sum(), len(values)


def compute_difference(first: Sequence[MetricsRow], second: Sequence[MetricsRow], metric: str) -> MetricsRow:
    """Return a metric of `first` minus that of `second`, two experiments' rows for the same persons.

    It is the difference of the two figures as the tables give them, so a person counts even where
    only one detector has a value: event F1 has none for a seizure-free person without false events.
    """
    terms = np.hstack([_sum_by_person(rows, partial(_get_ratio_terms, metric)) for rows in (first, second)])
    terms = terms[(terms[:, 1] > 0) | (terms[:, 3] > 0)]

    def subtract_ratios(*sums: np.ndarray) -> np.ndarray:
        return _divide_arrays(sums[0], sums[1]) - _divide_arrays(sums[2], sums[3])

    value = float(subtract_ratios(*terms.sum(axis=0)))
    return {
        "metric": metric,
        "persons": len(terms),
        **_make_interval_columns("difference", value, compute_bootstrap_interval(terms, subtract_ratios)),
        "p": compute_permutation_p_value(terms[:, :2], terms[:, 2:]),
    }


def compute_paired_differences(first: ExperimentResults, second: ExperimentResults) -> list[MetricsRow]:
    """Return the differences, `first` minus `second`, in each corpus over the persons that both analysed."""
    rows = []
    for corpus, evidence in first.corpora.items():
        persons = {"first": first.list_rows("persons", corpus), "second": second.list_rows("persons", corpus)}
        matched = list(match_persons(persons).rows.values())
        if len(matched) == 2:
            ids = {"experiment": first.name, "against": second.name, "corpus": corpus, "evidence": evidence}
            rows += [ids | compute_difference(matched[0], matched[1], metric) for metric in _COMPARED_METRICS]
    return [row for row in rows if not np.isnan(row["difference"])]
