"""Which rows are held out: copies, dates in order, entities, rare classes and `cv`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold, PredefinedSplit, TimeSeriesSplit

from densefit import TabularClassifier, load, train_table
from densefit.data.duplicates import group_copies
from densefit.data.parsed_table import ParsedTable
from densefit.data.splits import Splitter
from densefit.data.table_view import TableView

SMALL_PARAMETERS = {"preset": "fast", "hidden_layer_sizes": (16,), "n_members": 3}


def parse_columns(X):
    return ParsedTable.infer(TableView.wrap(X)).columns


def count_groups(X, y):
    return len(group_copies(parse_columns(X), y, [], np.ones(len(y)))[1])


@pytest.mark.parametrize("level_count", [None, 10, 3])
@pytest.mark.parametrize("pattern", ["twice", "one often", "oversampled", "bootstrap"])
def test_copies_form_one_group_however_often_they_repeat(level_count, pattern):
    rng = np.random.default_rng(0)
    X = rng.integers(level_count, size=(300, 9)) if level_count else rng.random((300, 2))
    y = (np.arange(300) < 30).astype(int)
    rows = {
        "twice": np.r_[:300, :300, [0] * 9],
        "one often": np.r_[:300, [299] * 200],
        "oversampled": np.r_[:300, rng.integers(30, size=240)],
        "bootstrap": rng.integers(300, size=900),
    }[pattern]
    assert count_groups(X[rows], y[rows]) <= len(set(rows))


@pytest.mark.parametrize(("column_count", "level_count"), [(1, 4), (2, 2), (3, 6), (4, 5), (10, 2)])
@pytest.mark.parametrize("noise", [0, 1])
def test_repeats_in_a_coarse_table_are_independent(column_count, level_count, noise):
    rng = np.random.default_rng(0)
    X = rng.integers(level_count, size=(1000, column_count))
    y = (X.sum(axis=1) + noise * rng.normal(size=1000) > X.sum(axis=1).mean()).astype(int)
    assert count_groups(X, y) == 1000


def test_noise_with_a_frequent_copy_scores_no_better_than_chance(make_regressor):
    rng, rows = np.random.default_rng(0), np.r_[:300, :300, [0] * 9]
    X, y = rng.normal(size=(300, 20)), rng.normal(size=300)
    assert make_regressor(hidden_layer_sizes=(64,)).fit(X[rows], y[rows]).oof_score_ < 0.05


def test_frame_in_date_order_is_split_by_time(make_regressor):
    rng = np.random.default_rng(0)
    days = pd.date_range("2020", periods=400).strftime("%Y-%m-%d")
    frame = pd.DataFrame({"day": days, "x": rng.random(400), "y": rng.normal(size=400).cumsum()})
    model = make_regressor().fit(frame, "y")
    assert model.split_ == ("time", "day")
    assert model.oof_loss_ == make_regressor().fit(frame, "y", time="day").oof_loss_
    assert_array_equal(
        train_table(frame, "y", **SMALL_PARAMETERS).model.predict(frame), model.predict(frame)
    )
    assert make_regressor(cv="random").fit(frame, "y").split_ == ("random", None)
    assert make_regressor().fit(frame.sample(frac=1, random_state=0), "y").split_[0] == "random"


def test_shuffled_dates_with_one_frequent_value_are_not_in_order():
    rng = np.random.default_rng(0)
    days = np.where(rng.random(1000) < 0.03, rng.integers(300, size=1000), 0).astype("M8[D]")
    columns = parse_columns(pd.DataFrame({"day": days}))
    assert Splitter.infer(columns, rng.random((1000, 1))).kind == "random"


def make_speakers(format_name="S{}".format, fingerprint_size=1.0):
    """Each speaker has a random label, and features that identify the speaker."""
    rng, speakers = np.random.default_rng(0), np.repeat(np.arange(80), 10)
    X = fingerprint_size * rng.normal(size=(80, 6))[speakers] + rng.normal(0, 0.1, (800, 6))
    frame = pd.DataFrame(X, columns=list("abcdef"))
    return frame.assign(speaker=[*map(format_name, speakers)], y=rng.integers(2, size=80)[speakers])


@pytest.mark.parametrize("format_name", ["S{}".format, int])
@pytest.mark.parametrize("fingerprint_size", [0, 1])
def test_entities_are_found_whatever_their_name(format_name, fingerprint_size):
    frame = make_speakers(format_name, fingerprint_size)
    splitter = Splitter.infer(parse_columns(frame.drop(columns="y")), frame["y"].to_numpy())
    assert (splitter.kind, splitter.column) == ("entities", "speaker")


def test_measurements_and_copied_rows_are_not_entities():
    rng = np.random.default_rng(0)
    age, code = rng.integers(18, 90, 1000), rng.integers(10**6, size=1000)
    X, y = pd.DataFrame({"age": age, "code": code, "x": age + rng.random(1000)}), np.c_[age**2.0]
    for rows in (np.r_[:1000], np.tile(np.arange(1000), 3)):
        assert Splitter.infer(parse_columns(X.iloc[rows]), y[rows]).kind == "random"


def test_year_with_sparse_early_values_is_not_an_entity():
    rng = np.random.default_rng(0)
    year = 2010 - rng.exponential(25, 1400).clip(max=110).astype(int)
    X, y = pd.DataFrame({"built": year, "x": rng.random(1400)}), year + rng.normal(0, 25, 1400)
    assert Splitter.infer(parse_columns(X), np.c_[y]).kind == "random"


def test_new_and_known_entities_each_have_a_score(tmp_path):
    frame, parameters = make_speakers(), {"preset": "fast", "n_members": 10, "random_state": 0}
    is_test = np.arange(800) % 10 == 0
    TabularClassifier(**parameters).fit(frame[~is_test], "y").save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.split_ == ("entities", "speaker")
    assert model.oof_score_ < 0.7
    assert min(model.oof_known_score_, model.score(frame[is_test], "y")) > 0.85
    assert model.oof_known_loss_ < model.oof_loss_


def test_train_table_scores_new_and_known_entities():
    result = train_table(make_speakers(), "y", refit=False, preset="fast")
    assert result.evaluation.split == "whole groups of speaker, held out"
    assert result.evaluation.scores[0].model["accuracy"] < 0.75 < result.known_entities.score


def test_query_id_sets_the_groups(make_classifier):
    frame = make_speakers(int).rename(columns={"speaker": "qid"})
    assert make_classifier(n_members=1).fit(frame, "y").split_ == ("groups", "qid")


@pytest.mark.parametrize("common_class_count", [1, 2])
def test_well_separated_rare_classes_are_learned(common_class_count):
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(400) % common_class_count, 2, 3, 3, 4, 4, 4]
    X, X_test = (6 * np.eye(5)[y] + rng.normal(0, 0.5, (406, 5)) for _ in range(2))
    model = TabularClassifier(n_members=4, random_state=0).fit(X, y)
    assert model.predict(X_test[400:]).tolist() == y[400:].tolist()


def test_balanced_score_omits_a_class_of_one_row(make_classifier):
    y = np.r_[np.arange(300) % 2, 2]
    X = 6 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(301, 3))
    assert make_classifier(class_weight="balanced", n_members=10).fit(X, y).oof_score_ > 0.95


def test_members_take_the_folds_of_a_splitter(make_regressor, tmp_path):
    rng = np.random.default_rng(0)
    X, is_late = rng.normal(size=(200, 1)), np.arange(200) >= 150
    y = X[:, 0] + 5 * is_late
    for cv in (PredefinedSplit(is_late - 1), [(np.r_[:100], np.r_[150:200])], TimeSeriesSplit(3)):
        model = make_regressor(cv=cv, n_members=1).fit(X, y)
        assert model.split_ == ("custom", None)
        assert model.oof_loss_ == pytest.approx(5, abs=1.5)
        model.save(tmp_path / "model")
        assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
    by_group = make_regressor(cv=GroupKFold(2), n_members=2).fit(X, y, groups=is_late)
    assert by_group.oof_loss_ > 2 > make_regressor(cv=4).fit(X, X[:, 0]).oof_loss_


@pytest.mark.parametrize(
    ("cv", "keywords", "message"),
    [
        ([([0, 1, 2], [2, 3])], {}, "must not both train and test on a row; got 1"),
        ([([0, 1], [2])], {"sample_weight": [1, 1, 0, 1]}, "must have a validation row"),
        ([], {}, "at least 1 fold"),
        (2, {"time": range(4)}, "by cv or by time; got both"),
        ("latest", {}, "'cv' parameter"),
    ],
)
def test_invalid_cv_is_rejected(make_regressor, cv, keywords, message):
    with pytest.raises(ValueError, match=message):
        make_regressor(cv=cv).fit(np.eye(4), np.arange(4), **keywords)


@pytest.mark.parametrize("cv", [PredefinedSplit(np.arange(600) // 400 - 1), TimeSeriesSplit(2)])
def test_no_feature_of_a_custom_fold_sees_its_targets(make_regressor, cv):
    level = np.arange(600) // 10
    X, y = pd.DataFrame({"level": "L" + level.astype(str)}), np.random.default_rng(0).random(60)
    assert make_regressor(cv=cv).fit(X, y[level]).oof_score_ < 0.1


def test_validation_rows_give_the_score_and_are_not_learned(make_regressor):
    rng, level = np.random.default_rng(0), np.arange(800) // 10
    x, effects = rng.normal(size=800), rng.normal(size=80)[level]
    frame = pd.DataFrame({"level": "L" + level.astype(str), "x": x.astype(str), "y": x + effects})
    training, later = frame[:600], frame[600:][["y", "x", "level"]]
    model = make_regressor().fit(training, "y", X_val=later)
    assert model.ensemble_.ensemble.out_of_fold.row_count == 200
    assert 0.2 < model.score(later, "y") < 0.7
    assert model.oof_score_ == pytest.approx(model.score(later, "y"), abs=0.1)
    same = make_regressor().fit(training, "y", X_val=later[["level", "x"]], y_val=later["y"])
    assert_array_equal(same.predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"X_val": np.eye(4)}, "must be given together"),
        ({"X_val": np.eye(3), "y_val": [0, 1, 1]}, "X has 3 features"),
        ({"X_val": np.eye(4), "y_val": [0, 1, 2, 1]}, "only the classes of y; got '2'"),
        ({"X_val": np.eye(4), "y_val": [0] * 4, "groups": range(4)}, "got groups, time or cv"),
    ],
)
def test_invalid_validation_rows_are_rejected(make_classifier, keywords, message):
    with pytest.raises(ValueError, match=message):
        make_classifier().fit(np.eye(4), [0, 1, 0, 1], **keywords)


def test_few_repeats_among_coarse_rows_are_natural_only_if_they_could_be_draws():
    rng = np.random.default_rng(0)
    X, y = rng.integers(40, size=(6000, 8)), rng.integers(2, size=6000)
    drawn, appended = rng.integers(6000, size=2000), np.r_[:1700, :300]
    assert count_groups(X[drawn], y[drawn]) == 2000
    assert count_groups(X[appended], y[appended]) == 1700


def test_copies_in_a_lone_unique_column_form_one_group():
    rows = np.r_[:500, [0] * 9]
    X = pd.DataFrame({"email": [f"person{row}@example.org" for row in rows]})
    assert count_groups(X, np.c_[rows * 1.5]) == 500
