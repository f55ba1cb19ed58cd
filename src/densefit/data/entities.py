"""Find the column, if any, that names entities whose rows are alike, such as a speaker's.

A model scores far better on more rows of an entity that it has seen than on a new entity.
"""

from collections.abc import Sequence

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import ColumnData
from densefit.data.duplicates import hash_rows
from densefit.data.identifiers import is_discrete, is_entity_identifier

MIN_ENTITY_COUNT = 10
_MIN_UNCORROBORATED_COUNT = 30  # fewer levels that set only the target are an ordinary category
_MIN_EVENNESS = 0.3  # the effective number of levels, as a fraction of all
_MIN_TARGET_CORRELATION, _MIN_CORROBORATED_CORRELATION = 0.4, 0.15
_MIN_INPUT_CORRELATION = 0.5
# Many small levels of similar sizes are a sample of entities, and need only the lower correlation.
_MIN_SAMPLED_COUNT, _MAX_SAMPLED_SIZE, _MIN_SAMPLED_EVENNESS = 50, 20, 0.7
# Bins of a measurement's neighbouring values explain nearly as much as the values do.
_BIN_SIZE, _MAX_BINNED_FRACTION = 4, 0.6
_MAX_PROBED_COLUMN_COUNT, _MAX_CLASS_COUNT, _SCREENED_ROW_COUNT = 16, 16, 1000


def find_entity_column(columns: Sequence[ColumnData], targets: Array) -> ColumnData | None:
    """`targets` are class indices, or have a column for each target."""
    columns = [column for column in columns if not column.is_ignored]
    if not any(map(is_discrete, columns)):
        return None
    # Copies of a row would make every column look like an entity's.
    hashes = hash_rows([*(own.values for own in columns), *targets.reshape(len(targets), -1).T])
    rows = np.unique(hashes, return_index=True)[1]
    distinct, outputs = [column.take(rows) for column in columns], _list_outputs(targets[rows])
    strengths = [_measure_strength(column, distinct, outputs) for column in distinct]
    return columns[int(np.argmax(strengths))] if max(strengths) > 0 else None


def _measure_strength(column: ColumnData, columns: Sequence[ColumnData], outputs: Array) -> float:
    """Return 0 unless it names entities, and more the more they explain."""
    is_named = is_entity_identifier(column)
    if not (is_named or _has_many_small_levels(column)):
        return 0
    _, levels, sizes = np.unique(column.values, return_inverse=True, return_counts=True)
    effective_count = len(column) ** 2 / (sizes**2).sum()
    if len(sizes) < MIN_ENTITY_COUNT or len(sizes) == len(column):
        return 0
    if not is_named and (
        effective_count < max(MIN_ENTITY_COUNT - 2, _MIN_EVENNESS * len(sizes))
        or len(sizes) > 2 * len(column) / 3
    ):
        return 0
    is_ordered = column.kind == "number"
    correlation = _compute_correlation(outputs, levels, sizes, is_ordered=False)
    if is_named:
        return 2 + max(correlation, 0)
    if correlation < _MIN_CORROBORATED_CORRELATION:
        return 0
    others = [own for own in columns if own is not column]
    probed = others[:: len(others) // _MAX_PROBED_COLUMN_COUNT + 1]
    input_correlations = [
        _compute_correlation(_rank_column(own), levels, sizes, is_ordered) for own in probed
    ]
    if len(others) > 1 and np.median(input_correlations) >= _MIN_INPUT_CORRELATION:
        return 1 + correlation
    is_sampled = len(sizes) >= max(
        _MIN_SAMPLED_COUNT, len(column) / _MAX_SAMPLED_SIZE
    ) and effective_count >= _MIN_SAMPLED_EVENNESS * len(sizes)
    threshold = _MIN_CORROBORATED_CORRELATION if is_sampled else _MIN_TARGET_CORRELATION
    is_strong = _compute_correlation(outputs, levels, sizes, is_ordered) >= threshold
    return correlation * (is_strong and len(sizes) >= _MIN_UNCORROBORATED_COUNT)


def _has_many_small_levels(column: ColumnData) -> bool:
    """A quick test on the first rows, which are in a random order."""
    head = column.take(np.arange(min(len(column), _SCREENED_ROW_COUNT)))
    if not is_discrete(head) or head.is_missing.mean() > 0.1:
        return False
    return bool(np.unique_counts(head.values).counts.max() < len(head) / 4)


def _list_outputs(targets: Array) -> Array:
    """Return a column of ranks for each target, or an indicator for each frequent class."""
    if targets.ndim == 2:
        return np.column_stack([_compute_ranks(own) for own in targets.T])
    frequent = np.argsort(-np.bincount(targets), kind="stable")[:_MAX_CLASS_COUNT]
    return np.asarray(targets[:, None] == frequent, np.float64)


def _rank_column(column: ColumnData) -> Array:
    return _compute_ranks(column.values)[:, None]


def _compute_ranks(values: Array) -> Array:
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[indices])


def _compute_correlation(values: Array, levels: Array, sizes: Array, is_ordered: bool) -> float:
    """Return the intraclass correlation: the share of the variance that a row's level explains.

    It is 0 for ordered levels whose neighbours are alike, as those of a measurement are.
    """
    row_count, level_count = len(levels), len(sizes)
    explained = _compute_explained_variance(values, levels)
    if is_ordered:
        by_bin = _compute_explained_variance(values, levels // _BIN_SIZE)
        if by_bin > _MAX_BINNED_FRACTION * explained:
            return 0
    # Less two standard errors of what unrelated levels give.
    return float(explained - 2 * np.sqrt(2 * level_count / (row_count * (row_count - level_count))))


def _compute_explained_variance(values: Array, levels: Array) -> float:
    """Return R² of the levels' means, adjusted for their number."""
    sizes, total = np.bincount(levels), values.var(axis=0, ddof=1).sum()
    means = np.column_stack([np.bincount(levels, own) for own in values.T]) / sizes[:, None]
    within = ((values - means[levels]) ** 2).sum() / (len(levels) - len(sizes))
    return float(1 - within / total) if total else 0
