"""A `Network` as nested lists, in the layout of Michael Nielsen's network2.py where it fits."""

import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from densefit.arrays import Array
from densefit.checks import check_choice
from densefit.data.arrays import as_floats
from densefit.files import PathLike
from densefit.network import Network
from densefit.nn.architecture import Architecture, build_architecture
from densefit.serialization.container import wrap_load_errors
from densefit.serialization.functions import FunctionRecord, FunctionResolver

_COSTS = {"CrossEntropyCost": "cross_entropy", "QuadraticCost": "squared_error"}


# An unknown key is rejected because it may change the meaning, as "activation" would.
class _Document(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    sizes: list[int]
    weights: list[list[list[float]]]  # a layer's are (fan_out, fan_in)
    biases: list[list[list[float] | float]]  # a layer's are a column, or a flat list
    cost: str | None = None  # only if every layer is sigmoid, as network2.py assumes
    activations: list[str] | None = None
    loss: str | None = None
    loss_parameter: float | None = None


def encode_json(network: Network) -> bytes:
    architecture, parameters = network.model.architecture, network.model.copy_parameters()
    _reject_custom_functions(architecture)
    architecture.check_parameters("the weights", parameters)
    loss = architecture.loss
    document = _Document(
        network.sizes,
        [parameters[name].T.tolist() for name in architecture.weight_names],
        [parameters[name][:, None].tolist() for name in architecture.bias_names],
    )
    names = [activation.name for activation in architecture.activations]
    costs = {name: cost for cost, name in _COSTS.items()}
    if set(names) == {"sigmoid"} and loss.name in costs:
        document.cost = costs[loss.name]
    else:
        document.activations, document.loss = names, loss.name
        document.loss_parameter = loss.parameter
    return msgspec.json.encode(document) + b"\n"


def _reject_custom_functions(architecture: Architecture) -> None:
    custom = [f"activation {own.name!r}" for own in architecture.activations if own.is_custom]
    if architecture.loss.is_custom:
        custom.append(f"loss {architecture.loss.name!r}")
    if custom:
        raise ValueError(
            f"JSON can name only built-in functions; got the custom {custom[0]}. "
            "Export to .onnx or .h instead"
        )


def load_json(path: PathLike) -> Network:
    """Read a `Network` from JSON that `export_model` or Nielsen's network2.py wrote.

    It is float32 if that holds every number exactly, and otherwise float64.

    Args:
        path: The JSON file.

    Raises:
        ModelFileError: The file does not describe a network.
    """
    data = Path(path).read_bytes()
    with wrap_load_errors(path):
        try:
            document = msgspec.convert(json.loads(data), _Document, strict=False)
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"it is not JSON ({error})") from None
        return _build_network(document)


def _build_network(document: _Document) -> Network:
    sizes, (activations, loss_name) = document.sizes, _get_function_names(document)
    loss = FunctionResolver().resolve_loss(FunctionRecord(loss_name, document.loss_parameter))
    hidden, output = activations[:-1], activations[-1] if activations else None
    shapes = build_architecture(sizes, hidden, output, loss, np.float64).dense_shapes
    # The lists are checked first, so that a small file cannot ask for a large network.
    weights = _read_arrays("weights", document.weights, [[shape[::-1]] for shape in shapes])
    biases = _read_arrays("biases", document.biases, [[(size, 1), (size,)] for size in sizes[1:]])
    with np.errstate(over="ignore"):
        is_float32 = all((array.astype(np.float32) == array).all() for array in weights + biases)
    network = Network(sizes, hidden, output, loss, dtype=np.float32 if is_float32 else np.float64)
    network.weights = [matrix.T for matrix in weights]
    network.biases = [column.reshape(-1) for column in biases]
    return network


def _get_function_names(document: _Document) -> tuple[list[str], str]:
    layer_count = len(document.sizes) - 1
    match document.cost, document.activations, document.loss:
        case str(cost), None, None:
            return ["sigmoid"] * layer_count, _COSTS[check_choice("cost", cost, _COSTS)]
        case None, list(activations), str(loss):
            if len(activations) != layer_count:
                raise ValueError(
                    f"activations must have an entry for each of the {layer_count} layers after "
                    "the "
                    f"inputs; got {len(activations)}"
                )
            return activations, loss
    raise ValueError(
        'it must have either "cost" (for sigmoid layers), or both "activations" and "loss"'
    )


def _read_arrays(key: str, layers: list[Any], shapes: list[list[tuple[int, ...]]]) -> list[Array]:
    if len(layers) != len(shapes):
        raise ValueError(f"{key} must have {len(shapes)} layers, to suit sizes; got {len(layers)}")
    arrays = []
    for layer, (lists, allowed) in enumerate(zip(layers, shapes, strict=True)):
        name = f"{key}[{layer}]"
        arrays.append(as_floats(name, lists, np.dtype(np.float64)))
        if arrays[-1].shape not in allowed:
            raise ValueError(
                f"{name} must have shape {allowed[0]}, a row for each unit; got {arrays[-1].shape}"
            )
    return arrays
