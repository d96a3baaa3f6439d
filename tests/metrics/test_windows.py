"""The ranking metrics of windows."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from ictaflow.metrics import windows

NAN = math.nan


@pytest.mark.slow
@given(st.lists(st.tuples(st.booleans(), st.sampled_from([NAN, 0, 0.2, 1]) | st.floats(0, 1, width=32))))
def test_ranking_metrics_match_scikit_learn_with_ties_and_missing_scores(rows):
    labels, scores = map(np.array, zip((True, 0.7), (False, 0.2), *rows, strict=True))
    scores, grid = scores.astype(np.float32), np.linspace(0, 1, 12)[1:-1] + 1e-4
    filled = labels, np.nan_to_num(scores, nan=-1)
    assert windows.compute_roc_auc(labels, scores) == pytest.approx(oracle.roc_auc_score(*filled))
    assert windows.compute_average_precision(labels, scores) == pytest.approx(
        oracle.average_precision_score(*filled)
    )
    false, true, _ = oracle.roc_curve(*filled)
    precision, recall, _ = oracle.precision_recall_curve(*filled)
    curves = windows.compute_curves(labels, scores, grid)
    np.testing.assert_allclose(curves["roc"], np.interp(grid, false, true))
    np.testing.assert_allclose(curves["precision"], [precision[recall >= level][-1] for level in grid])
    alarms = filled[1] >= windows.find_balanced_threshold(labels, scores)
    if (true - false).max() > 1e-9:
        assert 2 * oracle.balanced_accuracy_score(labels, alarms) - 1 == pytest.approx((true - false).max())
