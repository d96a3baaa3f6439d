"""The sentences and warnings of the report's summary section, which `evaluate` also prints."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from ictaflow.formatting import (
    format_amount,
    format_count,
    format_list,
    format_percent,
    format_precise_duration,
)
from ictaflow.metrics.summary import MatchedPersons, MetricsRow, compute_difference, get_subject_key

_MIN_BACKGROUND_H = 24  # for estimating false events a day
_SIGNIFICANCE_LEVEL = 0.05
_MAX_EXCESS_ALARM_SHARE = 0.05  # of the analysed time, beyond the share of seizure
_EVIDENCE_TEXTS = {"simulated": "simulated EEG", "excerpt": "an excerpt", "full-corpus": "a full corpus"}
_VERDICTS = {  # by whether any metric is significantly (better, worse)
    (True, True): "A trade-off against",
    (True, False): "Clearly ahead of",
    (False, True): "In one respect clearly behind",
    (False, False): "Not clearly different from",
}


def format_headline(ranked_rows: Sequence[MetricsRow]) -> str:
    """Return the detected seizures and false events of the top-ranked experiment."""
    best = ranked_rows[0]
    rate = f"{format_amount(best['pooled_false_events_per_day'])} a day"
    if best["read_background_h"] < _MIN_BACKGROUND_H:
        rate += f", but perhaps up to {format_amount(best['pooled_false_events_per_day_high'])}"
    duration = format_precise_duration(3600 * best["read_h"])
    false_events = f"{format_count(best['false_events'], 'false event')} in {duration} ({rate})"
    if not best["true_events"]:
        return f"{best['experiment']} raised {false_events}. These hours hold no seizure to find."
    detected = f"{best['detected_events']:,} of {format_count(best['true_events'], 'seizure')}"
    sensitivity = format_percent(best["pooled_event_sensitivity"])
    return f"{best['experiment']} found {detected} ({sensitivity}), with {false_events}."


def describe_test_data(person_rows: Sequence[MetricsRow], experiment_count: int, is_tie: bool = False) -> str:
    """Return the test persons and corpora, and for several experiments the ranking criterion."""
    person_count = len({row["person"] for row in person_rows})
    seizure_person_count = len({row["person"] for row in person_rows if row["true_events"]})
    evidence_by_corpus = {row["corpus"]: row["evidence"] for row in person_rows}
    corpora = format_list(
        _EVIDENCE_TEXTS[evidence] if corpus == evidence else f"{corpus} ({_EVIDENCE_TEXTS[evidence]})"
        for corpus, evidence in sorted(evidence_by_corpus.items())
    )
    if person_count < len(person_rows):
        corpora += "; a seizure that is in several corpora counts in each"
    persons = (
        f"{format_count(person_count, 'person')} unseen in training, {seizure_person_count} with seizures"
    )
    if experiment_count == 1:
        return f"Tested on {persons}. Data: {corpora}."
    criterion = "event F1, which weighs found seizures against misses and false events"
    if not seizure_person_count:
        criterion = "false events"
    rank = f"{'shares first place among' if is_tie else 'ranks first of'} {experiment_count}"
    return f"It {rank} by {criterion}. All were tested on the same {persons}. Data: {corpora}."


def describe_comparison(best: str, other: str, person_rows: Mapping[str, Sequence[MetricsRow]]) -> str:
    """Return how the experiment `best` differs from `other` in detected seizures and false events."""
    sensitivity = compute_difference(person_rows[best], person_rows[other], "pooled_event_sensitivity")
    false_rate = compute_difference(person_rows[best], person_rows[other], "pooled_false_events_per_day")
    clauses, significant_gains = [], []
    if not math.isnan(sensitivity["difference"]):
        seizure_count = sum(row["true_events"] for row in person_rows[best])
        if extra_count := round(sensitivity["difference"] * seizure_count):
            seizures = format_count(abs(extra_count), f"{'more' if extra_count > 0 else 'fewer'} seizure")
            clauses.append(f"{seizures} found {_format_uncertainty(sensitivity, seizure_count, round)}")
            significant_gains += [extra_count > 0] if _is_significant(sensitivity) else []
        else:
            clauses.append("as many seizures found")
    if extra_rate := round(false_rate["difference"], 9):
        amount = f"{format_amount(abs(extra_rate))} {'more' if extra_rate > 0 else 'fewer'}"
        clauses.append(f"{amount} false events a day {_format_uncertainty(false_rate, 1, format_amount)}")
        significant_gains += [extra_rate < 0] if _is_significant(false_rate) else []
    else:
        clauses.append("as many false events")
    verdict = _VERDICTS[any(significant_gains), not all(significant_gains)]
    return f"{verdict} {other}: {' and '.join(clauses)}."


def _is_significant(row: MetricsRow) -> bool:
    return row["p"] < _SIGNIFICANCE_LEVEL and not row["difference_low"] <= 0 <= row["difference_high"]


def _format_uncertainty(row: MetricsRow, scale: float, format_limit: Callable[[float], object]) -> str:
    """Return the significance and the 95% interval, scaled so that the difference is positive."""
    significance = "unlikely to be chance" if _is_significant(row) else "could be chance"
    if math.isnan(row["difference_low"]):
        return f"({significance})"
    scale = math.copysign(scale, row["difference"])
    low, high = sorted(scale * row[key] + 0.0 for key in ("difference_low", "difference_high"))  # no -0.0
    return f"(95% interval {format_limit(low)} to {format_limit(high)}; {significance})"


def list_background_warnings(row: MetricsRow) -> Iterator[str]:
    """Yield a warning if an experiment was tested on too little background, or was in alarm too long."""
    background_h = row["read_background_h"]
    if background_h < _MIN_BACKGROUND_H:
        yield (
            f"{format_precise_duration(3600 * background_h)} of background is too little to estimate "
            "false events a day. "
            "On so little, an alarm that is always on scores well too."
        )
    elif row["share_in_alarm"] > 1 - background_h / row["read_h"] + _MAX_EXCESS_ALARM_SHARE:
        yield f"{row['experiment']} was in alarm for {format_percent(row['share_in_alarm'])} of the time."


def list_exclusion_warnings(
    person_rows: Mapping[str, Sequence[MetricsRow]], matched: MatchedPersons
) -> Iterator[str]:
    """Yield warnings about persons that an experiment could not read, or was not tested on."""
    for name, rows in matched.excluded.items():
        if name not in matched.rows:
            consequence = "That is everyone, so it is not ranked."
        elif len(matched.excluded) == 1:
            consequence = "Those seizures count as missed."
        else:
            consequence = "They are left out here, for every detector."
        if rows:
            yield f"{_describe_unreadable_persons(name, rows)} {consequence}"
    listed_rows = [next(iter(matched.rows.values())), *matched.excluded.values()]
    listed_keys = {get_subject_key(row) for rows in listed_rows for row in rows}
    if other_keys := {get_subject_key(row) for rows in person_rows.values() for row in rows} - listed_keys:
        persons = format_count(len({person for _, person in other_keys}), "other person")
        yield f"Left out here: {persons}, on whom only some detectors were tested. See the results by corpus."


def describe_missing_ranking(matched: MatchedPersons) -> str:
    causes = [_describe_unreadable_persons(name, rows) for name, rows in matched.excluded.items() if rows]
    return " ".join(["No person was analysed by every detector, so there is no ranking.", *causes])


def _describe_unreadable_persons(experiment_name: str, person_rows: Sequence[MetricsRow]) -> str:
    corpora = format_list(sorted({row["corpus"] for row in person_rows}))
    seizures = format_count(sum(row["true_events"] for row in person_rows), "seizure")
    persons = format_count(len({row["person"] for row in person_rows}), "person")
    return f"{experiment_name} could not read {persons} in {corpora}, with {seizures}."
