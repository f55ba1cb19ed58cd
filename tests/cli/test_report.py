import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sales_table import SMALL_MODEL_FLAGS, make_sales

from densefit.report import charts
from densefit.report.importance import RowReservoir, compute_importances
from densefit.scores import Predictions


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize(
    ("target", "titles"),
    [
        (
            "won",
            {"Confusion matrix", "Calibration", "ROC curve", "Precision and recall", "Thresholds"},
        ),
        ("revenue", {"Actual against predicted: revenue", "Residuals: revenue"}),
    ],
)
def test_report_has_charts_and_no_external_resources(train, target, titles):
    train(
        make_sales().select("noise", "branch", "price", target), "--target", target, "--report", "r"
    )
    page = ParsedPage("r")
    assert {*titles, "Scores", "Learning curves", "Permutation importance"} <= {*page.texts}
    assert "svg" in page.tags
    assert not page.attributes & {"src", "href"}
    texts = page.texts[page.texts.index("Permutation importance") :]
    assert [text for text in texts if text in make_sales().columns][:3] == [
        "price",
        "branch",
        "noise",
    ]
    assert [text for text in texts if "Effect of" in text][:2] == [
        "Effect of price",
        "Effect of branch",
    ]


@pytest.mark.parametrize("target", ["won", "revenue"])
def test_report_escapes_names_and_labels(train, target):
    name, label = '"><script>a()</script>', "</svg><img src=x onerror=a()>{{ 1 }}"
    frame = make_sales().with_columns(pl.col("won").replace("yes", label))
    frame = frame.select(pl.col("price").alias(name), pl.col(target).alias(name + "!"))
    assert train(frame, "--target", 2, "--report", "r").exit_code == 0
    page = ParsedPage("r")
    assert not page.tags & {"script", "img"}
    assert name in page.texts
    assert (label in page.texts) == (target == "won")


def test_report_of_minimum_table_has_no_nan(train):
    assert train(make_sales(5), "--target", "revenue", "--report", "r").exit_code == 0
    assert "nan" not in Path("r").read_text("utf-8")


def test_calibration_plot_shows_overconfidence():
    y_true = np.array([1] * 60 + [0] * 40 + [1] * 30 + [0] * 70)
    probabilities = np.repeat([0.95, 0.05], 100)
    plot = charts.plot_calibration(
        Predictions(("y",), ("a", "b"), y_true, np.c_[1 - probabilities, probabilities])
    )
    np.testing.assert_allclose([plot.series[-1].x, plot.series[-1].y], [[0.05, 0.95], [0.3, 0.6]])


def test_confusion_matrix_merges_the_rarest_classes():
    y_true = np.r_[np.arange(25), np.arange(5, 25)]
    classes = tuple(map(str, range(25)))
    matrix = charts.compute_confusion(
        Predictions(("y",), classes, y_true, np.eye(25)[np.full(45, 5)])
    )
    assert matrix.labels == [*classes[5:], "(all others)"]
    assert [row[0] for row in matrix.counts] == [2] * 20 + [5]


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [(-0.04, 1.04, "0.0 0.2 0.4 0.6 0.8 1.0"), (900, 3100, "1,000 1,500 2,000 2,500 3,000")],
)
def test_axis_ticks_are_round_numbers(low, high, labels):
    assert [label for _, label in charts.Axis("", low, high).generate_ticks()] == labels.split()


def test_importance_of_wide_table_permutes_column_blocks():
    values, sample = np.random.default_rng(0).normal(size=(300, 100)), RowReservoir(300)
    sample.add_rows(values, values[[4]].T)

    def compute_loss(columns, y_true):
        return Predictions(("y",), (), y_true, columns[4][:, None]).loss

    names = [f"column_{index}" for index in range(300)]
    first, *others = compute_importances(names, sample, compute_loss)
    assert (first.name, first.loss_increase) == (
        "column_3 to column_5",
        pytest.approx(2**0.5, rel=0.2),
    )
    assert [entry.loss_increase for entry in others] == [0] * 99


@pytest.mark.parametrize("scale", [2.0**1010, 2.0**-1000])
@pytest.mark.parametrize("command", [["train"], ["tune", "--trials", 2]])
def test_scores_and_charts_scale_with_the_targets(densefit, scale, command):
    frame = make_sales().drop("won")
    frame.with_columns(pl.col("revenue") * scale).write_csv("data.csv")
    trained = densefit(
        *command, "data.csv", "--target", "revenue", *SMALL_MODEL_FLAGS, "-o", "model", "--json"
    )
    assert (
        1 < trained.json["evaluation"]["scores"][0]["model"]["rmse"] / scale < 6
    )  # the noise has σ = 3
    y_true = frame["revenue"].to_numpy()
    errors = (
        densefit("predict", "model", "data.csv").frame["prediction"].to_numpy() / scale - y_true
    )
    evaluated = densefit("evaluate", "model", "data.csv", "--json", "--report", "page")
    [scores] = evaluated.json["scores"]
    for name, residuals in (("model", errors), ("baseline", y_true - y_true.mean())):
        rmse, mae, r2 = scores[name].values()
        expected = (
            np.sqrt(np.mean(residuals**2)),
            abs(residuals).mean(),
            1 - np.mean(residuals**2) / y_true.var(),
        )
        assert (rmse / scale, mae / scale, r2) == pytest.approx(expected)
    page = Path("page").read_text("utf-8")
    assert 'width="100.0%"' in page  # the bar of the most important column
    assert not re.search(r"\b(nan|inf)\b", page)


def test_largest_floats_are_scored_and_plotted(densefit, regressor_file):
    make_sales(2).with_columns(revenue=pl.Series([-1.7e308, 1.7e308])).write_csv("extreme.csv")
    [scores] = densefit("evaluate", "model", "extreme.csv", "--json", "--report", "page").json[
        "scores"
    ]
    assert scores["model"] == pytest.approx({"rmse": 1.7e308, "mae": 1.7e308, "r2": 0})
