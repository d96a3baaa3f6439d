"""The papers' window metrics. A metric that is undefined is NaN.

The ranking metrics are tested against scikit-learn's, whose import would take half of a scoring job's time.
"""

import math
from typing import Any

import numpy as np

from ictaflow.metrics.events import divide_or_nan


def fill_missing_scores(scores: Any) -> np.ndarray:
    """Return the scores with -1 for NaN, so that windows without a score rank lowest."""
    return np.nan_to_num(np.asarray(scores), nan=-1)


def compute_roc_auc(labels: Any, scores: Any) -> float:
    if not _has_both_classes(labels):
        return math.nan
    _, fp, tp = _count_positives_by_threshold(labels, scores)
    return float(np.trapezoid(tp, fp) / tp[-1] / fp[-1])


def compute_average_precision(labels: Any, scores: Any) -> float:
    if not _has_both_classes(labels):
        return math.nan
    _, fp, tp = _count_positives_by_threshold(labels, scores)
    return float(np.diff(tp) @ (tp[1:] / (tp + fp)[1:]) / tp[-1])


def compute_confusion_metrics(labels: Any, alarms: Any) -> dict[str, float]:
    """Return the counts `tp`, `fp`, `fn` and `tn`, and the rates that follow from them."""
    tn, fp, fn, tp = np.bincount(2 * np.asarray(labels, int) + np.asarray(alarms, int), minlength=4).tolist()
    sensitivity = divide_or_nan(tp, tp + fn)
    specificity = divide_or_nan(tn, tn + fp)
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "precision": divide_or_nan(tp, tp + fp) if tp + fn else math.nan,
        "f1": divide_or_nan(2 * tp, 2 * tp + fp + fn) if tp + fn else math.nan,
        "accuracy": divide_or_nan(tp + tn, tp + tn + fp + fn),
        "balanced_accuracy": (sensitivity + specificity) / 2,
        **{"tp": tp, "fp": fp, "fn": fn, "tn": tn},
    }


def find_balanced_threshold(labels: Any, scores: Any) -> float:
    """Return the threshold with the highest balanced accuracy, as the second paper chooses it."""
    thresholds, fp, tp = _count_positives_by_threshold(labels, scores)
    return float(np.clip(thresholds[np.argmax(tp * fp[-1] - fp * tp[-1])], 0, 1))


def compute_unsmoothed_metrics(labels: Any, scores: Any, threshold: float) -> dict[str, float]:
    """Return a row of the second paper's Tables I and II: all windows pooled, without post-processing."""
    metrics = compute_confusion_metrics(labels, fill_missing_scores(scores) >= threshold)
    rates = {name: metrics[name] for name in ("balanced_accuracy", "sensitivity", "specificity")}
    return {**rates, "roc_auc": compute_roc_auc(labels, scores)}


def compute_curves(labels: Any, scores: Any, grid: np.ndarray) -> dict[str, np.ndarray]:
    """Return sensitivity at each false-positive rate of `grid`, and precision at each sensitivity of it."""
    if not _has_both_classes(labels):
        return {}
    _, fp, tp = _count_positives_by_threshold(labels, scores)
    sensitivity = tp / tp[-1]
    indices = np.searchsorted(sensitivity, grid).clip(1)
    return {"roc": np.interp(grid, fp / fp[-1], sensitivity), "precision": tp[indices] / (tp + fp)[indices]}


def _has_both_classes(labels: Any) -> bool:
    return 0 < np.sum(labels) < len(labels)


def _count_positives_by_threshold(labels: Any, scores: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return infinity and every distinct score in descending order, and the false and true positives at each."""
    thresholds, ranks = np.unique(fill_missing_scores(scores), return_inverse=True)
    is_seizure = np.asarray(labels, bool)
    fp, tp = (
        np.bincount(len(thresholds) - ranks[mask], minlength=len(thresholds) + 1).cumsum()
        for mask in (~is_seizure, is_seizure)
    )
    return np.concatenate([[np.inf], thresholds[::-1]]), fp, tp
