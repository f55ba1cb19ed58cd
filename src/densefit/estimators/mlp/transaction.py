"""A context in which an error leaves an estimator as it was."""

import os
from types import TracebackType
from typing import Self

from densefit.estimators.mlp.state import MLPState
from densefit.training.state import Savepoint

FITTED_ATTRIBUTES = ("_state", "n_features_in_", "feature_names_in_")
# By process and estimator: a forked child does not inherit its parent's other threads.
_open_transactions: dict[tuple[int, int], FitTransaction] = {}


class FitTransaction:
    """Once `is_training` is set, KeyboardInterrupt keeps the trained state.

    `state` is the one that the call continues, if any. The trainer rolls back a divergence itself,
    so its parameters need a copy only `with_parameters`: where a user's code can raise later.
    """

    def __init__(self, estimator: object, state: MLPState | None, with_parameters: bool) -> None:
        self._attributes, self._key = vars(estimator), (os.getpid(), id(estimator))
        self._state, self._with_parameters, self.is_training = state, with_parameters, False

    def __enter__(self) -> Self:
        # Rolling back a second call would also undo part of the first.
        if _open_transactions.setdefault(self._key, self) is not self:
            raise RuntimeError("this estimator is already being trained; wait for it, or cancel it")
        try:
            self._earlier_attributes = self._attributes.copy()
            if self._state is not None:
                self._earlier_fields = vars(self._state).copy()
                self._savepoint = Savepoint(self._state.train, self._with_parameters)
        except BaseException:
            del _open_transactions[self._key]
            raise
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        try:
            if error_type is not None and (
                issubclass(error_type, Exception) or not self.is_training
            ):
                self._roll_back()
        finally:
            _open_transactions.pop(self._key)

    def _roll_back(self) -> None:
        for name in FITTED_ATTRIBUTES:
            self._attributes.pop(name, None)
            if name in self._earlier_attributes:
                self._attributes[name] = self._earlier_attributes[name]
        if self._state is not None:
            vars(self._state).update(self._earlier_fields)
            self._savepoint.roll_back()
