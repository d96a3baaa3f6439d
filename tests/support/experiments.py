"""Experiments built from score tables, without EEG or a fitted model."""

import numpy as np
import pandas as pd

from ictaflow.datasets.cohort import count_recordings
from ictaflow.datasets.recording import Recording, Seizure
from ictaflow.files import to_jsonable
from ictaflow.metrics.fold_metrics import compute_fold_metrics
from ictaflow.metrics.scored_stay import ScoredFile
from ictaflow.metrics.summary import ExperimentResults
from ictaflow.postprocessing import OperatingPoint
from ictaflow.preprocessing.signal import label_windows
from ictaflow.report.contents import write_contents
from ictaflow.report.experiment import ExperimentReport
from ictaflow.report.page import render_report

OPERATING_POINT = OperatingPoint("trees", 0.5, 0, 0)


def make_scored_file(
    person, duration_s, seizures=(), stretches=(), *, corpus="ward", name=None, readable=True, **fields
):
    """Return a file with one score a second: 0.01, except in the (start_s, end_s, score) `stretches`."""
    seizures = tuple(Seizure(*seizure) for seizure in seizures)
    name = name or f"{person}/day.edf"
    recording = Recording(
        corpus, name, person, person, ((0, duration_s),), ("C3-P3",), (256,), seizures, **fields
    )
    scores = np.full(duration_s, 0.01 if readable else np.nan, np.float32)
    for start_s, end_s, score in stretches:
        scores[start_s:end_s] = score
    start_s = np.arange(duration_s, dtype=float)
    table = pd.DataFrame({"start_s": start_s, "end_s": start_s + 1, "raw_score": scores, "score": scores})
    table["seizure"] = label_windows(start_s, start_s + 1, seizures)
    return ScoredFile(recording, table, OPERATING_POINT, 1, readable)


def make_file_with_events(person, found, missed=0, false=0, seconds=3600, **options):
    """Return a file with these counts of found, missed and false events, each 20 s long and 200 s apart."""
    intervals_s = [(100 + 200 * index, 120 + 200 * index) for index in range(found + missed + false)]
    alarms = [(*interval_s, 0.9) for interval_s in intervals_s[:found] + intervals_s[found + missed :]]
    return make_scored_file(person, seconds, intervals_s[: found + missed], alarms, **options)


def make_manifest(detector="channelwise", **overrides):
    point = OPERATING_POINT._asdict() | {
        "objective": "specificity",
        "constraints_met": True,
        "scores": "validation",
    }
    point |= {"little_background": True, "background_h": 0.5, "balanced_threshold": 0.1}
    point["measures"] = {"mean_sensitivity": 0.62, "mean_specificity": 0.96}
    point["measures"] |= {"true_events": 9, "detected_events": 7, "false_events": 2, "analysed_h": 0.6}
    point["measures"]["pooled_background_in_alarm"] = 0.006
    point["unsmoothed"] = {
        "balanced_accuracy": 0.91,
        "sensitivity": 0.9,
        "specificity": 0.92,
        "roc_auc": 0.95,
    }
    history = [
        {"epoch": epoch, "training_loss": 1 / epoch, "validation_loss": 1.2 / epoch} for epoch in (1, 2, 3)
    ]
    return {
        "detector": detector,
        "derived_from": [],
        "window_s": 1,
        "hop_s": 1,
        "layout": {"kind": "any", "channels": [], "minimum": 2},
        "operating_point": point,
        "training": {"best_epoch": 3, "history": history},
        "trained_on": [
            {"corpus": "ward", "evidence": "simulated", "persons": ["a"], "hours": 1, "seizures": 1}
        ],
        **overrides,
    }


def make_results(name, files, detector="channelwise"):
    """Return the results of one fold that held out all of `files`."""
    fold = {
        "fold": "1",
        "test_corpus": False,
        "evidence": {file.recording.corpus: "simulated" for file in files},
        "unreadable": [file.recording.name for file in files if not file.is_readable],
    }
    return ExperimentResults(
        name, [to_jsonable(make_manifest(detector) | fold | compute_fold_metrics(files, 0.5))]
    )


def make_experiment(name, files, detector="channelwise"):
    return ExperimentReport(make_results(name, files, detector), name, {"1": make_manifest(detector)}, [])


def write_report(directory, experiments, files, notes=(), corpus_roots=None):
    """Write the report of `experiments` on the recordings of `files`, and return the page's path."""
    corpora = [
        {"corpus": corpus, "evidence": "simulated", "role": "training", "layout": "own folder"}
        | count_recordings([file.recording for file in files if file.recording.corpus == corpus])
        for corpus in sorted({file.recording.corpus for file in files})
    ]
    write_contents(
        directory / "report", {"corpora": corpora, "notes": list(notes)}, experiments, corpus_roots
    )
    (directory / "report.html").write_text(render_report(directory / "report"), encoding="utf-8")
    return directory / "report.html"
