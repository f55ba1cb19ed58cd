"""A weighted mean of the networks, a linear member and the trivial model, and how it is chosen."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.model import Model
from densefit.ops.formula import Term
from densefit.ops.graph import Node, build_elementwise
from densefit.preprocessing.families import Family

COMPONENT_NAMES = ("networks", "linear", "constant")

_LEVELS = (0, 2, 5, 10, 15, 20, 30, 40, 50, 60, 70, 80, 90, 95, 100)
_PERCENTAGES = {(100 - a - b, a, b) for a in _LEVELS for b in _LEVELS if a + b <= 100}
_PERCENTAGES |= {(0, a, 100 - a) for a in _LEVELS}
_CANDIDATES = np.array(sorted(_PERCENTAGES, reverse=True)) / 100
_STANDARD_ERROR_COUNT = 2.0  # by which a candidate must beat the default weights
_MAX_ROW_COUNT = 1 << 12  # evaluated at a time


@dataclass(frozen=True)
class Blend:
    weights: Array  # a row for each of `COMPONENT_NAMES`, and a column for each output
    constant: Array  # the trivial model's prediction
    linear: Model | None = None  # a network without hidden layers, unless its weight is zero

    @cached_property
    def is_identity(self) -> bool:
        """Whether the result is the networks' mean."""
        return bool((self.weights.T == (1, 0, 0)).all())

    def apply(self, networks: Array, linear: Array | None) -> Array:
        """The arguments and the result are in the targets' units."""
        total: Array = _add_weighted(self.weights[2] * self.constant, networks, self.weights[0])
        return total if linear is None else _add_weighted(total, linear, self.weights[1])

    def build_graph(self, networks: Node, linear: Node | None) -> Node:
        """`apply` for an export."""
        offsets, dtype = self.weights[2] * self.constant, networks.dtype
        total = build_elementwise(_add_weighted, offsets, networks, self.weights[0], dtype=dtype)
        if linear is None:
            return total
        return build_elementwise(_add_weighted, total, linear, self.weights[1], dtype=dtype)


class BlendEvidence(NamedTuple):
    """Held-out rows, and what each component predicted without training on them."""

    predictions: Array  # (components, rows, outputs)
    targets: Array
    weights: Array
    blocks: Array  # each row's index, from 0, of a part that shares no group with another
    # For each target, by how much all the networks together have a lower loss than these few.
    ensemble_gains: Array
    has_linear: bool
    default_linear_weight: float
    is_ordered: bool = False  # whether the blocks follow each other in time


def choose_weights(evidence: BlendEvidence, family: Family) -> tuple[Array, Array]:
    """Return the components' weights, and held-out predictions of the blend.

    Those are cross-fitted: each block of rows gets the weights that the other blocks choose,
    or the earlier ones if they are ordered.
    """
    candidates = _CANDIDATES[(_CANDIDATES[:, 1] == 0) | evidence.has_linear]
    default = np.array([1 - evidence.default_linear_weight, evidence.default_linear_weight, 0])
    default_index = int(abs(candidates - default).sum(axis=1).argmin())
    block_count = int(evidence.blocks.max()) + 1
    sums = np.array(
        [
            _sum_losses(evidence, family, candidates, default_index, evidence.blocks == block)
            for block in range(block_count)
        ]
    )

    def choose(is_used: Array) -> Array:
        indices = _select_candidates(sums[is_used].sum(axis=0), candidates, evidence, default_index)
        return np.broadcast_to(candidates[indices].T, (3, evidence.predictions.shape[2]))

    blended = np.empty(evidence.predictions.shape[1:])
    for block in range(block_count):
        is_visible = np.less if evidence.is_ordered else np.not_equal
        rows, weights = evidence.blocks == block, choose(is_visible(np.arange(block_count), block))
        blended[rows] = np.einsum("cij,cj->ij", evidence.predictions[:, rows], weights)
    return choose(np.ones(block_count, bool)).copy(), blended


def _add_weighted(total: Term, x: Term, weight: Term) -> Term:
    return total + x * weight


def _sum_losses(
    evidence: BlendEvidence, family: Family, candidates: Array, default_index: int, mask: Array
) -> Array:
    """Return sums over the masked rows, each with shape (candidates, targets).

    With a row's weight w and its loss d above the default's, they are of w, w², wd, w²d and w²d².
    """
    sums, row_indices = (
        np.zeros((5, len(candidates), len(evidence.ensemble_gains))),
        mask.nonzero()[0],
    )
    for start in range(0, len(row_indices), _MAX_ROW_COUNT):
        rows = row_indices[start : start + _MAX_ROW_COUNT]
        targets, weights = evidence.targets[rows], evidence.weights[rows, None]
        scored = family.select_scored(evidence.predictions[:, rows], targets)
        losses = family.compute_losses(np.einsum("kc,cij->kij", candidates, scored), targets)
        excess = (losses - losses[default_index]) * weights
        for total, terms in zip(
            sums, (weights, weights**2, excess, excess * weights, excess**2), strict=True
        ):
            total += terms.sum(axis=-2)
    return sums


def _select_candidates(
    sums: Array, candidates: Array, evidence: BlendEvidence, default_index: int
) -> Array:
    """For each target, minimize an upper confidence bound on the loss of the whole blend.

    On these rows, the choice must not lose to the trivial model. Where the default is the networks,
    which fit noise more than the linear member does, it must have half of the best gain.
    """
    (total, squared_total, excess, cross, squared), gains = sums, evidence.ensemble_gains
    if not total.any():
        return np.full(len(gains), default_index)
    means = excess / total
    errors = np.sqrt(np.maximum(squared - 2 * means * cross + means**2 * squared_total, 0)) / total
    # Few rows understate their standard error, as Student's t distribution allows for.
    errors *= _STANDARD_ERROR_COUNT * (1 + 5 * squared_total / total**2)
    bounds = means - gains * candidates[:, :1] ** 2 + errors
    trivial = means[candidates[:, 2].argmax()]
    if evidence.is_ordered:  # one period's level may lie toward the constant by chance
        bounds += candidates[:, 2:] * (trivial - means.min(axis=0))
    required = 0.5 * candidates[default_index, 0] * (trivial - means.min(axis=0))
    is_supported = means <= trivial - required
    return np.asarray(np.where(is_supported, bounds, np.inf).argmin(axis=0))
