"""Monotonic constraints on a table's columns, as constraints on the members of its ensemble.

Every later step is non-decreasing: clipping, the mean, the blend and the targets' scaling.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import ColumnData
from densefit.formatting import format_list
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.nn.monotonicity import Monotonicity, project
from densefit.ops.activations import resolve_activation
from densefit.preprocessing.encoder import FeatureEncoder
from densefit.preprocessing.feature import ElementwiseFeature, Feature
from densefit.tabular.linear import LinearFit

type Directions = Mapping[int, int]  # 1 or −1, by the index of each constrained column

MONOTONIC_ACTIVATION = "elu"  # SiLU is not monotonic


def resolve_directions(
    constraints: Any, columns: Sequence[ColumnData], classes: Array | None
) -> Directions:
    """Check an estimator's `monotonic_cst`: a mapping, or an entry for each column."""
    if constraints is None:
        return {}
    names, directions = [column.name for column in columns], {}
    if not isinstance(constraints, Mapping):
        if len(constraints) != len(names):
            raise ValueError(
                f"`monotonic_cst` must be a dict, or have an entry for each of the {len(names)} "
                f"columns; got {len(constraints)} entries"
            )
        constraints = dict(zip(names, constraints, strict=True))
    for key, direction in constraints.items():
        index = _find_column(key, names)
        if not isinstance(direction, Real) or direction not in (-1, 0, 1):
            raise ValueError(
                f"`monotonic_cst` must be -1, 0 or 1 for each column; got {direction!r} "
                f"for {names[index]!r}"
            )
        if direction and columns[index].kind == "category":
            raise ValueError(
                f"`monotonic_cst` needs columns whose values have an order; got {names[index]!r}, "
                "which is a category"
            )
        if index in directions:
            raise ValueError(
                f"`monotonic_cst` must give each column once; got {names[index]!r} twice"
            )
        directions[index] = int(float(direction))
    directions = {index: own for index, own in sorted(directions.items()) if own}
    if directions and classes is not None and len(classes) != 2:
        raise ValueError(
            f"`monotonic_cst` needs regression or two classes; got {len(classes)} classes"
        )
    return directions


def _find_column(key: object, names: list[str]) -> int:
    if isinstance(key, str) and key in names:
        return names.index(key)
    if isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < len(names):
        if str(key) in names and names.index(str(key)) != key:
            raise ValueError(
                f"`monotonic_cst` must be unambiguous; got {key}, which is one column's name and "
                f"another's position. Write {str(key)!r} or {names[int(key)]!r}"
            )
        return int(key)
    raise ValueError(
        f"`monotonic_cst` must name input columns, or give their positions; got {key!r}. "
        f"The inputs are {format_list(names)}"
    )


def constrain_architecture(
    architecture: Architecture, encoder: FeatureEncoder, directions: Directions
) -> Architecture:
    """An input that reads a constrained column, and may not be monotonic in it, is excluded."""
    if not directions:
        return architecture
    inputs = _compute_input_directions(encoder, directions)
    *hidden, output = architecture.dense_layers
    monotonicity = Monotonicity(
        tuple(np.nan_to_num(inputs).astype(int).tolist()),
        (-1, 1) if output.activation.name == "softmax" else (1,) * output.output_width,
        tuple(np.flatnonzero(np.isnan(inputs)).tolist()),
    )
    hidden = [
        replace(layer, activation=resolve_activation(MONOTONIC_ACTIVATION)) for layer in hidden
    ]
    return replace(architecture, dense_layers=(*hidden, output), monotonicity=monotonicity)


def _compute_input_directions(encoder: FeatureEncoder, directions: Directions) -> Array:
    """An input has 0 if it reads no constrained column, and NaN if it may not be monotonic."""
    column_count = max([*encoder.used_column_indices, *directions]) + 1
    columns = np.array([directions.get(index, 0) for index in range(column_count)], float)
    outputs: dict[type[Feature] | None, Array] = {None: columns}
    for feature in reversed(encoder.features):
        sources = outputs[feature.source_type]
        if isinstance(feature, ElementwiseFeature):
            own = sources[feature.source_indices]
            outputs[type(feature)] = np.where(own == 0, 0, own * feature.direction)
        else:
            read = np.r_[sources[feature.column_indices], columns[feature.table_column_indices]]
            outputs[type(feature)] = np.full(
                len(feature.source_indices), np.nan if read.any() else 0
            )
    return np.concatenate([outputs[type(feature)] for feature in encoder.input_features])


def constrain_initial_parameters(architecture: Architecture, parameters: Parameters) -> Parameters:
    signs = architecture.parameter_signs
    return parameters | {name: project(parameters[name], signs[name]) for name in signs}


def fit_constrained_linear_model(
    fit_model: Callable[[Array], LinearFit], inputs: Array, monotonicity: Monotonicity | None
) -> LinearFit:
    """Drop the inputs whose coefficients have the wrong sign and fit again, until none has."""
    if monotonicity is None:
        return fit_model(inputs)
    width = inputs.shape[1]
    signs = np.outer(monotonicity.input_directions[:width], monotonicity.output_directions)
    is_used = ~np.isin(np.arange(width), monotonicity.excluded_inputs)
    while True:
        fit = fit_model(inputs * is_used)
        weights = fit.weights * is_used[:, None]
        if not (is_violated := (weights * signs < 0).any(axis=1)).any():
            return fit._replace(weights=weights)
        is_used &= ~is_violated
