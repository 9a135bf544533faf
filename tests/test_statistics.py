"""The statistics of evaluation, against SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve

from signlens.core.arrays import softmax
from signlens.evaluation import statistics


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 1), (1, 1), (0, 7), (7, 7), (93, 100)])
def test_wilson_interval_matches_scipy(success_count, trial_count):
    expected = stats.binomtest(success_count, trial_count).proportion_ci(method="wilson")
    assert statistics.compute_wilson_interval(success_count, trial_count) == pytest.approx(tuple(expected))


def test_bootstrap_interval_matches_scipy():
    values, weights = np.random.default_rng(1).random((2, 12))
    expected = stats.bootstrap(
        (values, weights),
        lambda values, weights, axis: np.average(values, axis, weights),
        paired=True,
        method="percentile",
        rng=1,
    ).confidence_interval
    assert statistics.compute_bootstrap_interval(values, weights) == pytest.approx(tuple(expected), abs=0.02)


@pytest.mark.parametrize("degrees_of_freedom", [(1, 1), (1, 4), (2, 6), (1, 175), (11, 2100)])
def test_f_p_value_matches_scipy(degrees_of_freedom):
    for statistic in (0, 1e-4, 0.7, 3, 40, 1e9):
        expected = stats.f.sf(statistic, *degrees_of_freedom)
        assert statistics.compute_f_p_value(statistic, *degrees_of_freedom) == pytest.approx(expected)


def test_anova_matches_scipy():
    samples = [[0.8, 0.9, 0.85], [0.7, 0.72, 0.9, 0.6], [0.5, 0.5]]
    assert statistics.compute_one_way_anova(samples) == pytest.approx(tuple(stats.f_oneway(*samples)))


def test_precision_recall_curve_matches_scikit_learn_above_score_zero():
    rng = np.random.default_rng(0)
    is_positive, scores = rng.random(60) < 0.4, rng.integers(8, size=60) / 8
    precisions, recalls, _ = precision_recall_curve(is_positive, scores)
    curve = statistics.compute_precision_recall_curve(is_positive, scores)
    np.testing.assert_allclose(curve, [precisions[1:], recalls[1:]])


def test_logistic_regression_matches_scikit_learn():
    rng = np.random.default_rng(0)
    targets = np.arange(120) % 10
    features = rng.normal(size=(10, 400))[targets] + rng.normal(size=(120, 400)) + rng.normal(size=(120, 1))
    expected = LogisticRegression(C=1 / 33, tol=1e-8, max_iter=1000).fit(features, targets)
    weights, biases = statistics.fit_logistic_regression(features, targets, penalty=33)
    mixtures = (features[1:] + features[:-1]) / 2
    probabilities = softmax(mixtures @ weights + biases)
    np.testing.assert_allclose(probabilities, expected.predict_proba(mixtures), atol=0.01)
