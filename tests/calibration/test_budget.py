"""The threshold that `calibrate` chooses for a budget of false events."""

import math

import pytest
from support.experiments import make_scored_file

from ictaflow.calibration.budget import choose_threshold, compute_required_hours
from ictaflow.errors import UserError
from ictaflow.metrics.scored_stay import group_scored_stays

DAY_S = 86_400
SHORT_PEAKS = [(1000 * index, 1000 * index + 10, index / 10) for index in range(1, 10)]  # scores 0.1 to 0.9


def choose_trial(file, per_day, model_threshold=0.5):
    return choose_threshold(group_scored_stays([file]), per_day, model_threshold)


@pytest.mark.parametrize(("per_day", "lower_bound"), [(0, 0.9), (1, 0.8), (3, 0.6), (7, 0.2)])
def test_threshold_is_lowest_within_budget(per_day, lower_bound):
    trial = choose_trial(make_scored_file("p", DAY_S, [], SHORT_PEAKS), per_day)
    assert trial.events.false_positive_count == per_day
    assert lower_bound < trial.threshold < lower_bound + 0.015


def test_budget_excludes_seizures_and_unanalysed_time():
    file = make_scored_file(
        "p", 2 * DAY_S + 10, [(9000, 9010)], [*SHORT_PEAKS, (DAY_S + 10, 2 * DAY_S + 10, math.nan)]
    )
    trial = choose_trial(file, 2)
    assert trial.events[:3] == (1, 1, 2)


@pytest.mark.parametrize("seizures", [[], [(20, 40), (150, 170)]])
def test_permanent_alarm_meets_no_budget(seizures):
    trial = choose_trial(
        make_scored_file("p", 200, seizures, [(*seizure, 0.9) for seizure in seizures]), 100_000
    )
    assert trial.threshold > 0.01
    assert trial.background_in_alarm == 0


def test_short_background_does_not_lower_threshold():
    assert choose_trial(make_scored_file("p", 600), 12).threshold == 0.5


def test_short_background_lowers_threshold_only_to_detect_seizure():
    trial = choose_trial(make_scored_file("p", 600, [(100, 140)], [(100, 140, 0.3)]), 12)
    assert trial.events.true_positive_count == 1
    assert 0.28 < trial.threshold <= 0.3


@pytest.mark.parametrize(("score", "found"), [(0.6, 1), (0.01, 0)])
def test_threshold_that_detects_no_seizure_raises(score, found):
    file = make_scored_file("p", 3600, [(100, 140)], [(100, 140, score), (1000, 1040, 0.9)])
    with pytest.raises(
        UserError, match=f"no threshold finds a labelled seizure.* finds {found} of 1, with 1 false"
    ):
        choose_trial(file, 2)


def test_required_hours_follow_poisson_limit():
    assert compute_required_hours(12) == pytest.approx(-math.log(0.025) * 2)


@pytest.mark.parametrize(("score", "cause"), [(1, "no threshold keeps within"), (math.nan, "no background")])
def test_data_without_usable_threshold_raises(score, cause):
    with pytest.raises(UserError, match=cause):
        choose_trial(make_scored_file("p", 600, [], [(0, 600, score)]), 12)
