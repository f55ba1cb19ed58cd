"""Containers, dtypes and edge cases of the input table."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from densefit import load
from densefit.data.column_data import read_column
from densefit.data.parsed_table import ParsedTable
from densefit.data.table_view import TableView
from densefit.ops.array_math import ArrayMath
from densefit.ops.tracing import trace
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.preprocessing.formulas import compute_cosine
from densefit.preprocessing.rank import Rank
from densefit.preprocessing.scaled_value import _scale_and_clip


def test_fitted_attributes_report_kinds_and_ignored_columns(fitted_regressor):
    kinds = ["number", "number", "category", "category", "boolean", "date", "number", "category"]
    assert list(fitted_regressor.column_kinds_.values()) == kinds
    assert list(fitted_regressor.feature_names_in_) == list(fitted_regressor.column_kinds_)
    assert fitted_regressor.ignored_columns_ == ["constant", "id"]


parametrize_containers = pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        nw.from_native,
        pa.Table.from_pandas,
        lambda frame: pa.Table.from_pandas(frame.astype({"colour": "category"})),
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"colour": "category", "shop": "category"}),
        lambda frame: frame.astype(object),
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.assign(when=frame["when"].dt.tz_localize("UTC").dt.tz_convert("EST")),
    ],
)


@parametrize_containers
def test_every_container_gives_the_same_model(
    convert, fitted_regressor, make_regressor, make_sales
):
    X, y = make_sales()
    model = make_regressor().fit(convert(X), y)
    assert_array_equal(model.predict(convert(X)), fitted_regressor.predict(X))
    assert_array_equal(fitted_regressor.predict(convert(X)), fitted_regressor.predict(X))


@pytest.fixture(scope="module")
def every_feature_model(make_regressor, make_sales):
    X, y = make_sales(5000)
    model = make_regressor(epochs_factor=0.1).fit(X.assign(price=X["price"].round(1)), y)
    assert len(model.ensemble_.encoder.features) == 7
    return model


@parametrize_containers
def test_single_row_prediction_matches_batch(convert, every_feature_model, make_sales):
    X, model = make_sales(400, seed=1)[0], every_feature_model
    X.loc[:4, "price"] = [np.nan, -1e308, 1e308, 0, 1.5]
    X.loc[5, ["when", "shop"]], X.loc[6, "colour"] = None, "mauve"
    rows = [convert(X[row : row + 1]) for row in range(12)]
    for method in (model.predict, model.is_outside):
        assert_allclose(np.concatenate([*map(method, rows)]), method(convert(X))[:12], rtol=1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u8", "?", "O"])
def test_numeric_array_prediction_matches_frame(make_regressor, dtype):
    X = np.random.default_rng(0).integers(50, size=(200, 3)).astype(dtype)
    for categorical in ([], [1]):
        model = make_regressor(categorical=categorical).fit(X, X.astype(float).sum(axis=1))
        assert_array_equal(model.predict(X), model.predict(pd.DataFrame(X)))
    with pytest.raises(ValueError, match="'x2' must hold finite numbers; got -inf in row 1"):
        model.predict(np.array([[0, 0, 0], [0, 0, -np.inf]], "O" if dtype == "O" else "f4"))


@pytest.mark.parametrize(
    "column",
    [
        pd.to_timedelta(np.arange(100), "ns"),
        pd.date_range("1970", periods=100, freq="ns", tz="EST"),
        pd.period_range("2020", periods=100, freq="M"),
        pd.array([None, *range(99)], "Int64"),
        pd.array([None, *range(99)], "float32[pyarrow]"),
        pd.Categorical(2**60 + np.arange(100) % 3),
        pd.Categorical(pd.date_range("2020", periods=4).repeat(25)),
        np.arange(100, dtype="f4") / 7,
    ],
    ids=lambda column: str(column.dtype),
)
@pytest.mark.parametrize("other_columns", [{}, {"other": 0.5}])
def test_short_pandas_frame_fast_path_matches_general_path(make_regressor, column, other_columns):
    X = pd.DataFrame({"a": column} | other_columns)
    model = make_regressor(n_members=1).fit(X, np.arange(100) % 3)
    assert_array_equal(model.predict(X[:30]), model.predict(X)[:30])
    assert model.ignored_columns_ == list(other_columns)


def test_prediction_is_independent_of_blocks_and_threads(every_feature_model, make_sales):
    X, model = make_sales(500, seed=1)[0], every_feature_model
    assert_array_equal(model.predict(pd.concat([X] * 60)), np.tile(model.predict(X), 60))


@pytest.mark.parametrize("row_count", [1, 1000])
def test_ranks_are_linear_between_their_knots(row_count):
    rng = np.random.default_rng(0)
    knots = [np.sort(rng.standard_cauchy(size)) for size in (2, 3, 100, 255, 256)]
    ranks = [np.sort(rng.random(len(column_knots))) for column_knots in knots]
    x = np.array(
        [
            np.resize([-np.inf, np.inf, *column_knots, *rng.normal(size=700)], 1000)
            for column_knots in knots
        ]
    )
    feature = Rank(list(range(5)), [0] * 5, [1] * 5, knots, ranks)
    encode = FeatureEncoder([feature]).transform
    actual = np.vstack([encode(block) for block in np.hsplit(x, 1000 // row_count)])
    assert_allclose(actual.T, list(map(np.interp, x, knots, ranks, strict=True)), atol=1e-7)


def test_result_is_independent_of_row_order(fitted_regressor, make_regressor, make_sales):
    X, y = make_sales()
    assert_array_equal(
        make_regressor().fit(X[::-1], y[::-1]).predict(X), fitted_regressor.predict(X)
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("value", "kind", "number"),
    [
        (date(1970, 1, 2), "date", 86400),
        (datetime(1970, 1, 1, 0, 1, 0, 500_000), "date", 60.5),
        (time(1, 0, 1), "time", 3601),
        (timedelta(minutes=2), "time", 120),
        (Decimal("1.25"), "number", 1.25),
        (True, "boolean", 1),
    ],
)
def test_read_columns_converts_each_type_with_a_missing_value(frame, value, kind, number):
    (column,) = ParsedTable.infer(TableView.wrap(frame({"a": [value, None]}))).columns
    assert column.kind == kind
    assert_array_equal(column.values, [number, np.nan])


def test_columns_match_by_name(fitted_regressor, make_sales):
    X, _ = make_sales(50, seed=1)
    assert_array_equal(
        fitted_regressor.predict(X[X.columns[::-1]].assign(extra="?")), fitted_regressor.predict(X)
    )
    with pytest.raises(ValueError, match="lacks 'price', 'shop'"):
        fitted_regressor.predict(X.drop(columns=["price", "shop"]))
    with pytest.raises(ValueError, match="'colour'"):
        fitted_regressor.predict(pd.concat([X, X[["colour"]]], axis=1))


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("colour", "mauve"),
        ("price", np.nan),
        ("price", 1e308),
        ("price", -1.0),
        ("shop", None),
        ("when", pd.NaT),
        ("when", pd.Timestamp("2100")),
        ("constant", 2.0),
    ],
)
def test_unseen_values_are_predicted_and_flagged_by_is_outside(
    fitted_regressor, make_sales, column, value
):
    X = make_sales()[0].head(5).copy()
    X.loc[3, column] = value
    assert np.isfinite(fitted_regressor.predict(X)).all()
    assert fitted_regressor.is_outside(X).tolist() == [False, False, False, True, False]
    assert X.columns[fitted_regressor.is_outside(X, by_column=True)[3]].tolist() == [column]


def test_all_missing_column_is_accepted_with_any_dtype(fitted_regressor, make_sales):
    X = make_sales()[0].head(5)
    expected = fitted_regressor.predict(X.assign(price=np.nan, colour=None, when=pd.NaT))
    assert_array_equal(
        fitted_regressor.predict(X.assign(price=None, colour=np.nan, when=np.nan)), expected
    )


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("price", np.inf, "'price' must hold finite numbers; got inf in row 2"),
        ("price", "dear", "'price' must hold a number; got 'dear' in row 2"),
        ("when", 7, "'when' must hold a date; got 7 in row 2"),
    ],
)
def test_invalid_cell_error_reports_column_and_row(
    fitted_regressor, make_sales, column, value, message
):
    X = make_sales()[0].astype({column: object})
    X.loc[2, column] = value
    with pytest.raises(ValueError, match=message):
        fitted_regressor.predict(X)


@pytest.mark.parametrize("series", [pd.Series, lambda values, name: pl.Series(name, values)])
def test_missing_target_error_reports_column_and_row(make_classifier, make_regressor, series):
    X = np.arange(4.0)[:, None]
    for model, values in (
        (make_classifier(), ["a", "b", None, "a"]),
        (make_regressor(), [1, 2, None, 3]),
    ):
        with pytest.raises(ValueError, match=r"'sold' must have no missing value.* row 2"):
            model.fit(X, series(values, name="sold"))
    with pytest.raises(ValueError, match="'b' must hold finite numbers; got inf in row 1"):
        make_regressor().fit(X, pd.DataFrame({"a": 1.0, "b": [0, np.inf, 0, 0]}))


def test_numeric_category_level_is_independent_of_dtype(make_regressor):
    codes = np.tile([2**60 + 1, 2**60 + 2, 7], 100)
    model = make_regressor(categorical=["code"]).fit(pd.DataFrame({"code": codes}), codes % 5)
    expected = model.predict(pd.DataFrame({"code": codes[:3]}))
    assert_allclose(expected, codes[:3] % 5, atol=0.2)
    assert_allclose(model.predict(pl.DataFrame({"code": [*codes[:3], None]}))[:3], expected)
    for seven in (7.0, "7"):
        assert model.predict(pd.DataFrame({"code": [seven]})) == pytest.approx(expected[2])
    with pytest.raises(ValueError, match=r"categorical must name columns.*'cod'"):
        make_regressor(categorical=["cod"]).fit(pd.DataFrame({"code": codes}), codes % 5)


@pytest.mark.parametrize(("offset", "scale"), [(1.7e12, 1), (0, 1e300), (0, 1e-300)])
def test_extreme_offset_and_scale_preserve_accuracy(make_regressor, offset, scale):
    x = np.arange(400.0)
    X, y = offset + scale * x[:, None], offset + scale * np.sin(x / 60) * 100
    assert_allclose((make_regressor().fit(X, y).predict(X) - y) / scale, 0, atol=15)


@pytest.mark.parametrize("scales", [[2.0**1015], [2.0**-1000], [2.0**1015, 2.0**-1000]])
def test_scores_and_intervals_scale_with_the_target(make_regressor, make_sales, scales):
    X, y = make_sales(300)
    y = np.c_[y, -y][:, : len(scales)]
    unscaled_model, model = make_regressor().fit(X, y), make_regressor().fit(X, y * scales)
    assert model.score(X, y * scales) == pytest.approx(unscaled_model.score(X, y), abs=0.05)
    assert model.oof_score_ == pytest.approx(unscaled_model.oof_score_, abs=0.15)
    assert model.oof_loss_ / np.mean(scales) == pytest.approx(unscaled_model.oof_loss_, rel=0.3)
    lower, upper = np.divide(model.predict_interval(X), scales)
    assert ((lower < y) & (y < upper)).mean() > 0.85


def test_fit_rejects_target_whose_errors_would_overflow(make_regressor):
    with pytest.raises(ValueError, match=r"y must lie within ±1e\+307; got -1\.7e\+308"):
        make_regressor().fit(np.eye(3), [-1.7e308, 0, 1e308])


def test_date_column_gets_cyclical_features(make_regressor):
    days = pd.DataFrame({"day": pd.date_range("2020", periods=800)})
    weekend = (days["day"].dt.day_of_week >= 5).astype(float)
    model = make_regressor().fit(days[:700], weekend[:700], time="day")
    assert model.score(days[700:], weekend[700:]) > 0.95


@pytest.mark.parametrize("value", [1.0, np.nan, "same"])
def test_constant_input_predicts_the_mean(make_classifier, make_regressor, value):
    X = pd.DataFrame({"a": [value] * 200})
    y = np.arange(200) % 4 == 0
    assert make_classifier().fit(X, y).predict_proba(X[:1])[0, 1] == pytest.approx(0.25, abs=0.04)
    assert_array_equal(make_regressor().fit(X, np.full(200, 3.5)).predict(X[:1]), [3.5])


@pytest.mark.parametrize("function", [lambda x: _scale_and_clip(x, 0.0, 1.0), compute_cosine])
def test_traced_transform_matches_numpy(function):
    x = np.array([-1e30, -2, 0, 0.3, 5], np.float32)
    assert_allclose(ArrayMath(x.dtype).evaluate(trace(function, 1), x)[0], function(x), rtol=1e-6)


def test_all_null_string_column_accepts_text(make_regressor):
    X = pl.DataFrame({"x": np.arange(30.0), "note": pl.Series([None] * 30, dtype=pl.String)})
    model = make_regressor().fit(X, X["x"])
    assert_array_equal(model.predict(X.with_columns(note=pl.lit("new"))), model.predict(X))


@pytest.mark.parametrize("new_value", ["new", 7.5, pd.Timestamp("2024")])
def test_column_empty_in_training_accepts_any_type(make_regressor, new_value):
    X = pd.DataFrame({"x": np.arange(30.0), "note": np.nan})
    model = make_regressor().fit(X, X["x"])
    assert_array_equal(model.predict(X.assign(note=new_value)), model.predict(X))
    assert model.is_outside(X.assign(note=new_value)).all()
    assert not model.is_outside(X).any()


@pytest.mark.parametrize(
    ("X", "kind", "number"),
    [
        (pa.table({"a": [2**60 + 1, None]}), "number", 2.0**60),
        (pd.DataFrame({"a": [2**60 + 1, None]}, dtype="int64[pyarrow]"), "number", 2.0**60),
        (pl.DataFrame({"a": [2**100, None]}, {"a": pl.Int128}), "number", 2.0**100),
        (pa.table({"a": pa.array([60, None], pa.timestamp("s", "EST"))}), "date", 60),
        (
            pl.from_arrow(pa.table({"a": pa.array([60, None], pa.timestamp("s", "EST"))})),
            "date",
            60,
        ),
        (pd.DataFrame({"a": [True, None]}, dtype="boolean"), "boolean", 1),
        (pd.DataFrame({"a": pd.arrays.SparseArray([2, np.nan])}), "number", 2),
        (pd.DataFrame({"a": pd.PeriodIndex(["1970-02", None], freq="M")}), "date", 31 * 86400),
        (np.ma.array(np.array([[10**9], [0]], "M8[ns]"), mask=[[0], [1]]), "date", 1),
    ],
)
def test_read_columns_converts_extension_types(X, kind, number):
    (column,) = ParsedTable.infer(TableView.wrap(X)).columns
    assert column.kind == kind
    assert_array_equal(column.values, [number, np.nan])


def test_fit_rejects_lazy_frame(make_regressor):
    with pytest.raises(TypeError, match="got a lazy LazyFrame"):
        make_regressor().fit(pl.LazyFrame({"a": [1, 2]}), [1, 2])


def test_ambiguous_integer_column_names_are_rejected(make_regressor):
    X = pd.DataFrame(np.random.default_rng(0).random((30, 3)))
    for X_train, X_test in ((X, X[[2, 0, 1]]), (X[[2, 0, 1]], X)):
        model = make_regressor().fit(X_train, X[0])
        assert_array_equal(model.predict(X_train.to_numpy()), model.predict(X_train))
        with pytest.raises(ValueError, match="must be in the order of training"):
            model.predict(X_test)
    with pytest.raises(ValueError, match="Write '1' or '2'"):
        make_regressor(categorical=[1]).fit(X[[1, 2]], X[0])


@pytest.mark.parametrize("labels", [[False, True], [3, 7]])
def test_object_dtype_labels_keep_their_type(make_classifier, labels):
    y, X = pd.Series([*labels * 30, None], dtype=object).dropna(), np.arange(60)[:, None] % 2
    model = make_classifier().fit(X, y)
    assert_array_equal(model.classes_, np.array(labels), strict=True)
    assert model.score(X, y) == 1
    with pytest.raises(ValueError, match="all text or all numbers; got Interval"):
        make_classifier().fit(X, pd.cut(X[:, 0], 2))


@pytest.mark.parametrize("values", [1.0, list("abcdef")])
def test_only_column_can_be_ignored(make_regressor, values):
    X = pd.DataFrame({"a": values}, range(6))
    assert make_regressor().fit(X, np.arange(6)).ignored_columns_ == ["a"]


def test_predict_does_not_change_the_saved_file(make_regressor, make_sales, tmp_path):
    X, y = make_sales(100)
    model = make_regressor(categorical={"stock": 0}.keys()).fit(X, y)
    model.save(tmp_path / "first")
    loaded = load(tmp_path / "first")
    loaded.save(tmp_path / "before")
    assert_array_equal(loaded.predict(X), model.predict(X))
    loaded.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        ([True, 1, 1.0, "a", 0, False], ["True", "1", "1", "a", "0", "False"]),
        ([Decimal("1.50"), Decimal("1.5"), 1.5], ["1.5"] * 3),
    ],
)
def test_level_is_independent_of_cell_order(cells, levels):
    for step in (1, -1):
        column = read_column("x", np.array(cells[::step], object), "category")
        assert [column.levels[code] for code in column.values] == levels[::step]
