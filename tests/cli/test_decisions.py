"""`--explain`, `--threshold` and `--class-weight`."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sales_table import SMALL_MODEL_FLAGS, make_sales

from densefit import Network, evaluate_model, load


def sum_contributions(frame, suffix=""):
    return frame.select(
        pl.sum_horizontal(pl.col(f"^(base_value|contribution_.*){suffix}$"))
    ).to_series()


def test_explain_gives_the_library_contributions(densefit, regressor_file):
    frame = densefit("predict", "model", "data.csv", "--explain").frame
    expected = load("model").explain(make_sales())
    names = [f"contribution_{name}" for name in expected.feature_names]
    assert frame.columns == ["prediction", "base_value", *names]
    assert_allclose(frame[names], expected.values, atol=1e-4)
    assert_allclose(sum_contributions(frame), frame["prediction"])


@pytest.mark.parametrize("target", ["won", "branch"])
def test_explain_adds_up_to_a_probability(densefit, train, target):
    train(make_sales(), "--target", target, "-o", "model")
    frame = densefit("predict", "model", "data.csv", "--explain", "--probabilities").frame
    largest = frame.select(pl.max_horizontal(pl.col("^probability_.*$"))).to_series()
    assert_allclose(
        sum_contributions(frame),
        frame["probability_yes"] if target == "won" else largest,
        atol=1e-12,
    )


def test_explain_compares_a_network_with_the_given_rows(densefit):
    network = Network([2, 2])
    network.weights = [[[3, 0], [-1, 2]]]
    network.save("model")
    (inputs := make_sales().select("price", "noise")).write_csv("data.csv")
    result = densefit("predict", "model", "data.csv", "--explain")
    assert "--explain compares with the first rows" in result.stderr
    frame = result.frame
    first, second = (name.removeprefix("prediction") for name in frame.columns[:2])
    for suffix in (first, second):
        assert_allclose(sum_contributions(frame, suffix), frame[f"prediction{suffix}"], atol=1e-4)
    expected = 3 * (inputs["price"] - inputs["price"].mean())
    assert_allclose(frame[:, 4], expected, atol=0.1 * expected.std())


def test_threshold_sets_the_predictions_and_the_scores(densefit, classifier_file):
    frame = densefit("predict", "model", "data.csv", "--probabilities", "--threshold", 0.1).frame
    is_flagged = frame["probability_yes"] >= 0.1
    assert (is_flagged == (frame["prediction"] == "yes")).all()
    assert is_flagged.sum() > (frame["probability_yes"] >= 0.5).sum()
    evaluation = densefit("evaluate", "model", "data.csv", "--threshold", 0.1, "--json").json
    expected = (frame["prediction"] == make_sales()["won"]).mean()
    assert evaluation["scores"][0]["model"]["accuracy"] == pytest.approx(expected)
    assert "yes from a probability of 0.1" in evaluation["split"]
    with pytest.raises(ValueError, match=r"`threshold` must be in \[0, 1\]; got 10"):
        evaluate_model(load("model"), "data.csv", threshold=10)


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_threshold_needs_two_classes(densefit, regressor_file, command):
    line = densefit(command, "model", "data.csv", "--threshold", 0.2).get_error_line()
    assert "--threshold 0.2 needs two classes; this model predicts numbers" in line


@pytest.mark.parametrize(
    ("command", "weight", "expected"),
    [("train", "balanced", 0.5), ("train", "1=36", 0.8), ("tune --trials 1", "0=0.25", 4 / 13)],
)
def test_class_weight_shifts_the_probabilities(densefit, command, weight, expected):
    """The input is noise, and a tenth of the rows have class 1."""
    noise = np.random.default_rng(0).normal(size=(1000, 1))
    pl.DataFrame({"x": noise[:, 0], "y": [1] * 100 + [0] * 900}).write_csv("data.csv")
    flags = *SMALL_MODEL_FLAGS, "--target", "y", "--class-weight", weight, "-o", "model"
    assert densefit(*command.split(), "data.csv", *flags).exit_code == 0
    assert load("model").predict_proba(noise)[:, 1].mean() == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize(
    ("target", "weights", "message"),
    [
        ("won", ["maybe=2"], "--class-weight must name classes among"),
        ("won", ["yes=-1"], "got 'yes=-1'"),
        ("won", ["yes=2", "yes=3"], "got 'yes=3'"),
        ("won", ["yes=2", "balanced"], "got 'balanced'"),
        ("revenue", ["balanced"], "--class-weight needs a classification task"),
    ],
)
def test_invalid_class_weight_is_rejected(train, target, weights, message):
    result = train(make_sales(), "--target", target, *(f"--class-weight={own}" for own in weights))
    assert result.exit_code
    assert message in result.stderr
