"""Named targets and weights, rows as dicts, sparse input, long labels and diagnostics."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from densefit import DataWarning, evaluate_model, train_table

SMALL_PARAMETERS = {"preset": "fast", "hidden_layer_sizes": (16,), "n_members": 2}


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_target_and_weights_may_be_column_names(make_regressor, make_sales, convert):
    X, y = make_sales(100)
    weights = np.arange(100) % 3
    frame, expected = convert(X.assign(sold=y, w=weights)), make_regressor().fit(X, y, weights)
    model = make_regressor().fit(frame, "sold", sample_weight="w")
    assert list(model.feature_names_in_) == list(X.columns)
    assert_array_equal(model.predict(frame), expected.predict(X))
    assert model.score(frame, "sold", "w") == expected.score(X, y, weights)
    assert evaluate_model(model, frame).scores[0].target == "sold"
    with pytest.raises(ValueError, match=r"y must name columns of X.*'solt'"):
        model.fit(frame, "solt")


def test_several_targets_and_labels_may_be_column_names(
    make_regressor, make_classifier, make_sales
):
    X, y = make_sales(100)
    frame = X.assign(a=y, b=-y)
    model = make_regressor().fit(frame, ["a", "b"])
    assert model.score(frame, ["a", "b"]) == model.score(X, np.c_[y, -y]) > 0
    classifier = make_classifier().fit(frame, "on sale")
    assert classifier.score(frame, "on sale") == classifier.score(frame, X["on sale"])


def test_predict_takes_dicts(fitted_regressor, make_sales):
    X = make_sales(5, seed=1)[0]
    expected, records = fitted_regressor.predict(X), X.drop(columns="id").to_dict("records")
    assert_array_equal(fitted_regressor.predict(records), expected)
    assert_array_equal(fitted_regressor.predict(X.to_dict("list")), expected)
    as_json = records[0] | {"when": records[0]["when"].isoformat()}
    assert_allclose(fitted_regressor.predict(as_json), expected[:1], rtol=1e-12)
    del records[0]["price"]
    assert fitted_regressor.predict(records)[0] == fitted_regressor.predict(X.assign(price=None))[0]
    with pytest.raises(ValueError, match="lacks 'price'"):
        fitted_regressor.predict(records[0])
    with pytest.raises(TypeError, match="type list in column 'shop', row 0"):
        fitted_regressor.predict(records[1] | {"shop": ["a"]})


def test_sparse_input_matches_dense(make_regressor):
    X = sparse.random_array((60, 5), density=0.4, rng=0).tocsr()
    y, dense = X.sum(axis=1), X.toarray()
    expected = make_regressor().fit(dense, y).predict(dense)
    assert_array_equal(make_regressor().fit(X, y).predict(X), expected)


def test_memory_follows_the_size_of_long_labels(make_classifier):
    X, y = np.arange(2000.0)[:, None], ["a" * 10_000, "b" * 10_000] * 1000
    make_classifier(n_members=1).fit(X[:40], y[:40])  # compiles the kernels
    tracemalloc.start()
    try:
        make_classifier(n_members=1, epochs_factor=0.1).fit(X, y).score(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20e6  # padded labels take 80 MB


def test_clean_table_raises_no_warning(make_regressor, make_sales):
    X, y = make_sales(200)
    with warnings.catch_warnings(action="error"):
        assert make_regressor().fit(X, y).diagnostics_ == ()
        assert train_table(X.assign(y=y), "y", refit=False, **SMALL_PARAMETERS).diagnostics == ()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda y: y * 2, "'extra' nearly determines 'y'"),
        (lambda y: np.where(np.arange(200) % 9, np.arange(200), -999), "-999 may mean a missing"),
        (lambda y: np.resize(["Paris", "paris", "Rome"], 200), "nearly identical labels"),
    ],
)
def test_note_is_a_warning_and_a_diagnostic(make_regressor, make_sales, column, message):
    X, y = make_sales(200)
    frame = X.assign(extra=column(y), y=y)
    with pytest.warns(DataWarning, match=message) as caught:
        model = make_regressor().fit(frame, "y")
    assert [(str(own.message), own.filename) for own in caught] == [(*model.diagnostics_, __file__)]
    assert "`" not in model.diagnostics_[0]
    assert message.encode() not in pickle.dumps(model)
    with pytest.warns(DataWarning, match=message) as caught:
        result = train_table(frame, "y", **SMALL_PARAMETERS)
    assert result.diagnostics == result.model.diagnostics_ == (str(caught.pop().message),)
    assert not caught


@pytest.mark.parametrize("stream", [False, True])
def test_train_table_weights_the_fit_and_the_scores(tmp_path, stream):
    rng = np.random.default_rng(0)
    is_heavy = rng.random(1000) < 0.3
    columns = {"x": rng.random(1000), "w": np.where(is_heavy, 1000, 1), "y": is_heavy * 10.0}
    pl.DataFrame(columns).write_csv(path := tmp_path / "data.csv")
    arguments = {"task": "regression", "stream": stream, "refit": False} | SMALL_PARAMETERS
    result = train_table(path, "y", weight="w", **arguments)
    assert result.table.ignored == {"w": "`weight`"}
    assert result.model.predict({"x": 0.5}) == pytest.approx(10, abs=0.5)
    [scores] = result.evaluation.scores
    assert max(scores.model["rmse"], scores.baseline["rmse"]) < 1  # 8 without the weights


@pytest.mark.parametrize(
    ("row_counts", "first", "task"),
    [
        ([3541, 599, 176, 48, 20, 12, 5, 1, 4], 0, "regression"),
        ([50, 149, 224, 224, 168, 101, 50, 22, 8, 3], 0, "regression"),
        ([4913, 329, 28, 88, 115], 0, "classification"),
        ([164, 55, 36, 35, 13], 0, "classification"),
        ([20, 163, 1457, 2198, 880, 175, 5], 3, "classification"),
    ],
)
def test_counts_with_a_long_tail_are_a_regression_task(row_counts, first, task):
    y = np.repeat(first + np.arange(len(row_counts)), row_counts)
    frame = pl.DataFrame({"x": np.random.default_rng(0).random(len(y)), "y": y})
    result = train_table(frame, "y", refit=False, epochs_factor=0.01, **SMALL_PARAMETERS)
    assert result.table.task == task
