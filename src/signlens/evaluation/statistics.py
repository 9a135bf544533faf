"""The few statistics that evaluation needs. SciPy and scikit-learn would add 200 MB to an installation."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from signlens.core.arrays import Bools, Floats, Ints, softmax

BOOTSTRAP_RESAMPLES = 2000
_QUADRATURE_NODE_COUNT = 200
_REGRESSION_STEPS = 150


def compute_wilson_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the 95% score interval of a proportion."""
    z = NormalDist().inv_cdf(0.975)
    center = success_count + z**2 / 2
    margin = z * math.sqrt(success_count * (1 - success_count / trial_count) + z**2 / 4)
    low, high = (center - margin) / (trial_count + z**2), (center + margin) / (trial_count + z**2)
    return low if success_count else 0.0, high if success_count < trial_count else 1.0


def compute_bootstrap_interval(values: Sequence[float], weights: Sequence[float]) -> tuple[float, float]:
    """Return the 95% percentile interval of the weighted mean of `values`."""
    indices = np.random.default_rng(0).integers(len(values), size=(BOOTSTRAP_RESAMPLES, len(values)))
    means = np.average(np.take(values, indices), axis=1, weights=np.take(weights, indices))
    low, high = np.quantile(means, [0.025, 0.975]).tolist()
    return low, high


def compute_f_p_value(statistic: float, numerator_dof: int, denominator_dof: int) -> float:
    """Return the upper tail of the F distribution. Student's t squared is F with `numerator_dof` 1."""
    # It is an incomplete beta function, whose integrand is smooth after the substitution x = sin(angle)**2.
    limit = math.atan2(math.sqrt(denominator_dof), math.sqrt(numerator_dof * statistic))
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODE_COUNT)
    angles = (nodes + 1) * limit / 2
    a, b = denominator_dof / 2, numerator_dof / 2
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    log_density = (2 * a - 1) * np.log(np.sin(angles)) + (2 * b - 1) * np.log(np.cos(angles)) - log_beta
    return min(1.0, float(limit * weights @ np.exp(log_density)))


def compute_one_way_anova(samples: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Return F and p. At least one of `samples` must have a variance above 0."""
    values = np.concatenate(samples)
    between_dof, within_dof = len(samples) - 1, len(values) - len(samples)
    between = sum(len(sample) * (np.mean(sample) - values.mean()) ** 2 for sample in samples) / between_dof
    within = sum(len(sample) * np.var(sample) for sample in samples) / within_dof
    statistic = float(between / within)
    return statistic, compute_f_p_value(statistic, between_dof, within_dof)


def compute_precision_recall_curve(is_positive: Bools, scores: Floats) -> tuple[Floats, Floats]:
    """Return precision and recall with each distinct score above 0 as the threshold, in ascending order.

    The curve ends at precision 1 and recall 0.
    """
    thresholds = np.unique(scores[scores > 0])
    predicted_counts = len(scores) - np.searchsorted(np.sort(scores), thresholds)
    true_counts = is_positive.sum() - np.searchsorted(np.sort(scores[is_positive]), thresholds)
    return np.append(true_counts / predicted_counts, 1), np.append(true_counts / is_positive.sum(), 0)


def fit_logistic_regression(features: Floats, targets: Ints, penalty: float) -> tuple[Floats, Floats]:
    """Return the weights and biases that minimize the summed cross-entropy plus `penalty` / 2 * weights**2.

    `targets` are class indices. Nesterov's method is preconditioned with Böhning's bound on the Hessian.
    """
    inputs = np.column_stack([features, np.ones(len(features))]).astype(np.float32)
    one_hot = np.eye(targets.max() + 1, dtype=np.float32)[targets]
    penalties = np.append(np.full(features.shape[1], penalty), 0).astype(np.float32)
    inverse_bound = np.linalg.inv(inputs.T @ inputs / 2 + np.diag(penalties))
    parameters = lookahead = np.zeros((inputs.shape[1], one_hot.shape[1]), np.float32)
    for step in range(_REGRESSION_STEPS):
        gradient = inputs.T @ (softmax(inputs @ lookahead) - one_hot) + penalties[:, np.newaxis] * lookahead
        previous, parameters = parameters, lookahead - inverse_bound @ gradient
        lookahead = parameters + step / (step + 3) * (parameters - previous)
    return parameters[:-1], parameters[-1]
