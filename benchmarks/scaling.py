"""Time streaming, data-parallel fits and hyperparameter search.

Usage: python -m benchmarks.scaling write|in-memory|streamed FILE [--rows N] [--epochs N]
       python -m benchmarks.scaling fit|search [--workers 1 2]
"""

import argparse
import pickle
import resource
import warnings
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from densefit import MLPClassifier, OnDisk, TabularRegressor, tune

COLUMN_COUNT, CLASS_COUNT, BLOCK_ROW_COUNT = 54, 7, 100_000
COLUMN_NAMES = [f"x{index}" for index in range(COLUMN_COUNT)]


def make_data(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return random rows, labelled by a small fixed teacher network."""
    teacher_rng, data_rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    X = data_rng.standard_normal((row_count, COLUMN_COUNT), np.float32)
    hidden = np.tanh(X @ teacher_rng.standard_normal((COLUMN_COUNT, 32), np.float32) / 4)
    return X, (hidden @ teacher_rng.standard_normal((32, CLASS_COUNT), np.float32)).argmax(1)


def write_parquet(path: Path, row_count: int) -> None:
    """Write a Parquet file that is sorted by its target."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    block_count = row_count // BLOCK_ROW_COUNT
    blocks = (make_data(BLOCK_ROW_COUNT, index + 1) for index in range(block_count))
    X, y = map(np.concatenate, zip(*blocks, strict=True))
    schema = pa.schema([*((name, pa.float32()) for name in COLUMN_NAMES), ("label", pa.int64())])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for row_indices in np.array_split(np.argsort(y), block_count):
            writer.write_table(pa.table([*X[row_indices].T, y[row_indices]], schema=schema))
    print(f"{len(y):,} rows, {X.nbytes / 1e6:,.0f} MB as float32")


def train_from_file(path: Path, epochs: int, is_streamed: bool) -> None:
    import polars as pl

    model = MLPClassifier(max_iter=epochs, tol=0, random_state=0)
    epoch_end_times: dict[int, float] = {}
    start = perf_counter()

    def record_epoch_end() -> bool:
        epoch_end_times.setdefault(getattr(model, "n_iter_", 0), perf_counter())
        return False

    if is_streamed:
        model.fit(OnDisk(path), "label", cancel=record_epoch_end)
    else:
        frame = pl.read_parquet(path)
        y = frame.drop_in_place("label").to_numpy()
        model.fit(frame.to_numpy(order="c"), y, cancel=record_epoch_end)
    end, peak_bytes = perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    X, y = make_data(BLOCK_ROW_COUNT, 0)
    accuracy = model.score(pl.DataFrame(X, COLUMN_NAMES) if is_streamed else X, y)
    epoch_seconds = (end - epoch_end_times[1]) / (epochs - 1)
    print(
        f"{end - start:.1f} s in total, {epoch_seconds:.2f} s per epoch, "
        f"peak memory {peak_bytes / 1e6:,.0f} MB, test accuracy {accuracy:.2%}"
    )


def run_distributed_fit(client: Any, is_warm_up: bool) -> str:
    import dask.array as da

    X, y = make_data(20_000 if is_warm_up else 250_000, 1)
    order = np.argsort(y)
    chunk_sizes = tuple(len(y) * tenths // 10 for tenths in (5, 1, 3, 1))
    model = MLPClassifier((256, 256, 256), batch_size=256, max_iter=10, tol=0, random_state=0)
    model.fit(da.from_array(X[order], (chunk_sizes, -1)), y[order], scheduler=client)
    state_bytes = len(pickle.dumps(model))
    accuracy = model.score(*make_data(BLOCK_ROW_COUNT, 0))
    return f"test accuracy {accuracy:.2%}, a pickle of {state_bytes:,} bytes"


def run_search(client: Any, is_warm_up: bool) -> str:
    """Also report the candidates' own time, because completion order affects which are tried."""
    X = make_data(6000, 1)[0][:, :10]
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    estimator = TabularRegressor(preset="fast", n_members=4, random_state=0)
    result = tune(estimator, X, y, trials=4 if is_warm_up else 20, time_limit=600, scheduler=client)
    seconds = sum(candidate.seconds for candidate in result.candidates[1:])
    return f"{seconds:.1f} s in the {len(result.candidates) - 1} other candidates"


def time_on_clusters(run_job: Callable[[Any, bool], str], worker_counts: list[int]) -> None:
    from distributed import Client, LocalCluster

    for worker_count in worker_counts:
        with (
            LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
            ) as cluster,
            Client(cluster) as client,
        ):
            run_job(client, True)  # the workers import and compile
            start = perf_counter()
            result = run_job(client, False)
            print(
                f"{worker_count} one-thread worker(s): {perf_counter() - start:.2f} s, {result}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["write", "in-memory", "streamed", "fit", "search"])
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    if args.job in ("fit", "search"):
        time_on_clusters(run_distributed_fit if args.job == "fit" else run_search, args.workers)
    elif args.file is None:
        parser.error(f"{args.job} needs a FILE")
    elif args.job == "write":
        write_parquet(args.file, args.rows)
    else:
        train_from_file(args.file, args.epochs, is_streamed=args.job == "streamed")


if __name__ == "__main__":
    main()
