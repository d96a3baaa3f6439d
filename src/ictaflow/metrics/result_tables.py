"""An experiment's tables: its summary, its lists of events, SzCORE files, and the two papers' tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ictaflow.files import format_table, write_text, write_tsv
from ictaflow.io.bids import get_events_path
from ictaflow.io.szcore import format_events_file
from ictaflow.metrics.fold_metrics import DETECTED_SEIZURE, FALSE_EVENT, MISSED_SEIZURE
from ictaflow.metrics.summary import (
    ALWAYS_ON,
    ExperimentResults,
    MetricsRow,
    compute_defined_mean,
    is_analysed,
)

_DETECTIONS_DIRECTORY = "detections"
REVIEW_DIRECTORY = "review"
_LOCATION_COLUMNS = ("person", "corpus", "evidence", "file", "time", "onset_s", "duration_s")
_SEIZURE_COLUMNS = (*_LOCATION_COLUMNS, "found", "onset_delay_s", "peak_score", "note")
_FALSE_EVENT_COLUMNS = (*_LOCATION_COLUMNS, "peak_score")
_TABLE_2_COLUMNS = (
    *("accuracy", "balanced_accuracy", "specificity", "false_alarms_per_h", "sensitivity", "f1"),
    *("roc_auc", "average_precision", "roc_auc_unsmoothed", "average_precision_unsmoothed"),
)
_TABLE_3_COLUMNS = (
    *("case", "corpus", "evidence", "best_model", "sensitivity", "specificity", "precision", "f1", "roc_auc"),
    *("average_precision", "false_alarms_per_h", "roc_auc_unsmoothed", "average_precision_unsmoothed"),
)
_UNSMOOTHED_COLUMNS = ("balanced_accuracy", "sensitivity", "specificity", "roc_auc")
_CLASS_COLUMNS = ("overall", "focal", "generalised")
_ALWAYS_ON_METRICS = dict(zip(_UNSMOOTHED_COLUMNS, (0.5, 1.0, 0.0, 0.5), strict=True))


def write_tables(directory: Path, results: ExperimentResults) -> None:
    """Write an experiment's `tables` directory."""
    write_tsv(directory / "summary.tsv", results.build_summary_table())
    write_tsv(directory / "seizures.tsv", results.build_seizure_table())
    write_tsv(directory / "table1-data.tsv", build_data_summary_table(results))
    write_tsv(directory / "table2-aggregate.tsv", build_aggregate_table(results))
    write_tsv(directory / "table3-cases.tsv", build_case_table(results))
    write_text(directory / "seizure-list.tsv", format_table(_SEIZURE_COLUMNS, list_seizures(results), "\t"))
    write_text(
        directory / "false-events.tsv", format_table(_FALSE_EVENT_COLUMNS, list_false_events(results), "\t")
    )
    for recording in results.list_rows("recordings"):
        name = get_events_path(Path(recording["corpus"], recording["recording"]))
        missed = [(onset_s, offset_s, None, MISSED_SEIZURE) for onset_s, offset_s in recording["missed"]]
        review_events = sorted([*recording["detections"], *missed], key=lambda event: event[0])
        write_text(
            directory / _DETECTIONS_DIRECTORY / name,
            _format_events(recording["detections"], recording["duration_s"]),
        )
        lines = _format_events(review_events, recording["duration_s"]).splitlines()
        notes = ["note", *([event[3] for event in review_events] or ["n/a"])]
        write_text(
            directory / REVIEW_DIRECTORY / name, "".join(map("{}\t{}\n".format, lines, notes, strict=True))
        )


def list_seizures(results: ExperimentResults) -> list[MetricsRow]:
    """Return a row for each counted seizure."""
    return _list_events(results, (DETECTED_SEIZURE, MISSED_SEIZURE), _SEIZURE_COLUMNS)


def list_false_events(results: ExperimentResults) -> list[MetricsRow]:
    return _list_events(results, (FALSE_EVENT,), _FALSE_EVENT_COLUMNS)


def _list_events(
    results: ExperimentResults, outcomes: Sequence[str], columns: Sequence[str]
) -> list[MetricsRow]:
    rows = []
    for event in results.list_sorted_rows("events"):
        if event["outcome"] in outcomes:
            event |= {"file": event["recording"], "time": _format_elapsed_time(event["onset_s"])}
            event["found"] = "yes" if event["outcome"] == DETECTED_SEIZURE else "no"
            rows.append({column: event[column] for column in columns})
    return rows


def _format_elapsed_time(time_s: float) -> str:
    """Return a time from a file's start as h:mm:ss."""
    minutes, seconds = divmod(int(time_s), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _format_events(events: Sequence[Sequence], duration_s: float) -> str:
    """Return an SzCORE file of `events`, which begin with their onset, offset and peak score."""
    return format_events_file([(event[0], event[1], event[2], ()) for event in events], duration_s)


def has_seizures(case: MetricsRow) -> bool:
    return case["tp"] + case["fn"] > 0


def build_data_summary_table(results: ExperimentResults) -> list[MetricsRow]:
    """Return the first paper's Table 1."""
    cases = results.list_rows("cases")
    channel_counts = sorted({len(fold["layout"]["channels"]) for fold in results.folds})
    channels = (
        " to ".join(map(str, sorted({channel_counts[0], channel_counts[-1]}))) if channel_counts[0] else "any"
    )
    positive_count = sum(map(has_seizures, cases))
    components = {
        "Data": ", ".join(f"{corpus} ({evidence})" for corpus, evidence in results.corpora.items()),
        "Folds": len(results.folds),
        "Held-out cases": len(cases),
        "Distinct individuals": len({case["person"] for case in cases}),
        "Window and hop, s": f"{results.folds[0]['window_s']:g} and {results.folds[0]['hop_s']:g}",
        "Evaluated windows": sum(case[key] for case in cases for key in ("tp", "fp", "fn", "tn")),
        "Seizure windows": sum(case["tp"] + case["fn"] for case in cases),
        "Non-seizure windows": sum(case["fp"] + case["tn"] for case in cases),
        "Seizure-positive cases": positive_count,
        "Seizure-free cases": len(cases) - positive_count,
        "Channels in a fold's layout": channels,
        "Unanalysed hours": sum(case["unanalysed_h"] for case in cases),
    }
    return [{"component": name, "value": value} for name, value in components.items()]


def build_aggregate_table(results: ExperimentResults) -> list[MetricsRow]:
    """Return the first paper's Table 2 for each corpus."""
    return [
        {
            "detector": name,
            "corpus": corpus,
            "evidence": evidence,
            **_average_cases(results.list_rows(kind, corpus)),
        }
        for corpus, evidence in results.corpora.items()
        for name, kind in ((results.name, "cases"), (ALWAYS_ON, "always_on"))
    ]


def _average_cases(cases: Sequence[MetricsRow]) -> MetricsRow:
    """Return the means over the analysed cases. Metrics that need a seizure average only the cases with one."""
    cases = list(filter(is_analysed, cases))
    # The paper's balanced accuracy of a seizure-free case is its specificity.
    cases = [
        case if has_seizures(case) else case | {"balanced_accuracy": case["specificity"]} for case in cases
    ]
    positive_count = sum(map(has_seizures, cases))
    return {
        **{key: compute_defined_mean(case[key] for case in cases) for key in _TABLE_2_COLUMNS},
        "cases": len(cases),
        "individuals": len({case["person"] for case in cases}),
        "seizure_positive_cases": positive_count,
        "seizure_free_cases": len(cases) - positive_count,
    }


def build_case_table(results: ExperimentResults) -> list[MetricsRow]:
    """Return the first paper's Table 3."""
    candidate_by_fold = {fold["fold"]: fold["operating_point"]["candidate"] for fold in results.folds}
    cases = [
        {**case, "best_model": candidate_by_fold[case["fold"]]} for case in results.list_sorted_rows("cases")
    ]
    cases.sort(key=lambda case: not has_seizures(case))
    return [
        {key: row.get(key) for key in _TABLE_3_COLUMNS}
        for row in [*cases, results.build_always_on_row("case")]
    ]


def build_architecture_tables(
    experiments: Sequence[ExperimentResults], repeats: Mapping[str, str]
) -> dict[str, list[MetricsRow]]:
    """Return the second paper's Tables I to IV: pooled, unsmoothed windows, averaged over folds.

    A test corpus has its own rows. `repeats` names the experiments that differ only in their seed.
    """
    validation_rows = []
    test_rows = []
    class_rows = []
    rows_by_repeat = defaultdict(list)
    for results in experiments:
        for index, (set_name, folds) in enumerate(results.group_folds_by_test_set().items()):
            evidence = "+".join(sorted({label for fold in folds for label in fold["evidence"].values()}))
            ids = {"experiment": results.name, "input": folds[0]["layout"]["kind"], "evidence": evidence}
            means = _average_columns([fold["unsmoothed"] for fold in folds], _UNSMOOTHED_COLUMNS)
            test_rows.append({**ids, "set": set_name, **means})
            rows_by_repeat[repeats[results.name], set_name, evidence].append(means)
            classes = _average_columns([fold["sensitivity_at_75"] for fold in folds], _CLASS_COLUMNS)
            class_rows.append({**ids, "set": set_name, **classes})
            if index == 0:
                means = _average_columns(
                    [fold["operating_point"]["unsmoothed"] for fold in folds], _UNSMOOTHED_COLUMNS
                )
                epochs = compute_defined_mean(fold["training"]["best_epoch"] for fold in folds)
                validation_rows.append({**ids, "trained_epochs": epochs, **means})
                rows_by_repeat[repeats[results.name], "validation", evidence].append(means)
    seed_rows = [
        {
            "experiment": name,
            "set": set_name,
            "evidence": evidence,
            "seeds": len(rows),
            **_summarise_seeds(rows),
        }
        for (name, set_name, evidence), rows in rows_by_repeat.items()
        if len(rows) > 1
    ]
    if seed_rows:
        seed_rows.append({"experiment": ALWAYS_ON, "balanced_accuracy": 0.5, "roc_auc": 0.5})
    always_on = {"experiment": ALWAYS_ON, **_ALWAYS_ON_METRICS}
    return {
        "I-validation": [*_sort_descending(validation_rows, "roc_auc"), always_on],
        "II-test": [*_sort_descending(test_rows, "roc_auc"), always_on],
        "III-seeds": seed_rows,
        "IV-seizure-types": _sort_descending(class_rows, "overall"),
    }


def _average_columns(rows: Sequence[MetricsRow], keys: Sequence[str]) -> MetricsRow:
    return {key: compute_defined_mean(row.get(key) for row in rows) for key in keys}


def _summarise_seeds(rows: list[MetricsRow]) -> MetricsRow:
    summary: MetricsRow = {}
    for key in ("balanced_accuracy", "roc_auc"):
        values = [row[key] for row in rows]
        summary |= {key: compute_defined_mean(values), f"{key}_deviation": float(np.std(values, ddof=1))}
    return summary


def _sort_descending(rows: list[MetricsRow], key: str) -> list[MetricsRow]:
    return sorted(rows, key=lambda row: -np.nan_to_num(row[key]))
