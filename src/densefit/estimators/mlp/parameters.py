"""The parameters of both MLP estimators, and the network and optimizer that they describe."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from densefit.backends.model import PRECISIONS
from densefit.data.labels import LabelEncoding
from densefit.estimators.sklearn_compat import MLP_CONSTRAINTS, Interval, StrOptions
from densefit.nn.architecture import Architecture, build_architecture
from densefit.ops.activations import HIDDEN_ACTIVATIONS
from densefit.ops.formula import Term
from densefit.ops.optimizers import SGD, AdamW, Optimizer
from densefit.ops.schedules import SCHEDULES, LinearDecay, Schedule, resolve_schedule

SKLEARN_SCHEDULES = ("adaptive", "invscaling")
_MIN_EPSILON = 1e-30


@dataclass(kw_only=True, eq=False, repr=False)
class MLPParameters:
    """The estimators add `hidden_layer_sizes`, `activation` and `loss`, in their own orders."""

    # scikit-learn's, in its order.
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str | Schedule = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    # densefit's.
    dropout: float = 0.0
    weight_decay: float = 0.01
    scoring: Any = None
    time_limit: float | None = None
    precision: str = "full"
    n_jobs: int | None = None
    device: str = "cpu"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **MLP_CONSTRAINTS,
        "activation": [StrOptions(set(HIDDEN_ACTIVATIONS)), callable, list, tuple],
        "solver": [StrOptions({"adam", "adamw", "lbfgs", "sgd"})],
        "learning_rate": [StrOptions({*SKLEARN_SCHEDULES, *SCHEDULES}), callable],
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "weight_decay": [Interval(Real, 0, None, closed="left")],
        "scoring": [str, callable, None],
        "time_limit": [Interval(Real, 0, None, closed="left"), None],
        "precision": [StrOptions(set(PRECISIONS))],
        "n_jobs": [Integral, None],
        "device": [str],
    }


def uses_early_stopping(parameters: MLPParameters) -> bool:
    """As in scikit-learn, L-BFGS ignores `early_stopping`."""
    return bool(parameters.early_stopping) and parameters.solver != "lbfgs"


def build_mlp_architecture(
    estimator: Any, shape: tuple[int, int], labels: LabelEncoding | None, dtype: np.dtype[Any]
) -> Architecture:
    """`shape` is the number of inputs and of outputs."""
    sizes = estimator.hidden_layer_sizes
    sizes = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    if any(size <= 0 for size in sizes):
        raise ValueError(f"hidden_layer_sizes must be > 0, got {sizes}.")
    output = None if labels is None else labels.output_activation
    loss = "cross_entropy" if estimator.loss == "log_loss" else estimator.loss
    return build_architecture(
        [shape[0], *sizes, shape[1]], estimator.activation, output, loss, dtype
    )


def get_loss_divisor(architecture: Architecture) -> int:
    """scikit-learn reports squared error as a mean over the outputs, and other losses as a sum."""
    return architecture.sizes[-1] if architecture.loss.name == "squared_error" else 1


class _SklearnAdam(AdamW):
    def compute_coefficients(
        self, rate: Term, first_step: int, step_count: int
    ) -> tuple[Term, ...]:
        """scikit-learn leaves epsilon out of the bias correction."""
        return (*super().compute_coefficients(rate, first_step, step_count)[:-1], self.epsilon)


def create_optimizer(parameters: MLPParameters) -> Optimizer:
    rate = parameters.learning_rate_init
    if parameters.solver == "sgd":
        return SGD(rate, parameters.momentum, parameters.nesterovs_momentum)
    decay = parameters.weight_decay if parameters.solver == "adamw" else 0.0
    epsilon = max(parameters.epsilon, _MIN_EPSILON)
    return _SklearnAdam(rate, parameters.beta_1, parameters.beta_2, epsilon, decay)


def check_solver_options(parameters: MLPParameters, has_checkpoint: bool) -> None:
    requested = {
        "dropout": parameters.dropout,
        "checkpoint": has_checkpoint,
        "precision": parameters.precision != "full",
    }
    if parameters.solver == "lbfgs" and (option := next(filter(requested.get, requested), None)):
        raise ValueError(f"{option} needs the solver 'adam', 'adamw' or 'sgd'; got 'lbfgs'")


def check_incremental_options(parameters: MLPParameters) -> None:
    if parameters.early_stopping:
        raise ValueError("partial_fit does not support early_stopping=True")
    if getattr(parameters, "class_weight", None) == "balanced":
        raise ValueError(
            "partial_fit needs class_weight as a dictionary; got 'balanced', which would change "
            "with each batch. See sklearn.utils.class_weight.compute_class_weight"
        )
    if parameters.learning_rate not in SKLEARN_SCHEDULES:
        schedule = resolve_schedule(parameters.learning_rate)
        if isinstance(schedule, LinearDecay) and schedule.epochs is None:
            raise ValueError(
                f"partial_fit needs a schedule that knows its length, such as "
                f"{type(schedule).__name__}(epochs=100); got {parameters.learning_rate!r}"
            )


def has_stochastic_solver(parameters: MLPParameters) -> bool:
    if parameters.solver == "lbfgs":
        raise AttributeError(
            "partial_fit is only available for stochastic optimizers. lbfgs is not stochastic."
        )
    return True
