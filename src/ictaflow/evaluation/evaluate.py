"""`evaluate`: a saved model's scores, metrics and report on labelled corpora that it has not seen."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ictaflow.datasets.cohort import Cohort, audit_cohort
from ictaflow.datasets.corpus import Corpus
from ictaflow.datasets.recording import Recording, group_stays
from ictaflow.datasets.settings import PersonSettings
from ictaflow.errors import TooFewChannelsError, UserError
from ictaflow.evaluation import leakage
from ictaflow.files import hash_file, read_json, remove_path, to_jsonable, write_json, write_text, write_tsv
from ictaflow.inference.model import Model
from ictaflow.metrics.fold_metrics import build_fold_metrics
from ictaflow.metrics.result_tables import write_tables
from ictaflow.metrics.scored_stay import write_labelled_scores
from ictaflow.metrics.summary import ExperimentResults, compute_defined_mean, summarise_experiment
from ictaflow.output_ledger import OutputLedger, check_output_directory
from ictaflow.preprocessing.stay_signal import StaySignal
from ictaflow.progress import track_progress
from ictaflow.report.contents import write_contents
from ictaflow.report.experiment import FINAL_FOLD, ExperimentReport, read_feature_importances
from ictaflow.report.page import render_report
from ictaflow.report.sections.fits import list_threshold_warnings
from ictaflow.report.summary_text import describe_test_data, format_headline, list_background_warnings

_REPORT_NAME = "report.html"
_OUTPUT_NAMES = ("scores.parquet", "metrics.json", "metrics.tsv", "tables", "report", _REPORT_NAME)
_LEGACY_LEDGER_NAME = ".ictaflow-evaluate.json"  # release 0.4.0's list of the hashes of its outputs


def evaluate_model(
    model: Model, corpora: Sequence[Corpus], output_directory: Path, persons: PersonSettings
) -> dict[str, Any]:
    """Write the model's scores, metrics, tables and report, and return what `evaluate --json` prints."""
    manifest = model.manifest
    recordings = [recording for corpus in corpora for recording in corpus.recordings]
    roots = {corpus.name: corpus.root for corpus in corpora}
    check_outside_inputs(output_directory, [model.folder, *roots.values()])
    leakage.check_no_training_overlap(leakage.find_overlap_by_id(manifest, recordings, persons))
    check_any_readable(model, corpora)
    if overlaps := leakage.find_adaptation_overlap(manifest, corpora):
        raise UserError(
            f"A model cannot be tested on recordings that it was adapted on: {overlaps[0].subject} "
            f"{overlaps[0].reason}. Put the patient's later recordings, with their labels, in a separate directory."
        )
    hashes = leakage.hash_all_samples(corpora)
    leakage.check_no_training_overlap(
        leakage.find_overlap_by_samples(manifest.get("inputs", []), recordings, hashes)
    )
    evidence = {corpus.name: corpus.evidence for corpus in corpora}
    metadata = {"fold": "+".join(evidence), "test_corpus": True, "evidence": evidence, "inputs": hashes}
    with _stage_outputs(output_directory) as staging:
        write_corpus_scores(staging / "scores.parquet", model, corpora)
        fold = to_jsonable(build_fold_metrics(manifest, recordings, staging / "scores.parquet", metadata))
        name = manifest["detector"].rpartition(":")[2]
        results = ExperimentResults(name, [fold])
        cautions = leakage.list_tuning_cautions(manifest, recordings, hashes)
        experiment = ExperimentReport(
            results, name, {FINAL_FOLD: manifest}, read_feature_importances(model.folder), "tables", cautions
        )
        write_json(staging / "metrics.json", fold)
        write_tsv(staging / "metrics.tsv", results.build_metrics_table())
        write_tables(staging / "tables", results)
        write_contents(staging / "report", audit_cohort(Cohort([], list(corpora), [])), [experiment], roots)
        write_text(staging / _REPORT_NAME, render_report(staging / "report"))
    return _build_result(experiment) | {"report": str(output_directory / _REPORT_NAME)}


def check_outside_inputs(output_directory: Path, input_directories: Sequence[Path]) -> None:
    for directory in input_directories:
        if output_directory.resolve().is_relative_to(directory.resolve()):
            raise UserError(
                f"{output_directory}: lies in {directory}, which is only read; choose another --out"
            )


def check_any_readable(model: Model, corpora: Sequence[Corpus]) -> None:
    """Raise TooFewChannelsError if the model can read none of the recordings."""
    if any(model.layout.can_read(file.channels) for corpus in corpora for file in corpus.recordings):
        return
    header = corpora[0].headers[corpora[0].recordings[0].name]
    try:
        model.layout.check_channels(header.channel_names, header.labels)
    except TooFewChannelsError as error:
        raise TooFewChannelsError(
            f"the model can read none of the recordings. {header.path}: {error}"
        ) from None


def write_corpus_scores(path: Path, model: Model, corpora: Sequence[Corpus]) -> None:
    """Write the table of scores that a fold would write for these recordings."""

    def score_stays() -> Iterator[tuple[Recording, Any]]:
        stays = [(corpus, stay) for corpus in corpora for stay in group_stays(corpus.recordings)]
        for corpus, stay in track_progress(stays, "stays scored"):
            signal = StaySignal.from_headers(stay, [corpus.headers[file.name] for file in stay.files])
            yield from zip(stay.files, stay.split_table(model.score_stay(signal)), strict=True)

    write_labelled_scores(path, score_stays(), ["raw_score", "score", *model.detector.extra_columns])


@contextmanager
def _stage_outputs(directory: Path) -> Iterator[Path]:
    """Yield an empty directory whose content replaces the earlier outputs in `directory` if the block succeeds."""
    check_output_directory(directory)
    legacy_ledger = directory / _LEGACY_LEDGER_NAME
    legacy_hashes = read_json(legacy_ledger) if legacy_ledger.exists() else []
    OutputLedger(directory).check_overwrite_allowed(_list_outputs(directory), legacy_hashes)
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=".") as staging:
        yield Path(staging)
        ledger = OutputLedger(directory)  # checked again, since scoring can take hours
        ledger.check_overwrite_allowed(_list_outputs(directory), legacy_hashes)
        for path in _list_outputs(Path(staging)):
            ledger.register_content(directory / path.relative_to(staging), hash_file(path))
        for name in _OUTPUT_NAMES:
            remove_path(directory / name)
            Path(staging, name).rename(directory / name)
    legacy_ledger.unlink(missing_ok=True)


def _list_outputs(directory: Path) -> list[Path]:
    paths = [path for name in _OUTPUT_NAMES for path in (directory / name, *(directory / name).rglob("*"))]
    return sorted(path for path in paths if path.is_file() and path.name != ".DS_Store")


def _build_result(experiment: ExperimentReport) -> dict[str, Any]:
    """Return what `evaluate --json` prints."""
    persons = experiment.results.list_rows("persons")
    row = summarise_experiment(experiment.name, persons)
    (fold,) = experiment.results.folds
    cautions = [*list_threshold_warnings(experiment), *list_background_warnings(row)]
    if fold["unreadable"]:
        cautions.append(
            f"Too few channels in {len(fold['unreadable'])} of the recordings, such as {fold['unreadable'][0]}: "
            "their seizures count as missed, and their hours are left out."
        )

    def get_interval(key: str) -> list[float]:
        return [row[f"{key}_low"], row[f"{key}_high"]]

    return to_jsonable(
        {
            "seizures": row["true_events"],
            "found": row["detected_events"],
            "false_events": row["false_events"],
            "hours": row["read_h"],
            "false_events_per_day": row["pooled_false_events_per_day"],
            "false_events_per_day_interval": get_interval("pooled_false_events_per_day"),
            "sensitivity": row["pooled_event_sensitivity"],
            "sensitivity_interval": get_interval("pooled_event_sensitivity"),
            "precision": row["pooled_event_precision"],
            "f1": row["pooled_event_f1"],
            "roc_auc": compute_defined_mean(person["roc_auc"] for person in persons),
            "share_in_alarm": row["share_in_alarm"],
            "persons": row["persons"],
            "unanalysed_hours": row["unanalysed_h"],
            "unreadable": fold["unreadable"],
            "threshold": fold["operating_point"]["threshold"],
            "evidence": fold["evidence"],
            "summary": f"{format_headline([row])} {describe_test_data(persons, 1)}",
            "cautions": cautions,
        }
    )
