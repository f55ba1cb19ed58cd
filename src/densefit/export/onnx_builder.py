"""`OnnxBuilder`: the operators and constants of an ONNX graph."""

from collections.abc import Callable, Iterable
from functools import partial
from hashlib import sha256
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from densefit.ops import graph
from densefit.ops.formula import PrimitiveTable

_MAX_CONSTANT_BYTES = 2_000_000_000  # a protobuf message is limited to 2 GiB
_OP_TYPES = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "absolute": "Abs",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "sin": "Sin",
    "cos": "Cos",
}


class OnnxBuilder:
    """Collects operators and constants. Methods take and return tensor names."""

    def __init__(self, reserved_names: Iterable[str] = ()) -> None:
        self.operators: list[onnx.NodeProto] = []
        self.constants: dict[bytes, onnx.TensorProto] = {}
        reserved = self.reserved_names = set(reserved_names)
        self._unused_names = (name for index in count() if (name := f"t{index}") not in reserved)
        self._constant_bytes = 0

    def add_operator(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or next(self._unused_names)
        self.operators.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def add_constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """Add an initializer, or reuse an equal one."""
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype)
        self._constant_bytes += array.nbytes
        if self._constant_bytes > _MAX_CONSTANT_BYTES:
            raise ValueError(
                f"the model exceeds the ONNX file size limit of {_MAX_CONSTANT_BYTES:,} bytes"
            )
        tensor = numpy_helper.from_array(array)
        key = sha256(tensor.SerializeToString()).digest()
        if key not in self.constants:
            tensor.name, self.constants[key] = next(self._unused_names), tensor
        return str(self.constants[key].name)

    def add_integers(self, *values: int) -> str:
        return self.add_constant(values, np.int64)

    def add_cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self.add_operator("Cast", tensor, to=get_element_type(dtype))

    def add_label_encoder(self, tensor: str, values: dict[Any, int], default: int) -> str:
        """Map strings or integers to integers."""
        key_type = "strings" if isinstance(next(iter(values)), str) else "int64s"
        attributes: dict[str, Any] = {
            f"keys_{key_type}": [*values],
            "values_int64s": [*values.values()],
        }
        return self.add_operator(
            "LabelEncoder", tensor, domain="ai.onnx.ml", default_int64=default, **attributes
        )

    def build_primitive_table(self, dtype: graph.FloatType) -> PrimitiveTable:
        emit = self.add_operator
        add_scalar: Callable[[float], str] = partial(self.add_constant, dtype=dtype)

        def emit_expm1(x: str) -> str:
            """Compute tanh(x/2)·(eˣ + 1), which has no cancellation near zero."""
            tanh_half_x = emit("Tanh", emit("Mul", x, add_scalar(0.5)))
            return emit("Mul", tanh_half_x, emit("Add", emit("Exp", x), add_scalar(1)))

        def emit_log1p(x: str) -> str:
            """Compute log(1 + x), with a first-order correction for the sum's rounding error."""
            total = emit("Add", x, add_scalar(1))
            correction = emit("Div", emit("Sub", x, emit("Sub", total, add_scalar(1))), total)
            is_small = emit("Less", emit("Abs", x), add_scalar(0.5))
            logarithm = emit("Log", total)
            return emit("Add", logarithm, emit("Where", is_small, correction, add_scalar(0)))

        return {
            **{name: partial(emit, op_type) for name, op_type in _OP_TYPES.items()},
            "constant": add_scalar,
            "expm1": emit_expm1,
            "log1p": emit_log1p,
            "erfc": lambda x: emit("Sub", add_scalar(1), emit("Erf", x)),
            "if_less": lambda a, b, x, y: emit("Where", emit("Less", a, b), x, y),
            "row_max": partial(emit, "ReduceMax", axes=[1]),
            "row_sum": lambda x: emit("ReduceSum", x, self.add_integers(1)),
        }


def get_element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
