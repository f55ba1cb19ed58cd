"""Exported tabular models, including preprocessing, match `predict` on unseen rows."""

import ctypes

import numpy as np
import pandas as pd
import pytest

from densefit import (
    ReadOptions,
    TabularClassifier,
    TabularRegressor,
    export_model,
    load,
    train_table,
)
from densefit.preprocessing.encoder import FEATURE_TYPES
from densefit.preprocessing.zero import Zero

TEXT_COLUMNS = ["colour", "shop", "review"]
WORDS = ["good", "Bad", "ЖДЁШЬ", "очень", "好", "価格", "a", "😀", "  ", "\t", "\xa0", "new"]


def make_table(row_count, seed, is_shifted=False):
    """Return a table with every feature type, and its target.

    With `is_shifted`, it has unseen levels, more missing values and more extreme values.
    """
    rng = np.random.default_rng(seed)

    def add_missing(values, missing_rate):
        return pd.Series(values).mask(rng.random(row_count) < missing_rate + 0.1 * is_shifted)

    table = pd.DataFrame(
        {
            "smooth": add_missing(rng.standard_cauchy(row_count) * (1 + 50 * is_shifted), 0.1),
            "repeating": add_missing(rng.integers(0, 60, row_count), 0),
            "nanoseconds": add_missing(1.7e18 + rng.normal(0, 1e7, row_count), 0),
            "flag": add_missing(rng.random(row_count) < 0.3, 0),
            "when": add_missing(
                pd.to_datetime(1.6e9 + rng.integers(0, 2e4, row_count) * 3600, unit="s"), 0.05
            ),
            "colour": add_missing(
                rng.choice(["red", "None", "blå", "new"][: 3 + is_shifted], row_count), 0.1
            ),
            "shop": add_missing(
                [f"s{n}" for n in rng.integers(0, 70 + 9 * is_shifted, row_count)], 0
            ),
            "code": add_missing(
                rng.integers(-3 - 3 * is_shifted, 40 + 5 * is_shifted, row_count) * 2.5, 0.1
            ),
            "review": add_missing(
                [
                    " ".join(words) + " so"
                    for words in rng.choice(WORDS[: 11 + is_shifted], (row_count, 12))
                ],
                0.05,
            ),
            "constant": 3.0 + is_shifted,
            "id": [f"{seed}-{n}" for n in range(row_count)],
        }
    )
    signal = np.sin(table.repeating) + (table.nanoseconds - 1.7e18) / 1e7 + table.smooth.isna()
    signal += (
        table.code.fillna(3) % 3
        + table.colour.isna()
        + table.review.str.contains("Bad", na=False)
        + (table.when.dt.hour > 12)
    )
    return table, (signal + table.shop.str.endswith("1")).to_numpy(float)


def convert_dates_to_seconds(table):
    """Convert dates to seconds since the Unix epoch, as docs/export.md requires."""
    return table.assign(when=(table.when - pd.Timestamp(0)).dt.total_seconds())


def make_onnx_feed(table):
    return {name: column.to_numpy() for name, column in table.items()}


def fit_small_model(estimator_class, X, y, **params):
    small_params = {
        "preset": "fast",
        "hidden_layer_sizes": (16,),
        "n_members": 3,
        "random_state": 0,
    }
    return estimator_class(**small_params, **params).fit(X, y)


TRAIN_TABLE, SIGNAL = make_table(5000, 0)
TEST_TABLE, _ = make_table(300, 1, is_shifted=True)


@pytest.fixture(scope="module")
def classifier():
    labels = np.array(["low", "middle", "high"])[np.digitize(SIGNAL, [1, 3])]
    return fit_small_model(TabularClassifier, TRAIN_TABLE, labels, categorical=["code"])


def test_fixture_table_covers_every_feature_type(classifier):
    encoder = classifier.ensemble_.encoder
    assert set(map(type, encoder.features)) == set(FEATURE_TYPES) - {Zero}
    has_outside_values = classifier.is_outside(TEST_TABLE, by_column=True).any(axis=0)
    assert set(TEST_TABLE.columns[~has_outside_values]) <= {"when", "id", "review"}


@pytest.mark.parametrize("missing", ["", None, np.nan, pd.NA])
def test_classifier_with_named_inputs_matches(export_onnx, assert_close, classifier, missing):
    onnx_model, columns = (
        export_onnx(classifier),
        make_onnx_feed(convert_dates_to_seconds(TEST_TABLE)),
    )
    # "None" is a colour, so it is not a missing-value marker in that column.
    markers = {"colour": "" if missing is None else missing, "shop": missing, "review": missing}
    for name, marker in markers.items():
        columns[name] = np.where(TEST_TABLE[name].isna(), np.array(marker, object), columns[name])
    inputs = {spec.name: (spec.type, spec.shape) for spec in onnx_model.session.get_inputs()}
    assert inputs == {
        name: ("tensor(string)" if name in (*TEXT_COLUMNS, "id") else "tensor(double)", ["rows"])
        for name in TEST_TABLE
    }
    labels, probabilities = onnx_model.run_session(columns)
    assert_close(probabilities, classifier.predict_proba(TEST_TABLE))
    assert labels.tolist() == classifier.predict(TEST_TABLE).tolist()


@pytest.mark.parametrize("review", ["", "a", "好 価格  good "])
def test_one_short_text_matches(export_onnx, assert_close, classifier, review):
    row = TRAIN_TABLE.dropna()[:1].assign(review=review)
    actual = export_onnx(classifier).predict_proba(make_onnx_feed(convert_dates_to_seconds(row)))
    assert_close(actual, classifier.predict_proba(row))


def test_c_rejects_free_text_and_reports_its_name(tmp_path, classifier):
    with pytest.raises(ValueError, match="takes no free text; got 'review'\\. Export"):
        export_model(classifier, tmp_path / "model.h")


def test_c_takes_text_categories(export_c, assert_close):
    X_train, X_test = (table[["smooth", "colour", "shop"]] for table in (TRAIN_TABLE, TEST_TABLE))
    model = fit_small_model(TabularRegressor, X_train, SIGNAL[:, None])
    exported = export_c(model)
    get_level = exported.library.model_level
    get_level.restype, get_level.argtypes = ctypes.c_double, [ctypes.c_long, ctypes.c_char_p]
    numbers = X_test.assign(
        **{
            name: [get_level(index, None if pd.isna(own) else own.encode()) for own in X_test[name]]
            for index, name in [(1, "colour"), (2, "shop")]
        }
    )
    assert_close(exported.predict(numbers), model.predict(X_test))
    assert np.isnan(get_level(0, b"red"))
    unseen = model.predict(X_test.assign(shop="unseen"))
    for invalid_code in (-7, 1e300):
        assert_close(exported.predict(numbers.assign(shop=invalid_code)), unseen)


@pytest.mark.parametrize("targets", ["vector", "column", "several"])
def test_saved_and_loaded_regressor_matches(tmp_path, export_onnx, export_c, assert_close, targets):
    y = {"vector": SIGNAL + 1e9, "column": SIGNAL[:, None], "several": np.c_[SIGNAL, -(SIGNAL**2)]}
    X_train, X_test = (table.drop(columns=TEXT_COLUMNS) for table in (TRAIN_TABLE, TEST_TABLE))
    model = fit_small_model(TabularRegressor, X_train, y[targets], categorical=["code"])
    model.save(tmp_path / "model.densefit")
    expected, numbers = model.predict(X_test), convert_dates_to_seconds(X_test)
    loaded, mean = load(tmp_path / "model.densefit"), expected.mean(axis=0)
    # Subtract the mean, which would otherwise make the tolerance larger than the signal.
    assert_close(export_onnx(loaded).predict(make_onnx_feed(numbers)) - mean, expected - mean)
    c_predictions = export_c(loaded).predict(numbers.assign(id=0))
    assert_close(c_predictions - mean, (expected - mean).reshape(len(X_test), -1))


def test_each_member_is_clipped_far_from_the_training_rows(export_and_load, assert_close):
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = fit_small_model(TabularRegressor, X, X[:, :1])
    model.ensemble_.ensemble.models[0].storage.parameters["dense1.weights"][...] *= 100
    assert_close(export_and_load(model).predict(X * 3), model.predict(X * 3))


def test_model_fitted_on_array_has_one_input_despite_numeric_categories(
    export_and_load, assert_close
):
    X, X_test = (
        table[["smooth", "code"]].to_numpy(copy=True)[:400] for table in (TRAIN_TABLE, TEST_TABLE)
    )
    X_test[:2] = [[1e308, 1e308], [-1e308, -0.0]]
    X, X_test = (np.c_[rows, np.arange(len(rows))] for rows in (X, X_test))  # an identifier
    model = fit_small_model(TabularClassifier, X, (SIGNAL[:400] > 2) * 1, categorical=[1, 2])
    exported_model = export_and_load(model)
    assert_close(exported_model.predict_proba(X_test), model.predict_proba(X_test))
    assert exported_model.predict(X_test).tolist() == model.predict(X_test).tolist()


def test_model_with_only_constant_columns_matches(export_and_load, assert_close):
    model, X_test = (
        fit_small_model(TabularRegressor, np.ones((30, 1)), SIGNAL[:30, None]),
        [[1], [1e308]],
    )
    assert_close(export_and_load(model).predict(X_test), model.predict(X_test))


@pytest.mark.parametrize(
    ("levels", "missing"),
    [
        (["007", "7", "8"], ""),
        ([str(2**60 + n) for n in range(3)], ""),
        (["1", "inf", "nan"], ""),
        (["", "a", "b"], "<missing>"),
        (["", "nan", "None", "<NA>", "<missing>"], "<missing>_"),
    ],
)
def test_levels_are_distinct_from_each_other_and_from_missing(
    export_onnx, assert_close, levels, missing
):
    codes = np.arange(300) % (len(levels) + 1)
    table = pd.DataFrame({"level": pd.Series(np.array([*levels, None])[codes], dtype="category")})
    model = fit_small_model(TabularRegressor, table, codes + SIGNAL[:300] / 100)
    expected = model.predict(table[: len(levels) + 1])
    assert np.diff(expected).min() > 0.5
    assert_close(export_onnx(model).predict({"level": [*levels, missing]}), expected)


def test_special_characters_in_names_and_labels_are_escaped(
    export_onnx, export_c, assert_close, special_strings
):
    numbers = np.random.default_rng(0).normal(size=(100, len(special_strings)))
    table = pd.DataFrame(numbers, columns=special_strings)
    model = fit_small_model(TabularClassifier, table, np.repeat(special_strings, 10))
    onnx_model, c_model = export_onnx(model), export_c(model)
    assert [output.name for output in onnx_model.session.get_outputs()] == [
        "predict_",
        "predict_proba",
    ]
    assert [
        c_model.get_string("column", index) for index in range(len(special_strings))
    ] == special_strings
    expected = model.predict(table).tolist()
    assert onnx_model.predict(make_onnx_feed(table)).tolist() == expected
    assert [c_model.get_string("label", index) for index in c_model.predict(table)] == expected


@pytest.mark.parametrize(
    ("location", "extension"),
    [("level", "onnx"), ("name", "onnx"), ("label", "onnx"), ("name", "h"), ("label", "h")],
)
def test_invalid_unicode_is_saved_but_rejected_on_export(tmp_path, location, extension):
    def make_pair(role, *defaults):
        return np.array(["caf\udce9", "tea"] if location == role else defaults, object)

    X = pd.DataFrame(np.c_[np.tile(make_pair("level", 0, 1), 15), SIGNAL[:30]], dtype=object)
    X.columns = pd.Index(make_pair("name", "drink", "x"), dtype=object)
    model = fit_small_model(TabularClassifier, X, np.tile(make_pair("label", "a", "b"), 15))
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").predict(X).tolist() == model.predict(X).tolist()
    with pytest.raises(ValueError, match=rf"{location}.* must be valid Unicode; got 'caf\\udce9'"):
        export_model(model, tmp_path / f"model.{extension}")
    assert [file.name for file in tmp_path.iterdir()] == ["model"]


def test_onnx_rejects_empty_column_name(tmp_path):
    model = fit_small_model(TabularRegressor, pd.DataFrame({"": SIGNAL[:30]}), SIGNAL[:30])
    with pytest.raises(ValueError, match="a column named ''"):
        export_model(model, tmp_path / "model.onnx")


def test_header_rejects_finite_math_only_build(tmp_path, run_gcc):
    export_model(
        fit_small_model(TabularRegressor, SIGNAL[:30, None], SIGNAL[:30]), tmp_path / "model.h"
    )
    with pytest.raises(AssertionError, match="add -fno-finite-math-only"):
        run_gcc("-Ofast", "-fsyntax-only", tmp_path / "model.h")
    run_gcc("-Ofast", "-fno-finite-math-only", "-fsyntax-only", tmp_path / "model.h")


@pytest.mark.parametrize("estimator_class", [TabularClassifier, TabularRegressor])
def test_blend_with_a_linear_member_matches(export_and_load, assert_close, estimator_class):
    X, X_test = np.split(np.random.default_rng(0).normal(size=(200, 3)), [60])
    is_classifier = estimator_class is TabularClassifier
    model = fit_small_model(estimator_class, X, X.sum(1) > 0 if is_classifier else X[:, :2])
    assert model.blend_weights_["linear"] > 0
    method = "predict_proba" if is_classifier else "predict"
    assert_close(getattr(export_and_load(model), method)(X_test), getattr(model, method)(X_test))


@pytest.mark.parametrize("shape", [(-1,), (-1, 2)])
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_quantiles_match(export_onnx, export_c, assert_close, shape, loss):
    rng, levels = np.random.default_rng(0), [0.9, 0.05, 0.5]
    X, X_test = np.split(rng.normal(size=(3200, 2)), [3000])
    y = np.maximum(3 + X[:, :1] + np.exp(X[:, 1:]) * rng.normal(size=(3000, len(shape))), 0)
    model = fit_small_model(TabularRegressor, X, y.reshape(shape), loss=loss)
    assert model.ensemble_.ensemble.quantiles.scale_models
    expected = model.predict(X_test), model.predict_quantiles(X_test, levels)
    outputs = export_onnx(model, quantiles=levels).run_session(X_test)
    for actual, own in zip(outputs, expected, strict=True):
        assert_close(actual, own)
    flat = np.hstack([own.reshape(len(X_test), -1) for own in expected])
    assert_close(export_c(model, quantiles=levels).predict(X_test), flat)


def test_quantiles_need_a_regressor(tmp_path, classifier):
    with pytest.raises(ValueError, match="quantiles need a regressor"):
        export_model(classifier, tmp_path / "model.h", quantiles=[0.5])


def test_exports_apply_missing_value_codes(export_onnx, export_c, assert_close):
    rng = np.random.default_rng(0)
    x, code = (np.where(rng.random(200) < 0.2, -200, rng.integers(4, size=200)) for _ in range(2))
    table = pd.DataFrame(
        {"x": x * 1.0, "code": code * 1.0, "y": rng.random(200) + (x < 0) + code % 3}
    )
    options = ReadOptions(missing=["-200"], categorical=["code"])
    model = train_table(table, "y", options=options, preset="fast", n_members=1, refit=False).model
    inputs = table[["x", "code"]]
    expected = model.predict(inputs.replace(-200, np.nan))
    assert_close(model.predict(inputs), expected)
    assert_close(export_onnx(model).predict(dict(inputs.items())), expected)
    assert_close(export_c(model).predict(inputs.to_numpy())[:, 0], expected)
