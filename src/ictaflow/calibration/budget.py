"""The lowest threshold that keeps within a budget of false events a day and of background in alarm.

`calibrate` limits the false events that SzCORE counts in the user's hours. A fit limits those expected in new
persons: a day of background holds only a few false events, so the threshold that just meets the budget there
would exceed it on half of all other days. Its rate is therefore extrapolated from the highest peaks, whose
count falls about exponentially with the logit, and that count is raised by its standard error.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from ictaflow.errors import UserError
from ictaflow.formatting import format_count
from ictaflow.metrics.events import SZCORE_RULES, EventCounts
from ictaflow.metrics.scored_stay import ScoredStay
from ictaflow.metrics.summary import compute_daily_rate_interval

_LOGITS, _LOGIT_STEP = np.linspace(-12, 15, 541, retstep=True)
THRESHOLD_GRID = (1 / (1 + np.exp(-_LOGITS))).astype(np.float32)
FIT_THRESHOLD_GRID = THRESHOLD_GRID[:481]  # a fit searches up to a logit of 12
_COARSE_STRIDE = 10
_MIN_TAIL_EVENT_COUNT, _MAX_TAIL_EVENT_COUNT = 5, 15
# A permanent alarm is only one event in five minutes, and none near a seizure, so it needs a second limit.
_MAX_BACKGROUND_IN_ALARM = 0.05


def find_lowest_threshold(is_within_budget: Callable[[int], Any], threshold_count: int) -> int | None:
    """Return the last index, in descending order, before the budget is exceeded; None if the highest exceeds it.

    The search descends because at very low thresholds false events merge, and their count falls again.
    """
    index = threshold_count - 1
    if not is_within_budget(index):
        return None
    for stride in (_COARSE_STRIDE, 1):
        while index >= stride and is_within_budget(index - stride):
            index -= stride
    return index


def count_alarm_windows(
    levels: np.ndarray, groups: Any = 0, group_count: int = 1, thresholds: np.ndarray = FIT_THRESHOLD_GRID
) -> np.ndarray:
    """Return how many alarm `levels` of each group reach each threshold, as (groups, thresholds)."""
    bin_count = len(thresholds) + 1
    bins = groups * bin_count + np.searchsorted(thresholds, levels, "right")
    counts = np.bincount(bins, minlength=group_count * bin_count).reshape(group_count, bin_count)
    return counts[:, ::-1].cumsum(axis=1)[:, ::-1][:, 1:]


def compute_share_in_alarm(
    levels: np.ndarray, is_analysed: Any, groups: Any = 0, thresholds: np.ndarray = FIT_THRESHOLD_GRID
) -> np.ndarray:
    """Return the mean over `groups` of the share of their analysed windows in alarm, at each threshold.

    A window that is not `is_analysed` counts only at the thresholds at which it is in alarm.
    """
    group_count = np.max(groups, initial=0) + 1
    alarm_counts = count_alarm_windows(levels, groups, group_count, thresholds)
    totals = count_alarm_windows(np.where(is_analysed, np.inf, levels), groups, group_count, thresholds)
    return (alarm_counts / totals.clip(1)).sum(axis=0) / np.count_nonzero(totals, axis=0).clip(1)


def estimate_false_events(
    levels_by_stay: Sequence[np.ndarray], hop_s: float, tail_logit: float
) -> np.ndarray:
    """Return the false events expected at each of `FIT_THRESHOLD_GRID` in as many new hours.

    A level is -1 where an alarm is no false event. Their count falls by at least a factor of e per `tail_logit`.
    """
    merge_count = max(1, round(SZCORE_RULES.minDurationBetweenEvents / hop_s))
    observed = np.zeros(len(FIT_THRESHOLD_GRID))
    for levels in levels_by_stay:
        # An event begins at a window for the thresholds that it reaches and the preceding windows do not.
        previous = np.concatenate([[-1.0], levels[:-1]])
        preceding = maximum_filter1d(previous, merge_count, mode="nearest", origin=(merge_count - 1) // 2)
        is_rise = levels > preceding
        observed += count_alarm_windows(levels[is_rise])[0] - count_alarm_windows(preceding[is_rise])[0]
    observed = np.maximum.accumulate(observed[::-1])[::-1]  # merging must not lower the count
    expected = observed + np.sqrt(observed)
    start = int(np.argmax(observed <= _MAX_TAIL_EVENT_COUNT))
    tail = observed[start:]
    if _MIN_TAIL_EVENT_COUNT <= tail[0] <= _MAX_TAIL_EVENT_COUNT:
        excess_logits = _LOGIT_STEP * np.arange(len(tail))
        # An exponential tail, averaged over the slopes that so few events leave possible.
        survival = (1 + excess_logits / (tail.sum() * _LOGIT_STEP)) ** -tail[0]
        survival = np.minimum(survival, np.exp(-excess_logits / tail_logit))  # one outlier would flatten it
        expected[start:] = np.maximum(tail - np.sqrt(tail), expected[start] * survival)
    return expected


class ThresholdTrial(NamedTuple):
    threshold: float
    events: EventCounts
    background_h: float  # analysed time outside seizures
    background_in_alarm: float  # as a share


def compute_required_hours(false_per_day: float) -> float:
    """Return the hours without a false event whose 95% interval would lie within `false_per_day`."""
    _, upper_limit_after_one_hour = compute_daily_rate_interval(np.array([[0.0, 1.0]]))
    return upper_limit_after_one_hour / false_per_day if false_per_day else math.inf


def choose_threshold(
    stays: Sequence[ScoredStay], false_per_day: float, model_threshold: float
) -> ThresholdTrial:
    """Return the trial of the lowest threshold at which `stays` keep within `false_per_day`.

    If the budget allows less than one event in these hours, they cannot justify a lower threshold,
    so it falls below `model_threshold` only as far as that detects more seizures.
    """

    def count_allowed_events(trial: ThresholdTrial) -> float:
        return false_per_day * trial.background_h / 24 + 1e-9

    def is_within_budget(trial: ThresholdTrial) -> bool:
        has_few_events = trial.events.false_positive_count <= count_allowed_events(trial)
        return has_few_events and trial.background_in_alarm <= _MAX_BACKGROUND_IN_ALARM

    highest = _run_trial(stays, THRESHOLD_GRID[-1])
    if not highest.background_h:
        raise UserError("the recordings hold no background that the model can analyse; is the signal flat?")
    index = find_lowest_threshold(
        lambda i: is_within_budget(_run_trial(stays, THRESHOLD_GRID[i])), len(THRESHOLD_GRID)
    )
    if index is None:
        raise UserError(
            f"no threshold keeps within {false_per_day:g} false events a day: at the highest, these hours have "
            f"{highest.events.false_positive_count}, and {highest.background_in_alarm:.0%} of their background "
            "is in alarm. Look for unlabelled seizures with detect and review, or allow more with --false-per-day"
        )
    lowest = _run_trial(stays, THRESHOLD_GRID[index])
    if lowest.events.reference_count and not lowest.events.true_positive_count:
        true, detected, false, _ = _run_trial(stays, model_threshold).events
        raise UserError(
            f"within {false_per_day:g} false events a day, no threshold finds a labelled seizure. At its own "
            f"threshold the model finds {detected} of {true}, with {format_count(false, 'false event')}. "
            "Look for unlabelled seizures with detect and review, allow more with --false-per-day, "
            "or train the model on these seizures with adapt or fit"
        )
    if count_allowed_events(lowest) >= 1 or lowest.threshold >= model_threshold:
        return lowest
    between = [threshold for threshold in THRESHOLD_GRID[:index:-1].tolist() if threshold < model_threshold]
    trials = filter(is_within_budget, (_run_trial(stays, value) for value in [model_threshold, *between]))
    return next(
        (trial for trial in trials if trial.events.true_positive_count >= lowest.events.true_positive_count),
        lowest,
    )


def _run_trial(stays: Sequence[ScoredStay], threshold: float) -> ThresholdTrial:
    counts, background_levels, background_s = [], [], 0.0
    for stay in stays:
        alarms = stay.find_alarms(threshold)
        counts.append(stay.count_events(stay.extract_detections(alarms)))
        is_background = stay.find_analysed_windows(alarms) & ~stay.labels
        background_levels.append(stay.alarm_levels[is_background])
        background_s += stay.timeline.measure_duration_s(is_background)
    levels = np.concatenate(background_levels)
    (share,) = compute_share_in_alarm(levels, True, thresholds=np.array([threshold], np.float32))
    return ThresholdTrial(float(threshold), EventCounts.sum_counts(counts), background_s / 3600, float(share))
