"""Continuing a fitted model on more rows."""

import json
from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from densefit import load
from densefit.cli.app import main


def make_orders(row_count, seed, colours=("red", "green", "blue"), shop_count=80):
    """It has every feature that depends on the codes of levels."""
    rng = np.random.default_rng(seed)
    shop, colour = rng.integers(shop_count, size=row_count), rng.choice(colours, row_count)
    frame = pd.DataFrame({"x": rng.normal(size=row_count), "colour": colour})
    frame["shop"] = pd.Series([f"s{own}" for own in shop]).mask(rng.random(row_count) < 0.1)
    effects = frame.x + 2 * (colour == "red") - 3 * (colour == "amber") + shop % 2
    return frame, effects.to_numpy() + rng.normal(0, 0.3, row_count)


@pytest.fixture(scope="module")
def earlier(make_regressor):
    return make_regressor(warm_start=True, cv="random").fit(*make_orders(2000, 0))


@pytest.mark.parametrize("row_count", [500, 2500])
def test_new_level_is_learned_and_earlier_ones_are_kept(earlier, row_count, tmp_path):
    colours = "red", "green", "blue", "amber"
    deepcopy(earlier).fit(*make_orders(row_count, 1, colours)).save(tmp_path / "model")
    model, (X, y) = load(tmp_path / "model"), make_orders(1000, 2, colours)
    is_new = (X.colour == "amber").to_numpy()
    errors, earlier_errors = (abs(own.predict(X) - y) for own in (model, earlier))
    assert errors[is_new].mean() < 0.6 < 2 < earlier_errors[is_new].mean()
    assert errors[~is_new].mean() < 1.15 * earlier_errors[~is_new].mean()
    assert not model.is_outside(X, by_column=True)[:, 1].any()


def test_added_levels_change_no_prediction_before_training(earlier):
    X, _ = make_orders(300, 1, ("amber", "green"), shop_count=120)
    y = earlier.predict(X)  # so that the linear member stays
    model = deepcopy(earlier).set_params(rate_factor=1e-12).fit(X, y)
    assert len(model.schema_.columns[2].levels) > len(earlier.schema_.columns[2].levels)
    X_new = make_orders(500, 2, ("red", "amber", "pink"), shop_count=140)[0]
    assert_allclose(model.predict(X_new), earlier.predict(X_new), atol=1e-4)


def test_rows_that_were_trained_on_do_not_improve_the_score(earlier):
    model = deepcopy(earlier).fit(*make_orders(2000, 0))
    assert model.oof_loss_ >= earlier.oof_loss_
    assert len(model.histories_[1].loss) < len(earlier.histories_[1].loss) / 3
    X, y = make_orders(500, 1)
    assert deepcopy(earlier).fit(X, y + X.x * X.x * X.x).oof_loss_ > 2 * earlier.oof_loss_


def test_stopped_fit_keeps_the_earlier_model_and_resumes(earlier, tmp_path):
    (X, y), model, path = make_orders(300, 1), deepcopy(earlier), tmp_path / "run"
    model.fit(X, y, cancel=partial(next, iter([False] * 4), True), checkpoint=path)
    assert_array_equal(model.predict(X), earlier.predict(X))
    assert path.exists()
    expected = deepcopy(earlier).fit(X, y).predict(X)
    assert_array_equal(model.fit(X, y, checkpoint=path).predict(X), expected)


def test_invalid_rows_leave_the_model_unchanged(earlier, make_classifier):
    (X, y), model = make_orders(300, 1), deepcopy(earlier)
    with pytest.raises(ValueError, match="lacks 'shop'"):
        model.fit(X.drop(columns="shop"), y)
    with pytest.raises(ValueError, match=r"model's loss.*got \('absolute_error'"):
        model.set_params(loss="absolute_error").fit(X, y)
    assert_array_equal(model.predict(X), earlier.predict(X))
    classifier = make_classifier(warm_start=True).fit(X, np.where(y > 1, "high", "low"))
    with pytest.raises(ValueError, match="the model's classes; got 'other' too"):
        classifier.fit(X[:100], np.where(y[:100] > 1, "high", "other"))


def test_command_continues_a_model_on_rows_that_lack_a_class(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, seed, colours in ("old", 0, ("red", "green")), ("new", 1, ("green",)):
        X, y = make_orders(1000 - 700 * seed, seed, colours)
        labels = np.array(["a", "b", "c"])[np.digitize(y, [-9 if seed else 0, 1.5])]
        X.assign(y=labels, **{name: y % 0.1}).to_csv(f"{name}.csv", index=False)
    common = ["--json", "--random-split", "-o"]
    first = ["--target", "y", "--preset", "fast", "--ignore", "old", "--members", "2"]
    assert main(["train", "old.csv", *first, *common, "first"]) == 0
    capsys.readouterr()
    assert main(["train", "new.csv", "--from", "first", *common, "second"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["classes"], result["ignored"]) == (["a", "b", "c"], {"new": "not in the model"})
    X, y = make_orders(500, 2, ("red", "green"))
    first_model, second_model = load("first"), load("second")
    assert (first_model.predict_proba(X) != second_model.predict_proba(X)).any()
    assert np.mean(first_model.predict(X) == second_model.predict(X)) > 0.7
    assert (second_model.n_members_, second_model.preset) == (2, "fast")
