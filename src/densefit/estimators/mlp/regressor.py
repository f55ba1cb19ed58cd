"""`MLPRegressor`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.callback import with_callbacks
from sklearn.utils.metaestimators import available_if

from densefit.arrays import Array
from densefit.distributed.sources import accept_partitioned
from densefit.estimators.mlp.base import BaseMLP
from densefit.estimators.mlp.parameters import has_stochastic_solver
from densefit.estimators.sklearn_compat import StrOptions
from densefit.ops.losses import LOSSES, Loss


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """scikit-learn's `MLPRegressor`, with all its parameters, methods and attributes.

    Args:
        hidden_layer_sizes, alpha, batch_size, learning_rate_init, power_t, max_iter, shuffle,
            random_state, tol, verbose, warm_start, momentum, nesterovs_momentum, early_stopping,
            validation_fraction, beta_1, beta_2, epsilon, n_iter_no_change, max_fun: As in
            scikit-learn.
        loss: Also "absolute_error", "gamma", "huber", "quantile", "tweedie", `huber(delta)`,
            `quantile(level)`, `tweedie(power)`, or a function of `(output, target)`.
        scoring: The validation score: a scorer, its name, or "loss". By default, R².
        activation, solver, learning_rate, dropout, weight_decay, time_limit, precision, n_jobs,
            device: As for `MLPClassifier`.
    """

    loss: Any = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseMLP._parameter_constraints,
        "loss": [StrOptions(set(LOSSES) - {"cross_entropy"}), Loss, callable],
    }

    @available_if(has_stochastic_solver)  # type: ignore[untyped-decorator]
    @with_callbacks  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch.

        Args:
            X: The inputs, dense or sparse.
            y: The targets.
            sample_weight: The weight of each row in the loss.
        """
        self._fit_incrementally(X, y, sample_weight, classes=None)
        return self

    @accept_partitioned
    def predict(self, X: ArrayLike) -> Array:
        """Return predictions with shape (rows,) for one target, or (rows, targets) for several.

        Args:
            X: The inputs: dense, sparse, `OnDisk` data, or a Dask collection.
        """
        outputs = self._predict_outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _learn_labels(self, y: Any, classes: Any) -> None:
        return None
