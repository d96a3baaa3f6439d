"""One experiment's results on its held-out persons: by person, by event, and as the VAE paper reports them."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched
from pathlib import Path

from matplotlib.figure import Figure

from ictaflow.formatting import format_count
from ictaflow.metrics import result_tables
from ictaflow.metrics.summary import ExperimentResults, MetricsRow, is_analysed
from ictaflow.report import figures
from ictaflow.report.builder import ReportBuilder
from ictaflow.report.columns import EVENT_METRIC_KEYS, Column
from ictaflow.report.experiment import ExperimentReport

_PERSONS_PER_FIGURE = 20  # these two limits keep a figure within one A4 page
_CASES_PER_FIGURE = 48
_PERSON_TSV_KEYS = (
    *("person", "corpus", "evidence", *EVENT_METRIC_KEYS, "false_events", "false_events_per_day"),
    *("unanalysed_h", "true_events", "detected_events", "read_h"),
)
_PERSON_PAGE_KEYS = (
    *("person", "corpus", "true_events", "detected_events", "false_events", "read_h", "false_events_per_day"),
    *("event_f1", "onset_delay_s", "share_in_alarm", "unanalysed_h"),
)
_AGGREGATE_PAGE_KEYS = (
    *("detector", "corpus", "cases", "seizure_free_cases", "accuracy", "balanced_accuracy", "specificity"),
    *("false_alarms_per_h", "sensitivity", "f1", "roc_auc_unsmoothed", "average_precision_unsmoothed"),
)
_CASE_PAGE_KEYS = (
    *("case", "corpus", "best_model", "sensitivity", "specificity", "precision", "f1", "roc_auc_unsmoothed"),
    *("average_precision_unsmoothed", "false_alarms_per_h"),
)


def add_held_out_results(
    builder: ReportBuilder, experiment: ExperimentReport, corpus_roots: Mapping[str, Path]
) -> None:
    name, results = experiment.name, experiment.results
    builder.add_table(
        f"{name}/events",
        "Each person",
        results.build_metrics_table(),
        "In the last row, counts and hours are sums, and the rest are means over persons.",
        tsv_keys=_PERSON_TSV_KEYS,
        page_keys=_PERSON_PAGE_KEYS,
    )
    if unreadable_files := [file for fold in results.folds for file in fold["unreadable"]]:
        recordings = format_count(len(unreadable_files), "recording")
        title = f"Too few channels in {recordings}, whose seizures count as missed"
        builder.add_item("details", title=title, text="\n".join(unreadable_files))
    note = "Each person's recordings end to end, with their total length on the right."
    pages = list(batched(_build_timelines(results), _PERSONS_PER_FIGURE, strict=False))
    plot_page = partial(figures.plot_timelines, results)
    _add_paged_figure(builder, experiment, "timelines", "Scores over time", plot_page, pages, note)
    _add_event_tables(builder, results)
    _add_review_commands(builder, experiment, corpus_roots)
    builder.add_table(
        f"{name}/seizures",
        "Seizures by type and length",
        results.build_seizure_table(),
        "Seizures as they were labelled, neither merged nor split, so the totals can differ from those above.",
        column_overrides={"detected": Column("Found"), "sensitivity": Column("Share found")},
    )
    label = f"{name}: {experiment.test_evidence}"
    note = "The other thresholds are evaluated on held-out persons for description only, never for selection."
    plot = partial(figures.plot_threshold_curves, results)
    builder.add_figure(f"{name}/curves", "At other thresholds", label, plot, note)
    plot = partial(figures.plot_reconstruction_errors, results)
    builder.add_figure(f"{name}/reconstruction", "Reconstruction error of held-out windows", label, plot)


def _add_paged_figure(
    builder: ReportBuilder,
    experiment: ExperimentReport,
    file_stem: str,
    title: str,
    plot_page: Callable[[Sequence[MetricsRow]], Figure],
    pages: Sequence[Sequence[MetricsRow]],
    note: str = "",
) -> None:
    for page_number, rows in enumerate(pages, 1):
        builder.add_figure(
            f"{experiment.name}/{file_stem}" + (f"-{page_number}" if page_number > 1 else ""),
            title + (f" ({page_number} of {len(pages)})" if len(pages) > 1 else ""),
            f"{experiment.name}: {experiment.test_evidence}",
            partial(plot_page, rows),
            note if page_number == 1 else "",
        )


def _build_timelines(results: ExperimentResults) -> list[MetricsRow]:
    """Return each person's plot data, extended by their scored `events` and their fold's `threshold`."""
    thresholds = {fold["fold"]: fold["operating_point"]["threshold"] for fold in results.folds}
    timelines: dict[tuple[str, str], MetricsRow] = {
        (row["corpus"], row["person"]): row | {"events": [], "threshold": thresholds[row["fold"]]}
        for row in results.list_sorted_rows("plots")
    }
    for event in results.list_rows("events"):
        timelines[event["corpus"], event["person"]]["events"].append(event)
    return list(timelines.values())


def _add_event_tables(builder: ReportBuilder, results: ExperimentResults) -> None:
    keys = ["person", *(["corpus"] if len(results.corpora) > 1 else []), "file", "time", "duration_s"]
    rows = result_tables.list_seizures(results)
    title = f"Every seizure: {sum(row['found'] == 'no' for row in rows):,} of {len(rows):,} missed"
    seizure_keys = [*keys, "found", "onset_delay_s", "peak_score"]
    if any(row["note"] for row in rows):
        seizure_keys.append("note")
    builder.add_table(f"{results.name}/seizure-list", title, rows, page_keys=seizure_keys)
    rows = result_tables.list_false_events(results)
    title = f"Every false event: {len(rows):,}"
    builder.add_table(f"{results.name}/false-events", title, rows, page_keys=[*keys, "peak_score"])


def _add_review_commands(
    builder: ReportBuilder, experiment: ExperimentReport, corpus_roots: Mapping[str, Path]
) -> None:
    """Add an `ictaflow review` command for each corpus. The page may be shared, so no path is absolute."""
    page_directory = builder.directory.parent.resolve()
    tables_directory = experiment.tables_directory or f"{experiment.name}/tables"
    commands = []
    for corpus in experiment.results.corpora:
        data_path = f"PATH/TO/{corpus}"
        if (root := corpus_roots.get(corpus)) and root.resolve().is_relative_to(page_directory):
            data_path = root.resolve().relative_to(page_directory).as_posix()
        arguments = [data_path, f"{tables_directory}/{result_tables.REVIEW_DIRECTORY}/{corpus}"]
        commands.append(
            f"ictaflow review {shlex.join([*arguments, '--out', f'review/{experiment.name}/{corpus}'])}"
        )
    note = "Run this in the page's directory to open the EEG of every seizure and false event."
    if any("PATH/TO/" in command for command in commands):
        note += " Replace PATH/TO with the location of the data."
    builder.add_item("command", title="Review these events", note=note, text="\n".join(commands))


def add_vae_paper_results(builder: ReportBuilder, experiment: ExperimentReport) -> None:
    name, results = experiment.name, experiment.results
    builder.add_item("heading", text="Windows, as the VAE and boosted-trees paper reports them")
    builder.add_table(f"{name}/table1-data", "Table 1: data", result_tables.build_data_summary_table(results))
    note = (
        "A case is a person under one id of a corpus. The last four are means over the cases with seizures, the "
        "others over all analysed cases; a seizure-free case's balanced accuracy is its specificity."
    )
    title, rows = "Table 2: means over cases", result_tables.build_aggregate_table(results)
    builder.add_table(f"{name}/table2-aggregate", title, rows, note, page_keys=_AGGREGATE_PAGE_KEYS)
    rows = result_tables.build_case_table(results)
    builder.add_table(f"{name}/table3-cases", "Table 3: each case", rows, page_keys=_CASE_PAGE_KEYS)
    analysed = list(filter(is_analysed, results.list_sorted_rows("cases")))
    positive = [case for case in analysed if result_tables.has_seizures(case)]
    negative = [case for case in analysed if not result_tables.has_seizures(case)]
    for file_stem, title, cases, plot in (
        ("figure2-landscape", "Figure 2: each case", analysed, figures.plot_case_metrics),
        ("figure3-confusion", "Figure 3: windows of each case", analysed, figures.plot_confusion_counts),
        ("figure4-seizure-cases", "Figure 4: cases with seizures", positive, figures.plot_seizure_cases),
        ("figure5-seizure-free", "Figure 5: seizure-free cases", negative, figures.plot_seizure_free_cases),
    ):
        pages = list(batched(cases, _CASES_PER_FIGURE, strict=False))
        _add_paged_figure(builder, experiment, file_stem, title, partial(plot, results, cases), pages)
