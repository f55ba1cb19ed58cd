"""Evaluate formulas on NumPy, or on any module with NumPy's interface."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from densefit.ops.formula import ARITHMETIC, TRANSCENDENTAL, Formula, PrimitiveTable, Term

_NUMPY_ERFC = np.vectorize(math.erfc, otypes=[float])


class ArrayMath:
    """An array module `xp`, and the primitives of a formula in it."""

    def __init__(
        self, dtype: np.dtype[Any], xp: ModuleType = np, erfc: Callable[[Term], Term] = _NUMPY_ERFC
    ) -> None:
        self.xp = xp
        names = (name for name in (*ARITHMETIC, *TRANSCENDENTAL) if name != "erfc")
        self._primitives: PrimitiveTable = {
            **{name: getattr(xp, name) for name in names},
            "constant": dtype.type,
            "erfc": lambda x: erfc(x).astype(dtype),
            "if_less": lambda a, b, chosen, otherwise: xp.where(a < b, chosen, otherwise),
            "row_max": lambda x: x.max(axis=-1, keepdims=True),
            "row_sum": lambda x: x.sum(axis=-1, keepdims=True),
        }

    def evaluate(self, formula: Formula, *inputs: Term) -> list[Term]:
        """Return the formula's outputs, each broadcast to the shape of the inputs."""
        shape = np.broadcast_shapes(*map(np.shape, inputs))
        with np.errstate(all="ignore"):  # both branches of a condition are computed
            results = formula.evaluate(self._primitives, *inputs)
        return [self.xp.broadcast_to(result, shape) for result in results]
