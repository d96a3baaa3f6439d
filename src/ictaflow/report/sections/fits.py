"""Each fit's training, operating point, and metrics on its calibration persons."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from ictaflow.formatting import format_amount, format_count, format_percent, format_precise_duration
from ictaflow.inference.manifest import describe_model, get_calibration_warning
from ictaflow.metrics.summary import MetricsRow, compute_defined_mean
from ictaflow.report import figures
from ictaflow.report.builder import ReportBuilder
from ictaflow.report.columns import Column, is_missing
from ictaflow.report.experiment import FINAL_FOLD, ExperimentReport

_OPERATING_POINT_KEYS = (
    *("candidate", "threshold", "smoothing_s", "min_run_s", "objective", "constraints_met", "scores"),
    "background_h",
)
_SETTING_KEYS = ("detector", "seed", "precision", "split", "calibration", "settings", "versions")
_CALIBRATION_COLUMNS = {
    "sensitivity": Column("Sensitivity", "the share of seizure windows in alarm, for the average person"),
    "specificity": Column("Specificity", "the share of background not in alarm, in the worst corpus"),
    "roc_auc": Column("AUROC, raw", "of all windows together, before smoothing; 0.5 is guessing"),
}


def list_threshold_warnings(experiment: ExperimentReport) -> list[str]:
    """Return the calibration warnings of an experiment's fits, followed by its `cautions`."""
    folds_by_warning = defaultdict(list)
    for fold, manifest in experiment.manifests.items():
        if warning := get_calibration_warning(manifest["operating_point"]):
            folds_by_warning[warning].append(fold)
    warnings = []
    for warning, folds in folds_by_warning.items():
        affected_fits = ["the saved model"] if FINAL_FOLD in folds else []
        if fold_count := len(folds) - len(affected_fits):
            affected_fits.append(format_count(fold_count, "fold"))
        warnings.append(f"{experiment.name}, {' and '.join(affected_fits)}. {warning}")
    return [*warnings, *experiment.cautions]


def add_untested_summary(builder: ReportBuilder, experiments: Sequence[ExperimentReport]) -> None:
    """Add the summary of a run without held-out persons."""
    builder.add_item("headline", text="Nobody was held out for testing, so this run measures no accuracy.")
    text = "These figures come from each model's calibration persons, so expect worse ones on new persons."
    builder.add_item("text", text=f"{text} To test a saved model on others, use ictaflow evaluate.")
    entries = [
        _describe_final_fit(experiment) for experiment in experiments if FINAL_FOLD in experiment.manifests
    ]
    builder.add_item("list", entries=entries)


def _describe_final_fit(experiment: ExperimentReport) -> str:
    point = experiment.manifests[FINAL_FOLD]["operating_point"]
    metrics = point["measures"]
    return (
        f"{experiment.name}, at its threshold of {point['threshold']:.3g}, "
        f"found {metrics['detected_events']:,} of {format_count(metrics['true_events'], 'seizure')}, with "
        f"{format_count(metrics['false_events'], 'false event')} "
        f"in {format_precise_duration(3600 * metrics['analysed_h'])} "
        f"({format_amount(24 * metrics['false_events'] / metrics['analysed_h'])} a day). "
        f"It was in alarm for {format_percent(metrics['pooled_background_in_alarm'])} of the background "
        f"({format_precise_duration(3600 * point['background_h'])}, {experiment.training_evidence})."
    )


def _get_calibration_metrics(point: MetricsRow) -> MetricsRow:
    """Return the sensitivity and specificity of an operating point on its calibration data."""
    return {key: point.get("measures", {}).get(f"mean_{key}") for key in ("sensitivity", "specificity")}


def add_validation_table(builder: ReportBuilder, experiments: Sequence[ExperimentReport]) -> None:
    rows = sorted(map(_build_validation_row, experiments), key=lambda row: -np.nan_to_num(row["roc_auc"]))
    note = (
        "Each fit at its own threshold, on its calibration persons; means over fits. "
        "Use this table to choose among experiments on one split: it includes no held-out result."
    )
    builder.add_table("validation", "Validation", rows, note, column_overrides=_CALIBRATION_COLUMNS)


def _build_validation_row(experiment: ExperimentReport) -> MetricsRow:
    # The final fit validates on persons that the folds hold out, so it is used only if there are no folds.
    fold_manifests = [manifest for fold, manifest in experiment.manifests.items() if fold != FINAL_FOLD]
    points = [manifest["operating_point"] for manifest in fold_manifests or experiment.manifests.values()]
    means = {
        key: compute_defined_mean(_get_calibration_metrics(point)[key] for point in points)
        for key in ("sensitivity", "specificity")
    }
    return {
        "experiment": experiment.name,
        "evidence": experiment.training_evidence,
        "fits": len(points),
        "roc_auc": compute_defined_mean(point["unsmoothed"]["roc_auc"] for point in points),
        "balanced_accuracy": (means["sensitivity"] + means["specificity"]) / 2,
        **means,
    }


def add_fit_details(builder: ReportBuilder, experiment: ExperimentReport) -> None:
    name, manifests = experiment.name, experiment.manifests
    label = f"{name}: {experiment.training_evidence}"
    builder.add_item("heading", text="How it was fitted")
    if FINAL_FOLD in manifests:
        builder.add_item("text", text=f"The saved model: {describe_model(manifests[FINAL_FOLD])}")
    _add_operating_points(builder, experiment)
    # The retired channelwise network may have computed its validation loss on its training persons.
    trainings = [manifest["training"] for manifest in manifests.values() if not manifest.get("retired")]
    builder.add_figure(f"{name}/training", "Training", label, partial(figures.plot_training, trainings))
    plot = partial(figures.plot_feature_importance, experiment.feature_importances)
    builder.add_figure(f"{name}/importance", "Feature importance", label, plot)
    last_manifest = list(manifests.values())[-1]
    lines = [f"{key}: {json.dumps(last_manifest[key])}" for key in _SETTING_KEYS if key in last_manifest]
    builder.add_item("details", title="Settings and versions", text="\n".join(lines))


def _add_operating_points(builder: ReportBuilder, experiment: ExperimentReport) -> None:
    rows = [
        {
            "fold": fold,
            **{key: manifest["operating_point"].get(key) for key in _OPERATING_POINT_KEYS},
            "channels": " ".join(manifest["layout"]["channels"]) or "any",
            **_get_calibration_metrics(manifest["operating_point"]),
        }
        for fold, manifest in experiment.manifests.items()
    ]
    keys = [key for key in rows[0] if key != "channels" and not all(is_missing(row[key]) for row in rows)]
    note = (
        "Sensitivity and specificity are at that threshold, on the calibration data. With little background "
        "the threshold is chosen for specificity, since daily rates cannot be estimated."
    )
    file_stem, title = f"{experiment.name}/operating-points", "The threshold of each fit"
    builder.add_table(file_stem, title, rows, note, page_keys=keys, column_overrides=_CALIBRATION_COLUMNS)
    folds_by_channels = defaultdict(list)
    for row in rows:
        folds_by_channels[row["channels"]].append(row["fold"])
    text = "\n".join(f"{', '.join(folds)}: {channels}" for channels, folds in folds_by_channels.items())
    builder.add_item("details", title="Channels that each fit reads", text=text)
