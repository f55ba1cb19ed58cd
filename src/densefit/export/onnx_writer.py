"""Writing a model as ONNX: the inputs and outputs around `onnx_operators`' graph."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import ValueInfoProto, helper

from densefit.arrays import Array
from densefit.export.model_graph import InputColumn, ModelGraph, format_labels
from densefit.export.onnx_builder import OnnxBuilder, get_element_type
from densefit.export.onnx_operators import OnnxTranslator

# Supported by runtimes since 2022.
_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 3, "com.microsoft": 1}, 8
# ONNX strings have no null. ONNX Runtime converts NaN, None and pandas.NA to the middle three.
_MISSING_MARKERS = ("", "nan", "None", "<NA>", "<missing>")


def build_onnx_model(model: ModelGraph) -> onnx.ModelProto:
    if model.by_name:
        builder = OnnxTranslator(reserved_names=[column.name for column in model.columns])
        column_inputs = (_add_column_input(builder, *pair) for pair in enumerate(model.columns))
        inputs, column_tensors = zip(*column_inputs, strict=True)
        input_tensor = builder.add_operator("Concat", *column_tensors, axis=1)
    else:
        builder, input_tensor = OnnxTranslator(), "X"
        inputs = (_declare_tensor(input_tensor, model.input.dtype, model.input.width),)
    outputs = _add_outputs(builder, model, builder.translate_graph(model, input_tensor))
    constants = list(builder.constants.values())
    onnx_graph = helper.make_graph(builder.operators, "densefit", inputs, outputs, constants)
    domains = {operator.domain for operator in builder.operators}
    return helper.make_model(
        onnx_graph,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(domains)],
        producer_name="densefit",
        producer_version=version("densefit"),
    )


def _add_column_input(
    builder: OnnxTranslator, index: int, column: InputColumn
) -> tuple[ValueInfoProto, str]:
    """Return the column's input declaration, and its float64 tensor of shape (rows, 1)."""
    if not column.name:
        raise ValueError("an ONNX input needs a name; got a column named ''. Rename or drop it")
    if column.levels is None:
        values, declaration = column.name, _declare_tensor(column.name, np.float64)
        declaration.doc_string = f"{column.meaning}; NaN where missing"
    else:
        markers = _select_missing_markers(column.levels)
        missing_code = len(column.levels)
        known = column.list_codes() | dict.fromkeys(markers, missing_code)
        codes = builder.add_label_encoder(column.name, known, missing_code + 1)
        if column.is_free_text:
            is_missing = builder.add_operator("Equal", codes, builder.add_integers(missing_code))
            builder.text_tensors[index] = column.name, is_missing
        values = builder.add_cast(codes, np.float64)
        declaration = _declare_tensor(column.name, object)
        declaration.doc_string = f"text; {markers[0]!r} where missing"
    return declaration, builder.add_operator("Unsqueeze", values, builder.add_integers(1))


def _select_missing_markers(levels: Sequence[str]) -> list[str]:
    """Return at least one missing-value marker, excluding any that is one of `levels`."""
    level_set = set(levels)
    markers = [marker for marker in _MISSING_MARKERS if marker not in level_set]
    return markers or [_make_unique(_MISSING_MARKERS[-1], level_set)]


def _add_outputs(builder: OnnxBuilder, model: ModelGraph, result: str) -> list[ValueInfoProto]:
    """Derive the `predict` output, and a classifier's `predict_proba`, from the `result` tensor."""

    def add_output(name: str, tensor: str, dtype: DTypeLike, *row_shape: int) -> ValueInfoProto:
        name = _make_unique(name, builder.reserved_names)
        output = builder.add_operator("Identity", tensor, output=name)
        return _declare_tensor(output, dtype, *row_shape)

    dtype, width = model.output.dtype, model.output.width
    if model.quantile_count:
        target_count = width // (1 + model.quantile_count)
        shape, outputs, start = () if model.flat else (target_count,), [], 0
        for name, row_shape, end in (
            ("predict", shape, target_count),
            ("predict_quantiles", (*shape, model.quantile_count), width),
        ):
            part = builder.add_operator(
                "Slice", result, *map(builder.add_integers, (start, end, 1))
            )
            part = builder.add_operator("Reshape", part, builder.add_integers(-1, *row_shape))
            outputs.append(add_output(name, part, dtype, *row_shape))
            start = end
        return outputs
    if model.flat:
        squeezed = builder.add_operator("Squeeze", result, builder.add_integers(1))
        return [add_output("predict", squeezed, dtype)]
    if model.classes is None:
        return [add_output("predict", result, dtype, width)]
    if model.multilabel:
        is_predicted = builder.add_operator("Greater", result, builder.add_constant(0.5, dtype))
        predict = add_output("predict", builder.add_cast(is_predicted, np.int64), np.int64, width)
    else:
        labels = _convert_labels(model.classes)
        class_indices = builder.add_operator("ArgMax", result, axis=1, keepdims=0)
        predictions = builder.add_operator("Gather", builder.add_constant(labels), class_indices)
        predict = add_output("predict", predictions, labels.dtype)
    return [predict, add_output("predict_proba", result, dtype, width)]


def _convert_labels(classes: Array) -> Array:
    """Keep the dtype of numeric and boolean labels, and convert all others to strings."""
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    return labels if labels.dtype.kind in "biuf" else np.array(format_labels(classes), object)


def _make_unique(name: str, used_names: set[str]) -> str:
    while name in used_names:
        name += "_"
    return name


def _declare_tensor(name: str, dtype: DTypeLike, *row_shape: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, get_element_type(dtype), ["rows", *row_shape])
