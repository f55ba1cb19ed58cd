import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning


@pytest.fixture(autouse=True)
def ignore_convergence_warnings():
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(90, 5))


@pytest.fixture
def targets(X):
    return {
        "binary": np.array(["no", "yes"])[(X[:, 0] > 0.4).astype(int)],
        "multiclass": X[:, :3].argmax(axis=1),
        "multilabel": (X[:, :3] > 0).astype(int),
        "single_output": X[:, 0] * X[:, 1],
        "multioutput": np.tanh(X[:, :3]),
        "counts": np.exp(X[:, 0]).round(),
    }
