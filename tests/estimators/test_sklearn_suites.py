"""scikit-learn's own tests, run from its installed package against densefit's classes."""

import inspect

import pytest
from sklearn.neural_network.tests import test_mlp
from sklearn.utils.estimator_checks import parametrize_with_checks

import densefit

TESTS_OF_PRIVATE_API = {
    "test_fit",
    "test_gradient",
    "test_learning_rate_warmstart",
    "test_adaptive_learning_rate",
    "test_n_iter_no_change",
    "test_n_iter_no_change_inf",
}
TESTS_OF_CHANGED_BEHAVIOUR = {
    "test_mlp_diverging_loss",
    "test_nonfinite_params",
    "test_early_stopping_stratified",
}
REPLACEMENTS = {
    test_mlp.MLPClassifier: densefit.MLPClassifier,
    test_mlp.MLPRegressor: densefit.MLPRegressor,
}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def patch_estimator_classes(test):
    def run_test(monkeypatch, **arguments):
        for original, replacement in REPLACEMENTS.items():
            monkeypatch.setattr(test_mlp, original.__name__, replacement)
        test(
            **{
                k: REPLACEMENTS.get(v, v) if isinstance(v, type) else v
                for k, v in arguments.items()
            }
        )

    names = ["monkeypatch", *inspect.signature(test).parameters]
    keyword = inspect.Parameter.KEYWORD_ONLY
    run_test.__signature__ = inspect.Signature([inspect.Parameter(name, keyword) for name in names])
    run_test.pytestmark = getattr(test, "pytestmark", [])
    return run_test


globals().update(
    (name, patch_estimator_classes(test))
    for name, test in vars(test_mlp).items()
    if name.startswith("test_") and name not in TESTS_OF_PRIVATE_API | TESTS_OF_CHANGED_BEHAVIOUR
)


@pytest.fixture
def global_random_seed():
    return 42


@parametrize_with_checks(
    [
        densefit.MLPClassifier(max_iter=100),
        densefit.MLPRegressor(max_iter=100),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
