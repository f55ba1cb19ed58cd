"""Dense layers to and from a PyTorch `nn.Sequential`. No other module imports PyTorch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from densefit.arrays import Array, unwrap_tensor
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.ops.activations import LEAKY_RELU_SLOPE

# Each activation's module, and the arguments with which it computes the same.
_MODULES: dict[str, tuple[Any, dict[str, object]]] = {
    "sigmoid": (nn.Sigmoid, {}),
    "tanh": (nn.Tanh, {}),
    "relu": (nn.ReLU, {}),
    "leaky_relu": (nn.LeakyReLU, {"negative_slope": LEAKY_RELU_SLOPE}),
    "elu": (nn.ELU, {"alpha": 1.0}),
    "selu": (nn.SELU, {}),
    "gelu": (nn.GELU, {"approximate": "none"}),
    "silu": (nn.SiLU, {}),
    "softplus": (nn.Softplus, {"beta": 1.0, "threshold": 20.0}),
    "softmax": (nn.Softmax, {"dim": -1}),
}
_IDENTITIES_IN_PREDICTION = (nn.Identity, nn.Dropout)


@dataclass
class DenseLayer:
    weights: Array  # (fan_in, fan_out)
    biases: Array
    activation: str = "identity"


def read_sequential(sequential: object) -> list[DenseLayer]:
    if type(sequential) is not nn.Sequential:
        raise TypeError(f"sequential must be an nn.Sequential; got {type(sequential).__name__}")
    layers: list[DenseLayer] = []
    for path, module in _iterate_modules(sequential, "sequential"):
        if type(module) is nn.Linear:  # a subclass may compute something else
            layers.append(_read_linear(path, module, layers[-1] if layers else None))
        elif type(module) not in _IDENTITIES_IN_PREDICTION:
            activation = _find_activation(path, module)
            if not layers or layers[-1].activation != "identity":
                raise ValueError(f"each activation must follow a Linear; got {module} at {path}")
            layers[-1].activation = activation
    if not layers:
        raise ValueError("sequential must have a Linear; got none")
    return layers


def build_sequential(architecture: Architecture, parameters: Parameters) -> Any:
    modules = []
    for layer in architecture.dense_layers:
        weights, biases = map(torch.from_numpy, layer.select_parameters(parameters))
        # Initializing it would advance PyTorch's global random state.
        linear = nn.Linear(*weights.shape, device="meta")
        linear.weight, linear.bias = nn.Parameter(weights.T.contiguous()), nn.Parameter(biases)
        modules.append(linear)
        name = layer.activation.name
        if layer.activation.is_custom or name not in (*_MODULES, "identity"):
            raise ValueError(f"PyTorch has no module for the activation {name!r}")
        if name != "identity":
            module_type, arguments = _MODULES[name]
            modules.append(module_type(**arguments))
    return nn.Sequential(*modules)


def _iterate_modules(sequential: Any, path: str) -> Iterator[tuple[str, Any]]:
    for index, module in enumerate(sequential):
        if type(module) is nn.Sequential:
            yield from _iterate_modules(module, f"{path}[{index}]")
        else:
            yield f"{path}[{index}]", module


def _read_linear(path: str, module: Any, previous: DenseLayer | None) -> DenseLayer:
    weights = unwrap_tensor(module.weight).T
    if previous is not None and len(weights) != len(previous.biases):
        raise ValueError(f"{path} must have in_features={len(previous.biases)}; got {module}")
    has_bias = module.bias is not None
    return DenseLayer(
        weights, unwrap_tensor(module.bias) if has_bias else np.zeros_like(weights[0])
    )


def _find_activation(path: str, module: Any) -> str:
    for name, (module_type, arguments) in _MODULES.items():
        if type(module) is module_type:
            actual = {key: getattr(module, key) for key in arguments}
            if actual not in (arguments, {"dim": 1}):  # a matrix's last dimension
                raise ValueError(f"{path} must be {module_type(**arguments)}; got {module}")
            return name
    types = (nn.Linear, *_IDENTITIES_IN_PREDICTION, *(own for own, _ in _MODULES.values()))
    raise ValueError(
        f"each layer must be one of {', '.join(own.__name__ for own in types)}; "
        f"got {type(module).__name__} at {path}"
    )
