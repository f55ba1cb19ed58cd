"""The numbers behind the report's curves, threshold table and effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from densefit import History, TabularRegressor, evaluate_model
from densefit.report.charts import DateAxis, plot_learning_curves
from densefit.report.effects import plot_effects
from densefit.report.importance import Importance
from densefit.report.thresholds import ThresholdCounts, plot_threshold_curves, tabulate_thresholds
from densefit.scores import Predictions

RNG = np.random.default_rng(0)
SCORES = RNG.beta(1, 3, 5000)
IS_POSITIVE = RNG.random(5000) < SCORES


def make_predictions(scores, is_positive=IS_POSITIVE):
    return Predictions(("y",), ("no", "yes"), is_positive.astype(int), np.c_[1 - scores, scores])


@pytest.mark.parametrize("decimals", [1, 15], ids=["ties", "no ties"])
def test_curves_match_sklearn(decimals):
    scores = SCORES.round(decimals)
    counts = ThresholdCounts.count(predictions := make_predictions(scores), 1)
    x, y, _ = metrics.roc_curve(IS_POSITIVE, scores, drop_intermediate=False)
    assert_allclose([counts.false_positive_rate, counts.recall], [x[1:], y[1:]])
    precision, *_ = metrics.precision_recall_curve(IS_POSITIVE, scores)
    assert_allclose(counts.precision, precision[-2::-1])
    expected = metrics.average_precision_score(IS_POSITIVE, scores)
    assert counts.average_precision == pytest.approx(expected)
    curve = next(plot_threshold_curves(predictions)).series[-1]
    assert len(curve.x) < 1000
    assert np.trapezoid(curve.y, curve.x) == pytest.approx(metrics.auc(x, y), abs=2e-3)


@pytest.mark.parametrize("scale", [1, 0.02], ids=["common class", "low probabilities"])
def test_threshold_table_matches_sklearn(scale):
    scores = (SCORES * scale).round(3)
    rows = tabulate_thresholds(make_predictions(scores))
    assert 4 <= len(rows) <= 11
    for row in rows:
        is_flagged = scores >= row.threshold
        expected = metrics.precision_recall_fscore_support(
            IS_POSITIVE, is_flagged, average="binary"
        )
        assert (row.precision, row.recall, row.f1) == pytest.approx(expected[:3])
        assert row.flagged_count == is_flagged.sum()
        assert row.false_positive_rate == pytest.approx(is_flagged[~IS_POSITIVE].mean())


def test_rows_of_one_class_have_no_curves():
    predictions = make_predictions(SCORES, np.ones(5000, bool))
    assert ([*plot_threshold_curves(predictions)], tabulate_thresholds(predictions)) == ([], [])


def test_learning_curve_is_the_mean_of_the_networks():
    [plot] = plot_learning_curves([History([4.0, 2.0]), History([6.0, 4.0, 1.0])])
    assert [series.y.tolist() for series in plot.series] == [[5, 3, 1.5]]


def test_effects_recover_the_true_function():
    frame = pd.DataFrame({"x": RNG.uniform(-2, 2, 600), "shop": RNG.choice(["a", "b", "c"], 600)})
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(730, size=600), "D")
    y = frame["x"] ** 2 + frame["shop"].map({"a": 0, "b": 3, "c": 1})
    model = TabularRegressor(preset="fast", n_members=1, random_state=0).fit(frame, y)
    rows = evaluate_model(model, frame.assign(y=y)).scored_rows
    curve, levels, dates = plot_effects(rows, [Importance(name, 1) for name in frame])
    line = curve.series[0]
    assert np.ptp(line.y - line.x**2) < 0.6
    assert levels.levels == ["b", "c", "a"]
    assert_allclose(np.diff(levels.means), [-2, -1], atol=0.2)
    assert [label for _, label in dates.x.generate_ticks()] == ["2020", "2021", "2022"]


@pytest.mark.parametrize(
    ("day_count", "first_labels"),
    [
        (4000, ["1970", "1973"]),
        (6, ["1970-01-01", "1970-01-03"]),
        (0.2, ["1970-01-01 00:00", "1970-01-01 02:00"]),
    ],
)
def test_date_axis_has_round_dates(day_count, first_labels):
    axis = DateAxis("", -day_count / 100, day_count)
    positions, labels = zip(*axis.generate_ticks(), strict=True)
    assert (list(labels[:2]), positions[0]) == (first_labels, pytest.approx(1 / 101))
