"""One small network in place of an ensemble."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss, root_mean_squared_error

from densefit import load, train_table
from densefit.tabular import distillation


@pytest.fixture(autouse=True)
def use_few_mixtures(monkeypatch):
    monkeypatch.setattr(distillation, "_MIN_MIXTURE_COUNT", 5000)


def test_regressor_keeps_its_accuracy_schema_and_intervals(fitted_regressor, make_sales, tmp_path):
    (X, _), (X_new, y_new) = make_sales(), make_sales(2000, seed=1)
    before = fitted_regressor.predict(X_new)
    fitted_regressor.distill(X, (32,)).save(tmp_path / "model")
    student = load(tmp_path / "model")
    assert (type(student), student.n_members_) == (type(fitted_regressor), 1)
    assert student.column_kinds_ == fitted_regressor.column_kinds_
    assert_array_equal(fitted_regressor.predict(X_new), before)
    losses = [root_mean_squared_error(y_new, own) for own in (student.predict(X_new), before)]
    assert losses[0] < 1.05 * losses[1]
    lower, upper = student.predict_interval(X_new, 0.9)
    assert 0.85 < np.mean((lower <= y_new) & (y_new <= upper)) < 0.98
    assert student.oof_loss_ == pytest.approx(
        fitted_regressor.oof_loss_ + student.distillation_loss_
    )


def test_classifier_reports_the_loss_that_it_gave_up(make_classifier):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    y = np.digitize(X[:, 0] * X[:, 1] + rng.normal(0, 0.3, 6000), [-0.3, 0.3])
    teacher = make_classifier().fit(X[:2000], y[:2000])
    good, poor = (teacher.distill(X[:2000], sizes) for sizes in (None, ()))
    teacher_loss, *losses = (
        log_loss(y[2000:], m.predict_proba(X[2000:])) for m in (teacher, good, poor)
    )
    assert losses[0] < 1.02 * teacher_loss
    assert teacher.distillation_loss_ == 0 < good.distillation_loss_ < 0.02
    assert poor.distillation_loss_ == pytest.approx(losses[1] - teacher_loss, rel=0.3)


def test_train_table_scores_and_saves_the_student(make_sales, tmp_path):
    X, y = make_sales(200)
    parameters = {"preset": "fast", "n_members": 2, "output": tmp_path / "model"}
    result = train_table(X.assign(y=y), "y", distill=True, **parameters)
    assert (result.is_refitted, load(tmp_path / "model").n_members_) == (True, 1)
    assert len(result.evaluation.scored_rows.pipeline.ensemble.models) == 1
    assert result.diagnostics[-1].startswith("the distilled network's RMSE is")


def test_invalid_arguments_are_rejected(fitted_regressor, make_sales):
    X, _ = make_sales(20)
    with pytest.raises(ValueError, match="at least 10 rows; got 9"):
        fitted_regressor.distill(X[:9])
    with pytest.raises(ValueError, match=r"hidden layer's size.*got 0"):
        fitted_regressor.distill(X, [0])
