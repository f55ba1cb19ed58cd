"""Dask arrays and DataFrames as lazy partitions, and lazy predictions for them."""

import math
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import dask
import dask.array as da
import numpy as np

from densefit.arrays import Array
from densefit.data.partitions import Partition


def create_lazy_partitions(X: Any, y: Any, weights: Any) -> list[Any]:
    """Return a delayed `Partition` for each of X's. A DataFrame's own columns can go by name."""
    if X.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns); got {X.ndim} dimension(s)")
    arguments = {"y": y, "sample_weight": weights}
    if hasattr(X, "columns"):
        names = {key: value for key, value in arguments.items() if isinstance(value, str)}
        if absent := [name for name in names.values() if name not in X.columns]:
            raise ValueError(f"X has no column {absent[0]!r}; it has {list(X.columns)}")
        arguments |= {key: X[name] for key, name in names.items()}
        X = X.drop(columns=list(names.values()))
    blocks = _split_rows(X)
    aligned = (
        [None] * len(blocks) if value is None else _align_with(X, key, value)
        for key, value in arguments.items()
    )
    return [dask.delayed(Partition.create)(*own) for own in zip(blocks, *aligned, strict=True)]


def map_rows(method: Callable[[Any], Array], X: Any) -> Any:
    """Return `method`'s lazy results. It first runs on one row, to find their shape.

    They are an array, unless X is a shuffled frame. Its row order can differ each time that it is
    computed, and only another frame shares a computation with it.
    """
    blocks = _split_rows(X)
    heads = (dask.delayed(_take_first_row)(block).compute() for block in blocks)
    if (head := next((head for head in heads if head.shape[0]), None)) is None:
        raise ValueError("X must have at least 1 row; got 0")
    if not isinstance(example := method(head), np.ndarray):
        raise TypeError(f"predictions of partitions must be dense; got {type(example).__name__}")
    empty = example[:0]
    if hasattr(X, "map_partitions") and _is_shuffled(X):
        apply_to_frame = partial(_apply_to_frame, method, empty)
        # A step that returns every column keeps Dask from shuffling again for a selection of them.
        whole = X.map_partitions(
            methodcaller("copy", deep=False), meta=head.iloc[:0], enforce_metadata=False
        )
        return whole.map_partitions(apply_to_frame, meta=apply_to_frame(head.iloc[:0]))
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(blocks)
    apply = dask.delayed(partial(_apply_unless_empty, method, empty))
    return da.concatenate(
        [
            da.from_delayed(apply(block), (length, *empty.shape[1:]), meta=empty)
            for block, length in zip(blocks, lengths, strict=True)
        ]
    )


def _is_shuffled(frame: Any) -> bool:
    prefixes = map(dask.utils.key_split, frame.__dask_graph__())
    return any("shuffle" in prefix or "hash-join" in prefix for prefix in prefixes)


def _apply_to_frame(method: Callable[[Any], Array], empty: Array, frame: Any) -> Any:
    import pandas as pd

    results = _apply_unless_empty(method, empty, frame)
    dtype = object if results.dtype.kind in "OSU" else results.dtype  # the same if it is empty
    if results.ndim == 1:
        return pd.Series(results, frame.index, dtype, name="prediction")
    return pd.DataFrame(
        results.reshape(len(frame), math.prod(results.shape[1:])), frame.index, dtype=dtype
    )


def _split_rows(collection: Any) -> list[Any]:
    """Return blocks of whole rows. Optimizing X and y apart could partition them differently."""
    if isinstance(collection, da.Array):
        whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        return list(whole_rows.to_delayed().ravel())
    return list(collection.to_delayed(optimize_graph=False))


def _align_with(X: Any, parameter: str, values: Any) -> list[Any]:
    if not dask.is_dask_collection(values):
        if not _has_known_lengths(X):
            raise TypeError(
                f"{parameter} must be a Dask collection divided like X, or a column's name; "
                f"got {type(values).__name__}"
            )
        values = da.from_array(np.asarray(values), chunks=-1)
    if _has_known_lengths(X) and _has_known_lengths(values):
        if len(values) != len(X):
            raise ValueError(
                f"{parameter} must have a row for each of X's {len(X)}; got {len(values)}"
            )
        values = values.rechunk({0: X.chunks[0]})
    blocks, expected_count = _split_rows(values), len(_split_rows(X))
    if len(blocks) != expected_count:
        raise ValueError(
            f"{parameter} must have X's {expected_count} partitions; got {len(blocks)}"
        )
    return blocks


def _has_known_lengths(collection: Any) -> bool:
    return isinstance(collection, da.Array) and not np.isnan(collection.shape[0])


def _take_first_row(block: Any) -> Any:
    return block.head(1) if hasattr(block, "head") else block[:1]


def _apply_unless_empty(method: Callable[[Any], Array], empty: Array, block: Any) -> Array:
    return method(block) if block.shape[0] else empty
