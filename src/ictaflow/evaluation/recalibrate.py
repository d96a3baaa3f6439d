"""`calibrate`: a copy of a saved model with a threshold chosen on the user's recordings. Nothing is fitted."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ictaflow.calibration.budget import ThresholdTrial, choose_threshold, compute_required_hours
from ictaflow.datasets.corpus import Corpus
from ictaflow.datasets.settings import PersonSettings
from ictaflow.evaluation import leakage
from ictaflow.evaluation.evaluate import check_any_readable, check_outside_inputs, write_corpus_scores
from ictaflow.formatting import format_amount, format_count, format_list, format_precise_duration
from ictaflow.inference.manifest import check_model_directory_unused, write_derived_model
from ictaflow.inference.model import Model
from ictaflow.inference.pseudonyms import pseudonymise
from ictaflow.metrics.fold_metrics import compute_person_metrics
from ictaflow.metrics.scored_stay import ScoredFile, group_scored_stays, read_scored_files
from ictaflow.metrics.summary import compute_daily_rate_interval, compute_defined_mean

_OBJECTIVE = "event-budget"


def calibrate_model(
    model: Model,
    corpora: Sequence[Corpus],
    output_directory: Path,
    false_per_day: float,
    persons: PersonSettings,
) -> None:
    manifest = model.manifest
    recordings = [recording for corpus in corpora for recording in corpus.recordings]
    check_outside_inputs(output_directory, [model.folder, *(corpus.root for corpus in corpora)])
    check_model_directory_unused(output_directory)
    check_any_readable(model, corpora)
    hashes = leakage.hash_all_samples(corpora)
    with tempfile.TemporaryDirectory() as temporary:
        scores_path = Path(temporary, "scores.parquet")
        write_corpus_scores(scores_path, model, corpora)
        files = [file for file in read_scored_files(manifest, recordings, scores_path) if file.is_readable]
    trial = choose_threshold(group_scored_stays(files), false_per_day, model.point.threshold)
    lines = [_describe_trial(corpora, false_per_day, trial, model.point.threshold)]
    required_h = compute_required_hours(false_per_day)
    if trial.background_h < required_h:
        requirement = "no number of hours can"
        if math.isfinite(required_h):
            requirement = f"that takes at least {format_precise_duration(3600 * required_h)}"
        lines.append(
            f"These hours are too few to show {false_per_day:g} false events a day: {requirement}. "
            "The rate on new hours may be far higher."
        )
    overlaps = leakage.find_overlap_by_id(manifest, recordings, persons)
    overlaps += leakage.find_overlap_by_samples(manifest.get("inputs", []), recordings, hashes)
    if any(overlap.is_certain for overlap in overlaps):
        lines.append("The model was trained on some of these persons, so expect more false events on others.")
    if unreadable_count := len(recordings) - len(files):
        lines.append(f"Left out: {format_count(unreadable_count, 'recording')} with too few channels.")
    if leakage.find_adaptation_overlap(manifest, corpora):
        lines.append("The model was adapted on some of these hours, so expect more false events on new ones.")
    derivation = {
        "kind": "calibrate",
        "summary": "\n".join(lines),
        "false_events_per_day": false_per_day,
        "inputs": sorted(hashes.values()),
    }
    settings = {**manifest["calibration"], "objective": _OBJECTIVE, "false_events_per_day": false_per_day}
    point = _update_operating_point(manifest["operating_point"], files, trial, required_h)
    write_derived_model(
        output_directory, model.folder, derivation, {"operating_point": point, "calibration": settings}
    )


def _update_operating_point(
    point: Mapping[str, Any], files: Sequence[ScoredFile], trial: ThresholdTrial, required_h: float
) -> dict[str, Any]:
    """Return the manifest's operating `point` with the threshold of `trial`, and its measures on `files`."""
    files = [file._replace(point=file.point._replace(threshold=trial.threshold)) for file in files]
    persons = compute_person_metrics(group_scored_stays(files))
    tp, fn = (sum(person[key] for person in persons) for key in ("tp", "fn"))
    measures = {
        "sensitivity": tp / (tp + fn) if tp + fn else None,
        "mean_sensitivity": compute_defined_mean(person["sensitivity"] for person in persons),
        "mean_specificity": compute_defined_mean(person["specificity"] for person in persons),
        "event_sensitivity": trial.events.compute_rates()["sensitivity"],
        "false_events_per_day": 24 * trial.events.false_positive_count / trial.background_h,
    }
    return {
        **{key: value for key, value in point.items() if key != "false_alarm_cap_per_h"},
        "threshold": trial.threshold,
        "objective": _OBJECTIVE,
        "constraints_met": True,
        "measures": measures,
        "persons": sorted({pseudonymise(file.recording.person) for file in files}),
        "little_background": trial.background_h < required_h,
        "background_h": trial.background_h,
        "scores": "own hours",
    }


def _describe_trial(
    corpora: Sequence[Corpus], false_per_day: float, trial: ThresholdTrial, model_threshold: float
) -> str:
    person_count = len({recording.person for corpus in corpora for recording in corpus.recordings})
    evidence = format_list(sorted({corpus.evidence for corpus in corpora}))
    true, detected, false, _ = trial.events
    rate = format_amount(24 * false / trial.background_h)
    low, high = map(format_amount, compute_daily_rate_interval(np.array([[false, trial.background_h]])))
    seizures = f"and found {detected} of {format_count(true, 'seizure')}."
    if not true:
        seizures = "and since these hours hold no seizure, how many it finds is unknown."
    change = f"took its threshold from {model_threshold:.4g} to {trial.threshold:.4g}"
    if trial.threshold == model_threshold:
        change = "left its threshold as it was"
    return (
        f"Calibrated on {format_count(person_count, 'person')} ({evidence}) for {false_per_day:g} false events "
        f"a day, which {change}. In {format_precise_duration(3600 * trial.background_h)} of background it raised "
        f"{format_count(false, 'false event')} ({rate} a day, 95% interval {low} to {high}), {seizures}"
    )
