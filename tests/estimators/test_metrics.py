"""The NumPy metrics against scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as reference

from densefit import metrics

RNG = np.random.default_rng(0)
Y_TRUE = RNG.normal([0, 1000, -5], [1, 0.1, 30], (200, 3))
Y_PRED = Y_TRUE + RNG.normal(0, [0.5, 0.3, 1], (200, 3))
LABELS, PROBABILITIES = RNG.integers(0, 4, 200), RNG.dirichlet(np.ones(4), 200)
WEIGHTS = RNG.integers(0, 4, 200) / 3

with_weights = pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])


@with_weights
@pytest.mark.parametrize(
    ("compute", "compute_expected"),
    [
        (metrics.compute_mae, reference.mean_absolute_error),
        (metrics.compute_rmse, reference.root_mean_squared_error),
        (metrics.compute_r2, reference.r2_score),
    ],
)
def test_regression_metric_matches_sklearn(compute, compute_expected, weights):
    expected = compute_expected(Y_TRUE, Y_PRED, sample_weight=weights, multioutput="raw_values")
    assert_allclose(compute(Y_TRUE, Y_PRED, weights), expected, rtol=1e-10)


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**1010])
def test_regression_metrics_neither_overflow_nor_underflow(scale):
    y_true, y_pred = Y_TRUE * scale, Y_PRED * scale
    assert_array_equal(metrics.compute_r2(y_true, y_pred), metrics.compute_r2(Y_TRUE, Y_PRED))
    for compute in (metrics.compute_mae, metrics.compute_rmse):
        assert_array_equal(compute(y_true, y_pred), compute(Y_TRUE, Y_PRED) * scale)
    assert_allclose(metrics.compute_mean(y_true), Y_TRUE.mean(axis=0) * scale, rtol=1e-12)


@with_weights
def test_r2_of_a_constant_target_is_one_only_if_exact(weights):
    y_true = np.full((200, 2), 0.1)
    assert metrics.compute_r2(y_true, y_true + np.array([0, 1e-9]), weights).tolist() == [1, 0]


@with_weights
def test_blockwise_r2_matches_sklearn(weights):
    score = metrics.BlockwiseR2(Y_TRUE, weights)
    blocks = [slice(start, start + 64) for start in range(0, 200, 64)]
    actual = score.combine_blocks([score.measure_block(rows, Y_PRED[rows]) for rows in blocks])
    expected = reference.r2_score(Y_TRUE, Y_PRED, sample_weight=weights, multioutput="raw_values")
    assert_allclose(actual, expected, rtol=1e-10)


@with_weights
def test_accuracy_and_log_loss_match_sklearn(weights):
    y_pred = PROBABILITIES.argmax(axis=1)
    accuracy = reference.accuracy_score(LABELS, y_pred, sample_weight=weights)
    assert metrics.compute_accuracy(LABELS, y_pred, weights) == pytest.approx(accuracy, rel=1e-12)
    loss = reference.log_loss(LABELS, PROBABILITIES, sample_weight=weights)
    assert metrics.compute_log_loss(LABELS, PROBABILITIES, weights) == pytest.approx(
        loss, rel=1e-12
    )


def test_log_loss_clips_a_zero_probability():
    loss = metrics.compute_log_loss(np.array([0]), np.array([[0.0, 1.0]]))
    assert loss == pytest.approx(15 * np.log(10))


@pytest.mark.parametrize("decimals", [0, 1, 15], ids=["most tied", "some tied", "none tied"])
def test_auc_matches_sklearn(decimals):
    is_positive = LABELS == 0
    scores = (PROBABILITIES[:, 0] + 0.1 * is_positive).round(decimals)
    expected = reference.roc_auc_score(is_positive, scores)
    assert metrics.compute_auc(is_positive, scores) == pytest.approx(expected, rel=1e-12)


@with_weights
@pytest.mark.parametrize("power", [1, 1.2, 1.9, 2, 3])
def test_deviance_matches_sklearn(power, weights):
    y_true, y_pred = abs(Y_TRUE) * (LABELS[:, None] > (0 if power < 2 else -1)), abs(Y_PRED)
    actual = metrics.compute_tweedie_deviance(y_true, y_pred, weights, power)
    expected = [
        reference.mean_tweedie_deviance(*columns, sample_weight=weights, power=power)
        for columns in zip(y_true.T, y_pred.T, strict=True)
    ]
    assert_allclose(actual, expected, rtol=1e-6)
    named = {1: metrics.compute_poisson_deviance, 2: metrics.compute_gamma_deviance}
    if power in named:
        assert_array_equal(named[power](y_true, y_pred, weights), actual)
