"""The sections that compare experiments: the ranking, the results by corpus, and the CNN paper's tables."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from ictaflow.files import to_safe_name
from ictaflow.metrics import result_tables
from ictaflow.metrics.summary import (
    ALWAYS_ON,
    HELD_OUT,
    ExperimentResults,
    MetricsRow,
    compute_paired_differences,
    get_subject_key,
    match_persons,
    summarise_experiment,
)
from ictaflow.report import figures, summary_text
from ictaflow.report.builder import ReportBuilder
from ictaflow.report.columns import EVENT_METRIC_KEYS, get_column
from ictaflow.report.experiment import ExperimentReport
from ictaflow.report.sections import fits

_MAX_PLOTTED_EXPERIMENTS = 8
_MAX_COMPARISONS = 3
_MAX_EXPERIMENTS_FOR_ALL_PAIRS = 6
_ID_KEYS = ("experiment", "corpus", "evidence")
_TOTAL_KEYS = (
    *("true_events", "detected_events", "pooled_event_sensitivity", "false_events", "read_h"),
    "pooled_false_events_per_day",
)
_POOLED_TSV_KEYS = (
    *(*_ID_KEYS, "pooled_event_sensitivity", "pooled_event_precision", "pooled_event_f1"),
    *("pooled_false_events_per_day", "background_h", "unanalysed_h", "true_events", "detected_events"),
    *("false_events", "read_h"),
)
_WINDOW_KEYS = (
    *(*_ID_KEYS, "persons", "roc_auc", "roc_auc_1s", "roc_auc_unsmoothed", "average_precision"),
    *("sensitivity", "specificity", "f1", "false_alarms_per_h"),
)
_SCORING_NOTE = (
    "A seizure is found if an alarm sounds from 30 s before it to 60 s after it; any other alarm is a false event "
    "(SzCORE's rules)."
)
_RANKING_NOTE = (
    "Events and hours are summed over the persons; small print gives 95% intervals. "
    f"The {ALWAYS_ON} row is an alarm that never stops, which a useful detector must beat."
)
_MEANS_NOTE = (
    "Means over persons. Small print gives the 95% interval, and the number of persons if not all contribute. "
    "There is no interval for under three persons, or where all have the same value."
)
_UNSMOOTHED_NOTE = (
    "Windows pooled and unsmoothed, as in the paper: at the threshold of best validation balanced accuracy, "
    "which is not the model's own."
)
_SEIZURE_TYPES_NOTE = (
    "Sensitivity at 75% specificity. That threshold is set on the test data, so this is descriptive."
)
_CNN_PAPER_TABLES = {  # title and note by file name
    "I-validation": ("Table I: validation", _UNSMOOTHED_NOTE),
    "II-test": ("Table II: test", _UNSMOOTHED_NOTE),
    "III-seeds": ("Table III: over seeds", _UNSMOOTHED_NOTE),
    "IV-seizure-types": ("Table IV: seizure types", _SEIZURE_TYPES_NOTE),
}


def add_summary_section(builder: ReportBuilder, experiments: Sequence[ExperimentReport]) -> None:
    """Add a ranking on the cross-validation's held-out persons, then one for each test corpus."""
    builder.add_section("Summary")
    warnings = [warning for experiment in experiments for warning in fits.list_threshold_warnings(experiment)]
    results_by_test = defaultdict(list)
    for experiment in experiments:
        for test, folds in experiment.results.group_folds_by_test_set().items():
            results_by_test[test].append(ExperimentResults(experiment.name, folds))
    if not results_by_test:
        fits.add_untested_summary(builder, experiments)
        _add_warnings(builder, warnings)
        return
    first_test, *other_tests = sorted(results_by_test, key=lambda test: (test != HELD_OUT, test))
    _add_ranking(builder, "overview", results_by_test[first_test], warnings)
    for test in other_tests:
        builder.add_item("heading", text=f"On the test corpus {test}")
        _add_ranking(builder, f"overview-{to_safe_name(test)}", results_by_test[test], [])


def _add_ranking(
    builder: ReportBuilder, file_stem: str, all_results: Sequence[ExperimentResults], warnings: Sequence[str]
) -> None:
    person_rows = {results.name: results.list_rows("persons") for results in all_results}
    matched = match_persons(person_rows)
    if not matched.rows:
        _add_warnings(builder, [summary_text.describe_missing_ranking(matched), *warnings])
        return
    if len(person_rows) == 1:  # with nothing to compare, an unreadable person's seizures count as missed
        matched = matched._replace(rows=person_rows)
    rows = sorted((summarise_experiment(*item) for item in matched.rows.items()), key=_get_rank_key)
    best, *runners_up = (row["experiment"] for row in rows[: 1 + _MAX_COMPARISONS])
    evidence = "+".join(sorted({row["evidence"] for row in matched.rows[best]}))
    is_tie = len(rows) > 1 and _get_rank_key(rows[0]) == _get_rank_key(rows[1])
    builder.add_item("headline", text=summary_text.format_headline(rows))
    builder.add_item("text", text=summary_text.describe_test_data(matched.rows[best], len(rows), is_tie))
    _add_warnings(builder, warnings)
    plot = partial(figures.plot_ranking, rows[:_MAX_PLOTTED_EXPERIMENTS])
    builder.add_figure(file_stem, "", f"{evidence}; bars are 95% intervals", plot, _SCORING_NOTE)
    if comparisons := [summary_text.describe_comparison(best, other, matched.rows) for other in runners_up]:
        builder.add_item("list", entries=comparisons)
    _add_warnings(builder, summary_text.list_background_warnings(rows[0]))
    _add_warnings(builder, summary_text.list_exclusion_warnings(person_rows, matched))
    subject_keys = set(map(get_subject_key, matched.rows[best]))
    baselines = {
        get_subject_key(row): row for results in all_results for row in results.list_rows("always_on")
    }
    rows.append(
        summarise_experiment(ALWAYS_ON, [row for key, row in baselines.items() if key in subject_keys])
    )
    rows = [row | {"evidence": evidence} for row in rows]
    keys = ["experiment", "persons", *_TOTAL_KEYS, "pooled_event_f1", "share_in_alarm"]
    builder.add_table(file_stem, "Totals", rows, _RANKING_NOTE, tsv_keys=[*keys, "evidence"], page_keys=keys)


def _add_warnings(builder: ReportBuilder, warnings: Iterable[str]) -> None:
    for warning in warnings:
        builder.add_item("caution", text=warning)


def _get_rank_key(row: MetricsRow) -> tuple[float, float]:
    return -np.nan_to_num(row["pooled_event_f1"]), row["pooled_false_events_per_day"]


def add_corpus_section(builder: ReportBuilder, all_results: Sequence[ExperimentResults]) -> None:
    builder.add_section("Results by corpus")
    unique_rows = {  # experiments with the same held-out hours share one always-on row
        (row["corpus"], row["experiment"] == ALWAYS_ON, row["experiment"], round(row["hours"], 6)): row
        for results in reversed(all_results)
        for row in results.build_summary_table()
    }
    rows = [unique_rows[key] for key in sorted(unique_rows)]
    title = "Seizures and false events in total"
    note = "Each detector on all the persons it was tested on. Small print gives 95% intervals."
    keys = ["experiment", "corpus", *_TOTAL_KEYS, "pooled_event_precision", "pooled_event_f1", "unanalysed_h"]
    builder.add_table("events-pooled", title, rows, note, tsv_keys=_POOLED_TSV_KEYS, page_keys=keys)
    title = "Seizures and false events for the average person"
    tsv_keys = [*_ID_KEYS, *EVENT_METRIC_KEYS, "false_events_per_day", "persons"]
    keys = ["experiment", "corpus", "persons", *EVENT_METRIC_KEYS, "false_events_per_day"]
    builder.add_table("events", title, rows, _MEANS_NOTE, tsv_keys=tsv_keys, page_keys=keys)
    note = f"A window is the few seconds of EEG that get one score. {_MEANS_NOTE}"
    builder.add_table("windows", "Windows for the average person", rows, note, tsv_keys=_WINDOW_KEYS)
    _add_paired_differences(builder, all_results)


def _add_paired_differences(builder: ReportBuilder, all_results: Sequence[ExperimentResults]) -> None:
    if len(all_results) <= _MAX_EXPERIMENTS_FOR_ALL_PAIRS:
        pairs = list(combinations(all_results, 2))
    else:
        pairs = [(results, all_results[0]) for results in all_results[1:]]
    rows = [row for pair in pairs for row in compute_paired_differences(*pair)]
    page_rows = [row | {"metric": _format_metric_name(row["metric"])} for row in rows]
    note = "The first detector's value minus the second's, on the persons that both analysed."
    builder.add_table("paired", "Paired differences", rows, note, page_rows=page_rows)


def _format_metric_name(key: str) -> str:
    return f"{get_column(key).heading}, {'in total' if key.startswith('pooled_') else 'average person'}"


def add_cnn_paper_tables(builder: ReportBuilder, experiments: Sequence[ExperimentReport]) -> None:
    tested_results = [experiment.results for experiment in experiments if experiment.results.folds]
    if cnn_results := [item for item in tested_results if item.folds[0]["detector"].startswith("cnn-")]:
        builder.add_item("heading", text="Windows, as the behind-the-ear paper reports them")
        seed_groups = {experiment.name: experiment.seed_group for experiment in experiments}
        for name, rows in result_tables.build_architecture_tables(cnn_results, seed_groups).items():
            title, note = _CNN_PAPER_TABLES[name]
            builder.add_table(f"table-{name}", title, rows, note)
