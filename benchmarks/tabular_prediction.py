"""Time tabular prediction against CatBoost.

Usage: python -m benchmarks.tabular_prediction DIRECTORY [TABLE ...]

DIRECTORY is as for benchmarks.tabular. Both models use their defaults, are fitted on the whole
table, and receive the same input objects. With --models, fitted models are cached between runs.
"""

import argparse
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from catboost import CatBoostError
from rich import box
from rich.table import Column, Table

from benchmarks.output import print_table
from benchmarks.tables import BenchmarkTable, select_tables
from benchmarks.tabular import PEER, make_model

DEFAULT_TABLES = [
    "concrete",
    "california_housing",
    "spambase",
    "phoneme",
    "credit_g",
    "bike_sharing",
]
CONTAINERS: dict[str, Callable[[pd.DataFrame], Any]] = {
    "pandas": pd.DataFrame.copy,
    "Polars": pl.from_pandas,
    "Arrow": partial(pa.Table.from_pandas, preserve_index=False),
    "array": pd.DataFrame.to_numpy,
    "list": lambda frame: frame.to_numpy().tolist(),
}
_SINGLE_ROW_CALL_COUNT, _ROUND_COUNT = 60, 5


def load_or_fit_model(
    table: BenchmarkTable, name: str, X: pd.DataFrame, y: Any, cache_directory: Path | None
) -> Any:
    cache_path = cache_directory and cache_directory / f"{table.name}-{name}.pickle"
    if cache_path and cache_path.exists():
        return pickle.loads(cache_path.read_bytes())
    model = make_model(name, table, -1).fit(X, y)
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_bytes(pickle.dumps(model))
    return model


def create_predictors(
    model: Any, peer: Any, method: str, thread_count: int
) -> list[Callable[[Any], Any]]:
    return [
        getattr(model.set_params(n_jobs=thread_count), method),
        partial(getattr(peer, method), thread_count=thread_count),
    ]


def time_calls(predict: Callable[[Any], Any], inputs: list[Any]) -> float:
    """Return the median seconds per call over `inputs`, or NaN if CatBoost rejects them."""
    durations = []
    for X in inputs:
        start = perf_counter()
        try:
            predict(X)
        except CatBoostError:
            return np.nan
        durations.append(perf_counter() - start)
    return float(np.median(durations))


def compare_containers(
    predictors: list[Callable[[Any], Any]], X: pd.DataFrame, row_count: int, containers: list[str]
) -> Iterator[str]:
    """Yield each container's best times. Every call receives a new object, as in a server."""
    rng, call_count = np.random.default_rng(0), _SINGLE_ROW_CALL_COUNT if row_count == 1 else 1
    round_count, units_per_second = (
        (_ROUND_COUNT, 1e6) if row_count == 1 else (_ROUND_COUNT if row_count < 10**6 else 1, 1e3)
    )
    frames = [X.iloc[rng.integers(len(X), size=row_count)] for _ in range(call_count)]
    for convert in map(CONTAINERS.__getitem__, containers):
        durations = [
            [time_calls(predict, list(map(convert, frames))) for predict in predictors]
            for _ in range(round_count)
        ]
        best_durations = np.min(durations, axis=0) * units_per_second
        yield " / ".join("-" if np.isnan(value) else f"{value:,.0f}" for value in best_durations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("tables", nargs="*", default=DEFAULT_TABLES)
    parser.add_argument("--rows", type=int, default=1, help="the number of rows per call")
    parser.add_argument("--containers", nargs="+", choices=CONTAINERS, default=list(CONTAINERS))
    parser.add_argument("--method", choices=["predict", "predict_proba"], default="predict")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--models", type=Path, help="a directory in which to cache fitted models")
    args = parser.parse_args()
    columns = (Column(name, justify="right") for name in ("members", *args.containers))
    title = f"{'µs' if args.rows == 1 else 'ms'} per call, densefit / {PEER}"
    output = Table("table", *columns, title=title, box=box.MARKDOWN)
    for table in select_tables(args.directory, args.tables):
        X, y = table.load()
        X = table.add_peer_features(X, slice(None))
        model, peer = (
            load_or_fit_model(table, name, X, y, args.models) for name in (args.preset, PEER)
        )
        if hasattr(model, args.method):
            predictors = create_predictors(model, peer, args.method, args.threads)
            cells = compare_containers(predictors, X, args.rows, args.containers)
            output.add_row(table.name, str(model.n_members_), *cells)
    print_table(output)


if __name__ == "__main__":
    main()
