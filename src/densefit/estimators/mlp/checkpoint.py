"""The checkpoint file of an MLP estimator's `fit`."""

from dataclasses import is_dataclass
from numbers import Integral
from typing import Any

import numpy as np

from densefit.estimators.mlp.data import FitData
from densefit.estimators.mlp.state import MLPRecord, MLPState
from densefit.files import PathLike
from densefit.serialization.checkpoint_file import (
    CheckpointFile,
    compute_fingerprint,
    describe_schedule,
)
from densefit.serialization.container import wrap_load_errors
from densefit.serialization.functions import FunctionResolver
from densefit.serialization.savable import get_kind

_MUTABLE_PARAMETERS = ("n_jobs", "time_limit", "verbose", "warm_start")


def open_checkpoint(
    path: PathLike, estimator: Any, state: MLPState, data: FitData, validation: FitData | None
) -> tuple[CheckpointFile, MLPState | None]:
    """Return the file, and the state that an interrupted `fit` left in it, if any."""

    def fingerprint_data(own: FitData) -> str:
        return compute_fingerprint(own.to_dataset(estimator, state), np.array([own.weight_unit]))

    parameters = estimator.get_params(deep=False)
    if callable(estimator.learning_rate):
        parameters["learning_rate"] = describe_schedule(estimator.learning_rate, estimator.max_iter)
    settings = {
        **{n: _describe_value(v) for n, v in parameters.items() if n not in _MUTABLE_PARAMETERS},
        "classes": state.labels and compute_fingerprint(state.labels.classes),
        "data fingerprint": fingerprint_data(data),
        "validation fingerprint": validation and fingerprint_data(validation),
    }
    file = CheckpointFile(path, get_kind(estimator), settings)
    saved = file.read(MLPRecord)
    is_seeded = isinstance(estimator.random_state, Integral) or state.train.counters.step_count > 0
    file.bind_model(state.train, saved.state.counters if saved else None, is_seeded)
    if saved is None:
        return file, None
    functions = filter(callable, [*np.array(estimator.activation, object).flat, estimator.loss])
    with wrap_load_errors(file.path):
        resumed = MLPState.from_record(saved, FunctionResolver(functions))
        if resumed.train.model.architecture.sizes != state.train.model.architecture.sizes:
            raise ValueError("its layer sizes disagree with its settings")
        resumed.train.model.check_finite()
    resumed.train.model.set_device(estimator.device, estimator.n_jobs)
    return file, resumed


def _describe_value(value: object) -> object:
    """Return an object whose text is the same in every process."""
    if isinstance(value, list | tuple):
        return list(map(_describe_value, value))
    if isinstance(value, np.random.RandomState):
        return "a RandomState"
    if not callable(value) or is_dataclass(value):
        return value
    return f"the function {getattr(value, '__name__', type(value).__name__)}"
