"""A scikit-learn `Pipeline` or `TransformedTargetRegressor` around an estimator, as a graph.

The scalers compute in float64, so the inputs and the predictions may be in any units.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)
from sklearn.utils.validation import check_is_fitted

from densefit.arrays import Array
from densefit.export.model_graph import InputColumn, ModelGraph
from densefit.export.pipelines import build_model_graph
from densefit.ops.formula import Term
from densefit.ops.graph import FloatType, Input, Node, build_elementwise, sort_topologically
from densefit.preprocessing.formulas import apply_affine, clip
from densefit.tabular.adapters import get_pipeline

_SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler, FunctionTransformer)


def build_sklearn_graph(model: Any, input_dtype: FloatType) -> ModelGraph:
    """`model` is any nesting of the two wrappers, with a densefit estimator innermost."""
    estimator, input_scalers, target_scalers = _unwrap_estimator(model)
    pipeline = get_pipeline(estimator)
    if pipeline.encoder.is_robust and (scalers := input_scalers + target_scalers):
        raise ValueError(
            f"{type(estimator).__name__} scales its own columns and targets, and is exported "
            f"without other steps; got {type(scalers[0]).__name__}"
        )
    graph = build_model_graph(pipeline, input_dtype)
    if input_scalers:
        graph = _prepend_scalers(graph, input_scalers)
    return replace(graph, output=reduce(_invert_scaler, reversed(target_scalers), graph.output))


def _prepend_scalers(graph: ModelGraph, scalers: list[Any]) -> ModelGraph:
    row = Input(graph.input.width, np.float64)
    scaled = reduce(_apply_scaler, scalers[1:], _apply_scaler(row, scalers[0]))
    for node in sort_topologically(graph.output):
        node.operands = tuple(scaled if own is graph.input else own for own in node.operands)
    names = getattr(scalers[0], "feature_names_in_", ())
    return replace(graph, input=row, columns=list(map(InputColumn, names)))


def _unwrap_estimator(model: Any) -> tuple[Any, list[Any], list[Any]]:
    """Also return the scalers of X and those of y, each in the order that `fit` applied them."""
    input_scalers: list[Any] = []
    target_scalers: list[Any] = []
    while isinstance(model, Pipeline | TransformedTargetRegressor):
        check_is_fitted(model)
        if isinstance(model, Pipeline):
            input_scalers += [own for _, step in model.steps[:-1] for own in _list_scalers(step)]
            model = model.steps[-1][1]
        else:
            target_scalers += _list_scalers(model.transformer_)
            model = model.regressor_
    return model, input_scalers, target_scalers


def _list_scalers(step: Any) -> Iterator[Any]:
    if isinstance(step, Pipeline):
        for _, inner_step in step.steps:
            yield from _list_scalers(inner_step)
    elif type(step) in _SCALERS:  # a subclass may compute something else
        yield step
    elif step not in (None, "passthrough"):
        supported = ", ".join(scaler.__name__ for scaler in _SCALERS)
        raise ValueError(f"an exported step must be one of {supported}; got {type(step).__name__}")


def _apply_scaler(x: Node, scaler: Any) -> Node:
    if isinstance(scaler, FunctionTransformer):
        return _apply_function(x, scaler.func, scaler.kw_args)
    x = build_elementwise(_standardize, x, *_get_scale_and_offset(scaler), dtype=np.float64)
    if getattr(scaler, "clip", False):
        limits = np.array(getattr(scaler, "feature_range", (-1, 1)))
        x = build_elementwise(clip, x, *limits[:, None], dtype=np.float64)
    return x


def _invert_scaler(x: Node, scaler: Any) -> Node:
    if isinstance(scaler, FunctionTransformer):
        return _apply_function(x, scaler.inverse_func, scaler.inv_kw_args)
    return build_elementwise(apply_affine, x, *_get_scale_and_offset(scaler), dtype=np.float64)


def _standardize(x: Term, scale: Term, offset: Term) -> Term:
    return (x - offset) / scale


def _get_scale_and_offset(scaler: Any) -> tuple[Array, Array]:
    """Return the vectors for which the scaler computes (x − offset) / scale."""
    ones, zeros = np.ones(scaler.n_features_in_), np.zeros(scaler.n_features_in_)
    if isinstance(scaler, MinMaxScaler):
        return 1 / scaler.scale_, -scaler.min_ / scaler.scale_
    scale = ones if scaler.scale_ is None else scaler.scale_
    if isinstance(scaler, StandardScaler) and scaler.with_mean:
        return scale, scaler.mean_
    if isinstance(scaler, RobustScaler) and scaler.with_centering:
        return scale, scaler.center_
    return scale, zeros


def _apply_function(
    x: Node, function: Callable[..., Term] | None, keywords: dict[str, Any] | None
) -> Node:
    if function is None:
        return x
    try:
        return build_elementwise(lambda own: function(own, **keywords or {}), x, dtype=np.float64)
    except (TypeError, AttributeError) as error:
        raise ValueError(
            "an exported FunctionTransformer must apply NumPy functions to each number alone, as "
            f"np.log does; got {getattr(function, '__name__', function)}"
        ) from error
