"""`explain` and `feature_importances_`."""

import pickle
from dataclasses import replace
from itertools import product
from math import comb

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from densefit import ModelFileError, TabularClassifier, TabularRegressor, load

PARAMETERS = {"preset": "fast", "hidden_layer_sizes": (32,), "n_members": 2, "random_state": 0}
WORDS = ["plain", "usual", "normal", "common", "simple", "regular", "typical", "modest"]


def make_table(row_count, seed):
    """`size` interacts with `shop`. `noise`, `code` and `constant` have no effect."""
    rng = np.random.default_rng(seed)
    size, is_great = rng.normal(size=row_count), rng.random(row_count) < 0.5
    shop = rng.choice(["a", "b", "c"], row_count)
    reviews = [" ".join([*rng.choice(WORDS, 4), "great" if own else "awful"]) for own in is_great]
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(row_count) < 0.03, np.nan, size),
            "shop": shop,
            "review": reviews,
            "noise": rng.normal(size=row_count),
            "code": [f"c{own}" for own in rng.integers(200, size=row_count)],
            "constant": 1.0,
        }
    )
    return frame, size * (2 + (shop == "a")) + 2 * is_great + rng.normal(size=row_count)


X, Y = make_table(800, 0)
X_NEW = make_table(30, 1)[0].assign(constant=np.arange(30.0))


@pytest.fixture(scope="module")
def regressor():
    return TabularRegressor(**PARAMETERS).fit(X, Y)


def test_contributions_add_up_and_an_ignored_column_gets_zero(regressor):
    explanation = regressor.explain(X_NEW[X_NEW.columns[::-1]])
    assert (explanation.values.shape, explanation.feature_names) == ((30, 6), list(X))
    totals = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(totals, regressor.predict(X_NEW), atol=1e-9)
    assert not explanation.values[:, 5].any()
    assert explanation.base_values[0] == pytest.approx(Y.mean(), abs=0.25 * Y.std())
    assert_array_equal(explanation.data[:, 1:3], X_NEW[["shop", "review"]])
    is_great = X_NEW["review"].str.endswith("great")
    assert explanation.values[is_great, 2].min() > explanation.values[~is_great, 2].max()
    assert_allclose(regressor.explain(X_NEW[7:8]).values[0], explanation.values[7], atol=1e-5)


def compute_exact_values(predict, row, background):
    """By the definition: each column's mean marginal contribution over all the subsets."""
    count, masks = len(row), np.array([*product([False, True], repeat=len(row))])
    mixed = np.where(masks[:, None], row, background).reshape(-1, count)
    worth = predict(mixed).reshape(len(masks), -1).mean(axis=1)
    weights = np.array([1 / (count * comb(count - 1, size)) for size in range(count)])
    return [(worth[own] - worth[~own]) @ weights[masks[~own].sum(axis=1)] for own in masks.T]


def test_contributions_match_exact_shapley_values():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(1000, 8)) + rng.normal(size=(1000, 1))
    y = inputs[:, 0] * inputs[:, 1] / 2 + np.sin(inputs[:, 2]) + inputs[:, 3:6] @ [1, -1, 0.5]
    model, rows = TabularRegressor(**PARAMETERS).fit(inputs, y), inputs[-12:]
    exact = np.array([compute_exact_values(model.predict, row, inputs[:100]) for row in rows])
    assert np.corrcoef(model.explain(rows).values.ravel(), exact.ravel())[0, 1] > 0.95
    given = model.explain(rows, background=inputs[:100])
    assert np.corrcoef(given.values.ravel(), exact.ravel())[0, 1] > 0.99
    assert_allclose(given.base_values, model.predict(inputs[:100]).mean(), atol=1e-6)
    assert not model.explain(rows[:1], background=rows[:1]).values.any()


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_explains_its_probabilities(class_count):
    labels = np.array(["x", "y", "z"])[np.digitize(Y, [0, 3][: class_count - 1])]
    model = TabularClassifier(**PARAMETERS, epochs_factor=0.3).fit(X[["size", "shop"]], labels)
    explanation, expected = model.explain(X_NEW), model.predict_proba(X_NEW)
    totals = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(totals, expected[:, 1] if class_count == 2 else expected, atol=1e-9)
    assert explanation.output_names == (None if class_count == 2 else ["x", "y", "z"])
    assert model.feature_importances_[0] > 0.8


def test_model_stores_no_training_row_or_text(regressor, tmp_path):
    regressor.save(tmp_path / "model")
    background, data = regressor._get_pipeline().background, (tmp_path / "model").read_bytes()
    pairs = set(zip(background[0], background[3], strict=True))
    assert len(pairs) == 14
    assert not pairs & set(zip(X["size"], X["noise"], strict=True))
    assert not any(text.encode() in data for text in X["review"].drop_duplicates(keep=False))


def test_importances_rank_the_columns_and_ignore_memorized_levels(regressor):
    shares = dict(zip(X, regressor.feature_importances_, strict=True))
    assert sum(shares.values()) == pytest.approx(1)
    assert shares["size"] > shares["review"] > 0.05
    assert (shares["noise"] < 0.01, shares["code"] < 0.01, shares["constant"]) == (True, True, 0)


def test_importances_of_a_wide_table_find_its_one_signal():
    inputs = np.random.default_rng(0).normal(size=(1500, 230))
    model = TabularRegressor(**PARAMETERS | {"n_members": 1}, epochs_factor=0.2)
    importances = model.fit(inputs, inputs[:, 229]).feature_importances_
    assert importances[229] > 0.8
    assert np.count_nonzero(importances) <= 102


def test_saved_model_explains_alike(regressor, tmp_path):
    regressor.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    restored = pickle.loads(pickle.dumps(loaded.explain(X_NEW)))
    assert_array_equal(restored.values, regressor.explain(X_NEW).values)
    assert_array_equal(loaded.feature_importances_, regressor.feature_importances_)
    pipeline = loaded._get_pipeline()
    loaded._set_pipeline(replace(pipeline, background=pipeline.background + 9))
    loaded.save(tmp_path / "model")
    with pytest.raises(ModelFileError, match="the background of 'shop' must hold its codes"):
        load(tmp_path / "model")
    loaded._set_pipeline(replace(pipeline, background=None, importances=None))
    assert not hasattr(loaded, "feature_importances_")
    with pytest.raises(ValueError, match="pass some as background="):
        loaded.explain(X_NEW)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::PendingDeprecationWarning")
def test_shap_plots_the_explanation(regressor):
    matplotlib, shap = pytest.importorskip("matplotlib"), pytest.importorskip("shap")
    matplotlib.use("agg")
    from matplotlib import pyplot

    explanation = regressor.explain(X_NEW).to_shap()
    for plot, shown in [
        (shap.plots.bar, explanation),
        (shap.plots.beeswarm, explanation),
        (shap.plots.waterfall, explanation[0]),
    ]:
        plot(shown, show=False)
        labels = [label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels()]
        pyplot.close()
        assert any("review" in label for label in labels)
