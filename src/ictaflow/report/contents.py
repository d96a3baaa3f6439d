"""Assembles the report's sections in order, and writes the section on the input data."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from ictaflow.datasets.cohort import strip_corpus_paths
from ictaflow.files import write_text
from ictaflow.formatting import format_count
from ictaflow.metrics.summary import MetricsRow
from ictaflow.report.builder import ReportBuilder, format_corpus_label
from ictaflow.report.columns import Column
from ictaflow.report.experiment import ExperimentReport
from ictaflow.report.sections import fits, held_out, summary

_CORPUS_KEYS = (
    *("corpus", "evidence", "role", "layout", "persons", "recordings", "hours", "seizures"),
    *("seizure_seconds", "rates_hz"),
)
_EVIDENCE_NOTE = (
    "A full corpus is a complete public one, or one declared complete in the config; all other real EEG is "
    "called an excerpt, and its figures are not comparable with published ones."
)


def write_contents(
    directory: Path,
    audit: MetricsRow,
    experiments: Sequence[ExperimentReport],
    corpus_roots: Mapping[str, Path] | None = None,
) -> None:
    """Write `contents.json`, tables and figures to `directory`. No path in `corpus_roots` appears in them."""
    corpus_roots = corpus_roots or {}
    builder = ReportBuilder(directory)
    summary.add_summary_section(builder, experiments)
    if tested_results := [experiment.results for experiment in experiments if experiment.results.folds]:
        summary.add_corpus_section(builder, tested_results)
    if len(experiments) > 1:
        fits.add_validation_table(builder, experiments)
    summary.add_cnn_paper_tables(builder, experiments)
    for experiment in experiments:
        builder.add_section(experiment.name)
        if experiment.results.folds:
            held_out.add_held_out_results(builder, experiment, corpus_roots)
            held_out.add_vae_paper_results(builder, experiment)
        fits.add_fit_details(builder, experiment)
    _add_data_section(builder, audit, corpus_roots)
    labels = [format_corpus_label(corpus["corpus"], corpus["evidence"]) for corpus in audit["corpora"]]
    contents = {"corpus_labels": labels, "sections": builder.sections}
    write_text(directory / "contents.json", json.dumps(contents))


def _add_data_section(builder: ReportBuilder, audit: MetricsRow, corpus_roots: Mapping[str, Path]) -> None:
    builder.add_section("Data")
    rows = []
    for corpus in audit["corpora"]:
        rates = ", ".join(f"{rate_hz:g}" for rate_hz in corpus["rates_hz"])
        rows.append(corpus | {"hours": corpus["seconds"] / 3600, "rates_hz": rates})
    builder.add_table("data", "Corpora", rows, _EVIDENCE_NOTE, tsv_keys=_CORPUS_KEYS)
    coverage = {corpus["corpus"]: corpus["recordings_with"] for corpus in audit["corpora"]}
    builder.add_table(
        "channels",
        "Recordings from which each channel can be derived",
        [{"corpus": corpus, **counts} for corpus, counts in coverage.items()],
        page_rows=[  # transposed to fit on A4
            {"channel": channel, **{f"in {corpus}": counts[channel] for corpus, counts in coverage.items()}}
            for channel in next(iter(coverage.values()))
        ],
        column_overrides={f"in {corpus}": Column(corpus) for corpus in coverage},
    )
    if notes := strip_corpus_paths(audit["notes"], corpus_roots):
        title = f"{format_count(len(notes), 'note')} on the files"
        builder.add_item("details", title=title, text="\n".join(notes))
