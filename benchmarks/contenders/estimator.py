"""densefit's `MLPClassifier` and `MLPRegressor`."""

import warnings
from types import ModuleType
from typing import Any

from sklearn.exceptions import ConvergenceWarning

import densefit
from benchmarks.contenders.base import WholeCallContender
from benchmarks.workloads import L2_PENALTY, Matrix, Workload


def make_estimator(library: ModuleType, workload: Workload, epochs: int) -> Any:
    """Return the estimator of `library` for `workload`, with early stopping disabled."""
    is_classification = workload.loss == "cross_entropy"
    return (library.MLPClassifier if is_classification else library.MLPRegressor)(
        hidden_layer_sizes=workload.sizes[1:-1],
        activation="logistic" if workload.activation == "sigmoid" else workload.activation,
        solver=workload.optimizer,
        alpha=L2_PENALTY * workload.batch_size,
        batch_size=workload.batch_size,
        learning_rate_init=workload.learning_rate,
        momentum=0.0,
        nesterovs_momentum=False,
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=0,
    )


def convert_targets(workload: Workload, Y: Matrix) -> Any:
    return Y.argmax(axis=1) if workload.loss == "cross_entropy" else Y.squeeze()


def fit_without_warnings(estimator: Any, X: Any, y: Any) -> None:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        estimator.fit(X, y)


class EstimatorContender(WholeCallContender):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.y = convert_targets(workload, self.Y)

    def train(self, epochs: int) -> None:
        estimator = make_estimator(densefit, self.workload, epochs)
        fit_without_warnings(estimator.set_params(dropout=self.workload.dropout), self.X, self.y)
