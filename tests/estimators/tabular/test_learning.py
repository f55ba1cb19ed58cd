"""Accuracy, calibration, and out-of-fold scores that are free of leakage."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

from densefit import TabularClassifier, TabularRegressor
from densefit.data.folds import FoldAssignment
from densefit.preprocessing.target_encoding import TargetStatistics
from densefit.tabular import fitting

SMALL_PARAMETERS = {"preset": "fast", "hidden_layer_sizes": (16,), "n_members": 2}


@pytest.fixture
def member_results(monkeypatch):
    """The result of each member whose training has returned."""
    results, train_member = [], fitting.train_member

    def train_and_record(*arguments):
        results.append(train_member(*arguments))
        return results[-1]

    monkeypatch.setattr(fitting, "train_member", train_and_record)
    return results


@parametrize_with_checks(
    [TabularClassifier(**SMALL_PARAMETERS), TabularRegressor(**SMALL_PARAMETERS)]
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_default_preset_error_is_near_the_noise_level(make_sales):
    (X, y), (X_test, y_test) = make_sales(1000), make_sales(2000, seed=1)
    model = TabularRegressor(random_state=0).fit(X, y)
    assert np.std(model.predict(X_test) - y_test) < 0.4
    assert model.complete_
    assert len(model.histories_) == model.n_members_ > 1


def test_fit_learns_from_twenty_rows():
    X = np.linspace(-1, 1, 20)[:, None]
    X_test = np.array([[-0.8], [-0.4], [0.4], [0.8]])
    assert_allclose(
        TabularRegressor(random_state=0).fit(X, X[:, 0]).predict(X_test), X_test[:, 0], 0.2
    )
    labels = TabularClassifier(random_state=0).fit(X, X[:, 0] > 0).predict(X_test)
    assert labels.tolist() == [False, False, True, True]


def test_probabilities_are_calibrated(make_classifier):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(24_000, 4))
    probabilities = 1 / (1 + np.exp(X[:, 0] - X[:, 1] * X[:, 2]))
    y = rng.random(len(X)) < probabilities
    model = make_classifier().fit(X[:4000], y[:4000])
    predicted = model.predict_proba(X[4000:])[:, 1]
    for rows in np.array_split(np.argsort(predicted), 5):
        assert predicted[rows].mean() == pytest.approx(probabilities[4000:][rows].mean(), abs=0.04)
    assert model.oof_loss_ == pytest.approx(log_loss(y[4000:], predicted), abs=0.04)


def test_class_and_sample_weights_shift_probabilities(make_classifier):
    X, y = np.zeros((400, 1)), np.where(np.arange(400) % 4, "common", "rare")
    for model in (
        make_classifier(class_weight="balanced").fit(X, y),
        make_classifier(class_weight={"rare": 3}).fit(X, y),
        make_classifier().fit(X, y, sample_weight=np.where(y == "rare", 3e9, 1e9)),
    ):
        assert_allclose(model.predict_proba(X[:1]), 0.5, atol=0.05)


def test_each_target_has_its_own_scale_and_interval(make_regressor):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 2))
    y = (X + rng.normal(0, 0.3, X.shape)) * [1e-4, 1e7]
    model = make_regressor(n_members=10).fit(X[:2000], y[:2000])
    assert model.oof_score_ == pytest.approx(model.score(X[2000:], y[2000:]), abs=0.02)
    assert model.oof_score_ > 0.88
    for coverage in (0.5, 0.9):
        lower, upper = model.predict_interval(X[2000:], coverage)
        assert_allclose(((lower <= y[2000:]) & (y[2000:] <= upper)).mean(0), coverage, atol=0.04)
    with pytest.raises(ValueError, match=r"at most 0\.9995; got 0\.9999"):
        model.predict_interval(X, 0.9999)


@pytest.mark.parametrize("class_count", [2, 4])
def test_high_cardinality_category_is_learned(make_classifier, class_count):
    levels = np.random.default_rng(0).integers(1000, size=12_000)
    X, y = pd.DataFrame({"level": "L" + levels.astype(str)}), levels % class_count
    assert (
        make_classifier(n_members=1).fit(X[:10_000], y[:10_000]).score(X[10_000:], y[10_000:])
        > 0.99
    )


def test_random_target_has_negative_oof_score(make_regressor):
    """Target encoding, duplicate rows and epoch selection must not leak the target."""
    scores = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"level": rng.integers(50, size=100), "x": rng.random(100)})
        rows, model = (
            np.tile(np.arange(100), 3),
            make_regressor(n_members=10, categorical=["level"]),
        )
        scores.append(model.fit(X.iloc[rows], rng.normal(size=100)[rows]).oof_score_)
    assert np.mean(scores) < 0


def test_group_and_time_splits_prevent_entity_leakage(make_regressor):
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(100), 20)
    X = pd.DataFrame({"patient": "P" + patient.astype(str), "x": rng.random(2000)})
    y = rng.normal(size=100)[patient]
    assert make_regressor(cv="random").fit(X, y).oof_score_ > 0.8
    assert make_regressor().fit(X, y).oof_score_ < 0.1
    assert make_regressor().fit(X, y, groups="patient").oof_score_ < 0.1
    assert make_regressor().fit(X, y, time=patient).oof_score_ < 0.1


@pytest.mark.parametrize("time_count", [10, 2000])
def test_time_split_trains_on_latest_rows_and_scores_by_backtest(make_regressor, time_count):
    x, day = np.random.default_rng(0).normal(size=2000), np.arange(2000) * time_count // 2000
    X, is_late = pd.DataFrame({"x": x, "day": day}), day >= 0.9 * time_count
    model = make_regressor().fit(X, x + 3 * is_late, time="day")
    assert_allclose(
        model.predict(pd.DataFrame({"x": [-1, 1], "day": time_count})), [2, 4], atol=0.4
    )
    assert model.oof_loss_ == pytest.approx(
        3, abs=0.2
    )  # the backtest trains only on rows before the jump
    assert (model.ensemble_.ensemble.out_of_fold.row_count, model.n_members_) == (is_late.sum(), 3)


@pytest.mark.parametrize(("finished_count", "kept_count"), [(1, 1), (2, 2), (3, 1)])
def test_cancelled_time_split_fit_has_backtest_score(
    make_regressor, make_sales, member_results, finished_count, kept_count
):
    """Two backtest members train first, and form the ensemble until another has finished."""
    model = make_regressor(n_jobs=1)
    model.fit(*make_sales(), time="when", cancel=lambda: len(member_results) >= finished_count)
    score = model.ensemble_.ensemble.out_of_fold
    assert (model.complete_, model.n_members_, score.split) == (False, kept_count, "time")
    assert 55 < score.row_count < 65


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"groups": [1] * 4}, "at least 2 groups"),
        ({"groups": [1, 2]}, r"groups must have shape \(4,\)"),
        ({"time": [1, 2, None, 4]}, "missing value; got one in row 2"),
        ({"time": list("abcd")}, "dates or numbers"),
        ({"time": "day"}, "got 'day'"),
        ({"time": range(4), "groups": range(4)}, "got both"),
    ],
)
def test_fit_rejects_invalid_groups_and_time(make_regressor, split, message):
    with pytest.raises(ValueError, match=message):
        make_regressor().fit(np.eye(4), np.arange(4), **split)


@given(
    keys=st.lists(st.integers(0, 40), min_size=2, max_size=90).filter(lambda k: len(set(k)) > 1),
    role=st.sampled_from(["groups", "backtest", "time", "many times"]),
    member_count=st.integers(1, 16),
    data=st.data(),
)
def test_target_encoding_does_not_leak_across_the_split(keys, role, member_count, data):
    keys = np.array(keys + list(range(120)) * (role == "many times"))
    rng, is_by_time = np.random.default_rng(0), role != "groups"
    assignment = (
        FoldAssignment.from_times(keys, keys * 0, rng)
        if is_by_time
        else FoldAssignment.from_groups(keys, rng)
    )
    member_index = data.draw(st.integers(0, member_count - 1))
    split = (
        assignment.get_backtest_split()
        if role == "backtest"
        else assignment.get_member_split(member_index, member_count)
    )
    validation_rows = np.concatenate(split.validation_halves)
    assert sorted([*validation_rows, *split.training_rows]) == list(range(len(keys)))
    assert role == "time" or not set(keys[validation_rows]) & set(keys[split.training_rows])
    assert role != "backtest" or keys[validation_rows].min() > keys[split.training_rows].max()

    def encode_targets(targets):
        codes = np.arange(len(keys)) % 3
        return TargetStatistics(targets, np.ones(len(keys))).encode_out_of_fold([(codes, 4)], split)

    row, targets = data.draw(st.integers(0, len(keys) - 1)), rng.normal(size=(len(keys), 1))
    before = encode_targets(targets)
    targets[row] += 100
    is_unaffected = (keys <= keys[row] if is_by_time else keys == keys[row]) | (
        row in validation_rows
    )
    if role in ("time", "many times") and row not in validation_rows:
        is_unaffected[validation_rows] = False  # they are used only to select an epoch
    assert_array_equal(encode_targets(targets)[is_unaffected], before[is_unaffected])


@pytest.mark.parametrize("is_by_time", [False, True])
def test_target_encoding_is_a_shrunken_out_of_fold_mean(is_by_time):
    rng = np.random.default_rng(0)
    keys, codes = rng.integers(60, size=300), rng.integers(40, size=300)
    targets, weights = rng.normal(size=(300, 2)), rng.random(300) * 2
    assignment = (
        FoldAssignment.from_times(keys, keys * 0, rng)
        if is_by_time
        else FoldAssignment.from_groups(keys, rng)
    )
    split, statistics = assignment.get_member_split(0, 1), TargetStatistics(targets, weights)
    folds, actual = split.inner_folds, statistics.encode_out_of_fold([(codes, 42)], split)

    def compute_expected(is_visible, code):
        level_weights = weights * is_visible * (codes == code)
        mean = np.average(targets, 0, weights * is_visible) if is_visible.any() else 0
        count = level_weights.sum() * 300 / ((weights * is_visible).sum() or 1)
        log_count = (np.log1p(count) - np.log1p(np.bincount(codes))[codes].mean()) / 2
        return [*(level_weights @ (targets - mean) / (level_weights.sum() + 3)), log_count]

    for row, (fold, code) in enumerate(zip(folds, codes, strict=True)):
        is_visible = folds < fold if is_by_time else (folds != fold) & (folds < 10)
        assert_allclose(actual[row], compute_expected(is_visible, code), atol=1e-6)
    assert_allclose(
        statistics.build_table(codes, 42)[7], compute_expected(folds >= 0, 7), atol=1e-6
    )


def test_numpy_backend_matches_cpu_backend(make_regressor, make_sales):
    X, y = make_sales(100)
    cpu_model, numpy_model = (
        make_regressor(device=d, n_members=1).fit(X, y) for d in ("cpu", "numpy")
    )
    assert_allclose(*(m.histories_[0].loss[:5] for m in (cpu_model, numpy_model)), rtol=1e-3)


def test_time_split_fit_resumes_exactly(make_regressor, make_sales, member_results, tmp_path):
    X, y = make_sales()
    model, path = make_regressor(n_jobs=1), tmp_path / "checkpoint"
    model.fit(X, y, time="when", checkpoint=path, cancel=lambda: len(member_results) >= 3)
    assert not model.complete_
    model.fit(X, y, time="when", checkpoint=path)
    uninterrupted = make_regressor().fit(X, y, time="when")
    assert_array_equal(model.predict_interval(X), uninterrupted.predict_interval(X))


def test_extrapolation_is_clipped_near_the_target_range(make_regressor):
    x = np.linspace(0, 1, 500)[:, None]
    model = make_regressor().fit(x, x[:, 0], time=x[:, 0])
    assert 1 < model.predict([[1.3]])[0] <= model.predict([[1e9]])[0] <= 1.25 + 1e-9


def test_overfitting_classifier_stops_early(make_classifier):
    rng = np.random.default_rng(0)
    model = make_classifier().fit(rng.normal(size=(1000, 30)), rng.random(1000) < 0.5)
    assert model.complete_
    assert all(history.stopped_early for history in model.histories_)


@pytest.mark.parametrize(
    ("codes", "columns"),
    [
        (np.random.default_rng(0).integers(100, size=300), ["town"]),
        (np.random.default_rng(0).integers(100, size=300), ["town", "region"]),
        (np.arange(500) % 100, ["town"]),
    ],
)
def test_level_that_determines_its_row_is_learned(make_classifier, codes, columns):
    X = "T" + pd.DataFrame({"town": codes, "region": codes // 30}).astype(str)[columns]
    assert make_classifier().fit(X, codes % 5).score(X, codes % 5) > 0.9


@pytest.mark.parametrize(
    "rows",
    [
        np.tile(np.arange(100), 2),
        np.random.default_rng(1).integers(100, size=100),
        np.r_[:100, np.tile(np.arange(10), 8)],
    ],
    ids=["duplicated", "resampled", "partly oversampled"],
)
def test_identifier_in_duplicate_rows_is_ignored(make_regressor, rows):
    X = pd.DataFrame({"id": np.arange(100), "region": np.arange(100) % 3}).astype(str)
    y = np.random.default_rng(0).normal(size=100)
    assert make_regressor().fit(X.iloc[rows], y[rows]).ignored_columns_ == ["id"]


def test_join_key_is_ignored_unless_groups_separate_the_rows(make_regressor):
    """A one-to-many join is indistinguishable from samples of a lookup table, and must not leak."""
    rng = np.random.default_rng(0)
    rows, y = np.repeat(np.arange(100), rng.integers(2, 9, 100)), rng.normal(size=100)
    X = pd.DataFrame({"key": "K" + rows.astype(str), "x": rng.random(100)[rows]})
    joined = make_regressor().fit(X, y[rows])
    assert (joined.ignored_columns_, joined.oof_score_ < 0.1) == (["key"], True)
    assert make_regressor().fit(X, y[rows], groups=range(len(X))).score(X, y[rows]) > 0.8


def test_large_integer_groups_remain_distinct(make_regressor):
    X, groups = np.arange(40.0)[:, None], 2**60 + np.arange(40) // 4
    assert (
        make_regressor().fit(X, X[:, 0], groups=groups).ensemble_.ensemble.out_of_fold.row_count
        == 3 * 4
    )
