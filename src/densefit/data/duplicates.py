"""Copies of a row, which leak their target if they lie on both sides of a split.

Equal rows are natural where independent rows would coincide about as often, as in a table of a few
coarse columns. New rows will equal them too, so they are treated as independent.
"""

from collections.abc import Sequence

import numpy as np

from densefit.arrays import Array
from densefit.data.column_data import ColumnData
from densefit.ops.shuffle import GOLDEN_RATIO

_MIN_DISTINCT_ROW_COUNT = 50  # among fewer, too few can be spared to hold whole ones out
_MAX_PROBED_COLUMN_COUNT = 16
# Of the rows that repeat, to those that would by chance: in the table, and in any one class.
_MAX_CHANCE_RATIO, _MAX_CLASS_CHANCE_RATIO = 10, 25
_MAX_OVERSAMPLED_CHANCE, _MIN_OVERSAMPLED_FRACTION = 0.4, 0.9
# Of the rows of a table with only coarse columns, so many may repeat, whatever their chance.
_MAX_COARSE_FRACTION = 0.25
# A row that repeats more often than this is judged by its own chance, whatever its table's.
_MAX_COPY_COUNT, _MIN_ROW_CHANCE = 10, 0.05


def hash_rows(columns: Sequence[Array]) -> Array:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        # Adding zero clears the sign of −0, and NaN has many bit patterns.
        hashes += np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= GOLDEN_RATIO
    return hashes


def group_copies(
    inputs: Sequence[ColumnData], targets: Array, keys: Sequence[Array], weights: Array
) -> tuple[Array, Array]:
    """Return an order of the rows that depends only on their values, and each group's start in it.

    A group is a row and its copies, which have the same `keys` too. `targets` are class indices,
    or have a column for each target.
    """
    values = [*(own.values for own in inputs), *targets.reshape(len(targets), -1).T, *keys]
    hashes = hash_rows(values)
    order = np.lexsort((weights, hashes, hash_rows(list(map(_round_mantissas, values)))))
    is_first = np.r_[True, np.diff(hashes[order]) != 0]
    # Given folds add keys. In a small table, a few copies within a fold then equal a sample weight.
    max_row_count = 2 * min(int(is_first.sum()), _MIN_DISTINCT_ROW_COUNT)
    is_weighting = len(keys) > 1 and len(order) < max_row_count
    if not (is_first.all() or is_weighting):
        first_rows = order[is_first]
        counts = np.diff(np.flatnonzero(is_first), append=len(order))
        distinct = [column.take(first_rows) for column in inputs]
        is_first |= _find_natural_repeats(distinct, targets[first_rows], counts).repeat(counts)
    return order, np.flatnonzero(is_first)


def _round_mantissas(values: Array) -> Array:
    """Round floats to 24 bits, so that they no longer depend on the library that parsed them."""
    if values.dtype != np.float64:
        return values
    mantissas, exponents = np.frexp(values)
    return np.asarray(np.rint(mantissas * 2.0**24) + exponents * 2.0**26)


def _find_natural_repeats(inputs: Sequence[ColumnData], targets: Array, counts: Array) -> Array:
    """The arguments have each distinct row once."""
    row_count = len(counts)
    frequencies = [_count_equal_values(column.values) for column in inputs]
    fractions = [(1 / own).mean() for own in frequencies]  # distinct values for each row
    fine_kinds = {own.kind for own, part in zip(inputs, fractions, strict=True) if part > 0.5}
    if fine_kinds == {"category"}:
        # An identifier, or levels to learn? Copying leaves most rows with one number of copies.
        histogram = np.bincount(counts)
        is_lookup = (histogram[1] if len(inputs) == 1 else histogram.max()) <= row_count / 2
        return np.full(row_count, is_lookup)
    # A few distinct rows that each repeat often are a small grid, however fine its values are.
    if row_count < _MIN_DISTINCT_ROW_COUNT and (not fine_kinds or row_count**2 < counts.sum()):
        return np.ones(row_count, bool)
    if max(fractions, default=1) > 0.95 or _has_uniform_copies(counts):
        return np.zeros(row_count, bool)
    estimates, has_other_target = _estimate_repeats(inputs, frequencies, targets)
    chances = -np.expm1(-estimates)
    # Each class is judged apart, since only some may be oversampled.
    strata = np.unique_inverse(targets if targets.ndim == 1 else np.zeros(row_count))[1]
    observed = np.bincount(strata, counts > 1) / np.bincount(strata)
    expected = np.max([np.bincount(strata, own) for own in chances], axis=0) / np.bincount(strata)
    is_oversampled = (observed >= _MIN_OVERSAMPLED_FRACTION) & (expected < _MAX_OVERSAMPLED_CHANCE)
    is_natural = (observed <= _MAX_CLASS_CHANCE_RATIO * expected) & ~is_oversampled
    is_natural &= (
        observed[strata] @ is_natural[strata] <= _MAX_CHANCE_RATIO * expected[strata].sum()
    )
    is_coarse = not fine_kinds and len(np.unique(targets, axis=0)) <= row_count / 2
    if is_coarse and _has_poisson_tail(counts):
        is_natural |= observed < _MAX_COARSE_FRACTION
    is_plausible = (counts <= _MAX_COPY_COUNT) | (np.median(chances, axis=0) >= _MIN_ROW_CHANCE)
    return np.asarray(is_natural[strata] & (is_plausible | has_other_target))


def _has_uniform_copies(counts: Array) -> bool:
    """Whether most rows occur exactly k > 1 times. Independent draws give k - 1 and k + 1 too."""
    histogram = np.bincount(counts)
    return bool(histogram.argmax() > 1 and histogram.max() > len(counts) / 2)


def _has_poisson_tail(counts: Array) -> bool:
    """Whether at least half as many rows occur three times as independent draws would give."""
    once, twice, thrice = np.bincount(counts, minlength=4)[1:4].tolist()
    return bool(3 * once * thrice >= twice**2 > 0)


def _estimate_repeats(
    inputs: Sequence[ColumnData], frequencies: Sequence[Array], targets: Array
) -> tuple[Array, Array]:
    """Return estimates of how many rows would equal each by chance, with shape (estimates, rows).

    One takes the columns to be independent. Each other counts the rows that differ in one column.
    Also return whether each row's inputs occur with another target too.
    """
    row_count, target_hashes = len(targets), hash_rows([*targets.reshape(len(targets), -1).T])
    terms = [hash_rows([own.values, np.full(row_count, n)]) for n, own in enumerate(inputs)]
    total, frequencies = np.sum(terms, axis=0), list(frequencies)
    has_other_target = _count_equal_values(total) > 1
    if has_other_target.any():  # or else the inputs determine the target
        terms.append(target_hashes)
        frequencies.append(_count_equal_values(target_hashes))
        total += target_hashes
    estimates = [row_count * np.prod([(own - 1) / (row_count - 1) for own in frequencies], axis=0)]
    step = len(terms) // _MAX_PROBED_COLUMN_COUNT + 1
    for term, own in zip(terms[::-step], frequencies[::-step], strict=True):
        odds = (own - 1) / np.maximum(row_count - own, 1)
        estimates.append((_count_equal_values(total - term) - 1) * odds)
    return np.array(estimates), has_other_target


def _count_equal_values(values: Array) -> Array:
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[indices])
