"""The heading, description and cell format of each table column. The TSV files keep the column keys."""

import math
from typing import Any, NamedTuple

from ictaflow.formatting import format_amount


class Column(NamedTuple):
    heading: str
    description: str = ""


EVENT_METRIC_KEYS = ("event_sensitivity", "event_precision", "event_f1", "onset_delay_s", "share_in_alarm")

_AUROC = "the chance that a seizure window outscores a background one; 0.5 is guessing"
_EVENT_F1 = "twice the seizures found, over found plus all seizures plus false events; 1 is perfect"
_FALSE_EVENTS_PER_DAY = "detections more than 30 s before or 60 s after any seizure, in 24 analysed hours"

_COLUMNS = {
    "experiment": Column("Detector"),
    "true_events": Column("Seizures", "those under 90 s apart count as one, and one over 300 s as several"),
    "detected_events": Column("Found", "with an alarm from 30 s before the seizure to 60 s after it"),
    "event_sensitivity": Column("Share found", "of the seizures"),
    "pooled_event_sensitivity": Column("Share found"),
    "event_precision": Column("Event precision", "seizures found, over found plus false events"),
    "pooled_event_precision": Column("Event precision", "seizures found, over found plus false events"),
    "event_f1": Column("Event F1", _EVENT_F1),
    "pooled_event_f1": Column("Event F1", _EVENT_F1),
    "false_events_per_day": Column("False events a day", _FALSE_EVENTS_PER_DAY),
    "pooled_false_events_per_day": Column("False events a day", _FALSE_EVENTS_PER_DAY),
    "onset_delay_s": Column("Delay, s", "from onset to the first alarm; negative if the alarm came first"),
    "share_in_alarm": Column("Time in alarm", "the share of the analysed hours"),
    "read_h": Column("Analysed hours", "the time that has a score; the denominator of every rate"),
    "unanalysed_h": Column("Hours without a score", "a seizure in them is missed"),
    "background_h": Column("Hours of background"),
    "roc_auc": Column("AUROC", _AUROC),
    "roc_auc_1s": Column("AUROC by second", "on a 1 s grid, comparable across window lengths"),
    "roc_auc_unsmoothed": Column("AUROC, raw", "of the scores before smoothing"),
    "average_precision": Column("Average precision", "the area under the precision-recall curve"),
    "average_precision_unsmoothed": Column("Average precision, raw"),
    "sensitivity": Column("Sensitivity", "the share of seizure windows in alarm"),
    "specificity": Column("Specificity", "the share of background windows not in alarm"),
    "precision": Column("Precision", "the share of windows in alarm that are seizure"),
    "f1": Column("Window F1", "the harmonic mean of the windows' sensitivity and precision"),
    "balanced_accuracy": Column("Balanced accuracy", "the mean of sensitivity and specificity"),
    "false_alarms_per_h": Column(
        "False windows an hour",
        "background windows in alarm, the first paper's false alarms per hour; one long alarm is many windows",
    ),
    "p": Column("p", "of a permutation test that swaps the two detectors within persons"),
    "metric": Column("Measure"),
    "best_model": Column("Classifier"),
    "candidate": Column("Classifier"),
    "seizure_free_cases": Column("Seizure-free cases"),
    "smoothing_s": Column("Smoothing, s"),
    "min_run_s": Column("Shortest alarm, s"),
    "objective": Column("Chosen for"),
    "scores": Column("Chosen on"),
    "fold": Column("Fit"),
    "time": Column("Time in file", "h:mm:ss from its start"),
    "duration_s": Column("Length, s"),
    "seizure_seconds": Column("Seconds of seizure"),
    "rates_hz": Column("Rates, Hz"),
    "validation_roc_auc": Column("Validation AUROC"),
    "roc_auc_deviation": Column("AUROC deviation"),
}


def get_column(key: str) -> Column:
    return _COLUMNS.get(key) or Column(key[:1].upper() + key[1:].replace("_", " "))


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def format_value(value: Any, has_unit: bool = False) -> str:
    """Return a cell's text. A fraction strictly between 0 and 1 is never rounded to 0 or 1."""
    if is_missing(value):
        return "n/a"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    if has_unit or abs(value) > 1:
        return format_amount(value)
    if 0 < value < 0.0005:
        return "<0.001"
    return ">0.999" if 0.9995 <= value < 1 else f"{value:.3f}"
