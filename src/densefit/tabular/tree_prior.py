"""Initial parameters from a few shallow trees: where thresholds lie, and which columns matter.

Gradient descent finds a sharp threshold slowly, because its gradient comes only from nearby rows.
"""

from typing import NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.interface import Dataset
from densefit.nn.layers import Parameters
from densefit.preprocessing.encoder import FeatureEncoder

_TREE_COUNT, _LEAF_COUNT = 3, 48
MAX_ROW_COUNT, _MAX_INPUT_COUNT, _MAX_CLASS_COUNT = 3000, 150, 8
_MAX_THRESHOLD_COUNT, _MIN_GAIN, _MIN_DISTANCE = 6, 0.003, 0.01  # for each ranked column
_SHARPNESS, _GAIN_FACTOR = 400.0, 2.0
_FEW_LEAF_COUNT, _MAX_SHARP_IMPURITY = 8, 0.33  # as a fraction of the root's
_UNIFORM_IMPORTANCE = 0.1  # spread over all columns, so that none starts at zero


class _Splits(NamedTuple):
    input_indices: Array
    thresholds: Array
    gains: Array  # descending fractions of the total fall in impurity


def apply_tree_prior(parameters: Parameters, rows: Dataset, input_groups: Array, seed: int) -> None:
    """Edit `parameters`. `rows` are at most `MAX_ROW_COUNT` of the member's training rows."""
    splits = _grow_trees(np.asarray(rows.inputs), rows.targets, np.random.default_rng(seed))
    if not len(splits.gains):
        return
    importances = np.bincount(input_groups[splits.input_indices], splits.gains, len(input_groups))
    factors = (importances + _UNIFORM_IMPORTANCE / (input_groups.max() + 1))[input_groups]
    factors = np.sqrt(factors / factors.mean())
    scaled_width = len(parameters.get("scale.factors", ()))
    if scaled_width:
        parameters["scale.factors"] *= factors[:scaled_width]
    for index, factor in enumerate(factors[scaled_width:]):
        is_own = (splits.input_indices == scaled_width + index) & (splits.gains >= _MIN_GAIN)
        parameters["embedding.gains"][index] *= factor
        _move_steps(parameters, index, splits.thresholds[is_own])


def has_sharp_thresholds(dataset: Dataset, encoder: FeatureEncoder) -> bool:
    """Whether a few thresholds on numbers nearly determine the classes."""
    from sklearn.tree import DecisionTreeClassifier

    if dataset.targets.ndim > 1 or not 0 < encoder.embedded_width <= _MAX_INPUT_COUNT:
        return False
    rows = slice(None, None, len(dataset) // MAX_ROW_COUNT + 1)
    ranks = np.asarray(dataset.inputs)[rows, -encoder.embedded_width :]
    tree = DecisionTreeClassifier(
        max_leaf_nodes=_FEW_LEAF_COUNT, min_samples_leaf=3, random_state=0
    )
    nodes = tree.fit(ranks, dataset.targets[rows]).tree_
    totals = nodes.impurity * nodes.n_node_samples
    return bool(totals[nodes.children_left < 0].sum() < _MAX_SHARP_IMPURITY * totals[0])


def group_inputs(encoder: FeatureEncoder) -> Array | None:
    """Return an index for each input, which those of one column share. None for a wide table."""
    if encoder.width > _MAX_INPUT_COUNT:
        return None
    keys = [columns for _, columns in encoder.list_input_sources()]
    groups = {key: group for group, key in enumerate(dict.fromkeys(keys))}
    return np.array([groups[key] for key in keys])


def _grow_trees(inputs: Array, targets: Array, random: np.random.Generator) -> _Splits:
    from sklearn.tree import DecisionTreeRegressor

    if targets.ndim == 1:
        classes = np.argsort(-np.bincount(targets), kind="stable")
        targets = targets[:, None] == classes[1:]
    targets = targets[:, :_MAX_CLASS_COUNT]
    parts = []
    for _ in range(_TREE_COUNT if targets.size else 0):
        rows = random.integers(len(inputs), size=len(inputs))
        tree = DecisionTreeRegressor(
            max_leaf_nodes=_LEAF_COUNT,
            min_samples_leaf=3,
            max_features=0.5,
            random_state=int(random.integers(2**31)),
        )
        nodes = tree.fit(inputs[rows], targets[rows]).tree_
        totals, inner = nodes.impurity * nodes.n_node_samples, nodes.children_left > 0
        gains = totals - totals[nodes.children_left] - totals[nodes.children_right]
        parts.append(np.array([nodes.feature, nodes.threshold, gains])[:, inner & (gains > 0)])
    indices, thresholds, gains = np.hstack([np.empty((3, 0)), *parts])
    order = np.argsort(-gains, kind="stable")
    return _Splits(indices[order].astype(int), thresholds[order], gains[order] / (gains.sum() or 1))


def _move_steps(parameters: Parameters, index: int, thresholds: Array) -> None:
    """Move the nearest free step of one column's embedding to each threshold, and sharpen it."""
    centres = parameters["embedding.centres"][index]
    is_moved = np.zeros(len(centres), bool)
    for threshold in thresholds:
        distances = abs(centres - threshold)
        if is_moved.sum() < _MAX_THRESHOLD_COUNT and (distances[is_moved] >= _MIN_DISTANCE).all():
            step = np.where(is_moved, np.inf, distances).argmin()
            centres[step], is_moved[step] = threshold, True
    parameters["embedding.sharpness"][index, is_moved] = _SHARPNESS
    parameters["embedding.gains"][index, is_moved] *= _GAIN_FACTOR
