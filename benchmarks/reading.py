"""Time reading a clean CSV file against Polars alone, and measure the memory of streaming it.

Usage: python benchmarks/reading.py [--megabytes 1000] [--table numbers|mixed]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from densefit.reading.table import read_table, stream_table

BLOCK_ROW_COUNT = 100_000


def make_block(table_type: str, rng: np.random.Generator) -> pl.DataFrame:
    block = pl.DataFrame({f"x{i}": rng.normal(size=BLOCK_ROW_COUNT).round(5) for i in range(20)})
    if table_type == "numbers":
        return block
    cities = ["Oslo", "Lima", "New York", "Washington, DC", "São Paulo"]
    return block[:, :12].with_columns(
        *(pl.Series(f"count{i}", rng.integers(10_000, size=BLOCK_ROW_COUNT)) for i in range(3)),
        *(pl.Series(f"city{i}", rng.choice(cities, BLOCK_ROW_COUNT)) for i in range(3)),
        day=datetime(2020, 1, 1).date() + pl.duration(days=pl.int_range(BLOCK_ROW_COUNT) % 2000),
        with_nulls=pl.when(pl.col("x0") < 1).then("x1"),
    )


def write_table(path: Path, table_type: str, megabytes: int) -> None:
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        while (size := path.stat().st_size) < megabytes * 1e6:
            make_block(table_type, rng).write_csv(file, include_header=size == 0)


def time_call(read: Callable[[], object]) -> float:
    start = time.perf_counter()
    read()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--table", choices=["numbers", "mixed"], default="mixed")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        write_table(path, args.table, args.megabytes)
        columns = read_table(path, max_rows=1000).columns
        process = psutil.Process()
        peak_bytes = max(process.memory_info().rss for _ in stream_table(path, columns))
        readers: dict[str, Callable[[], object]] = {
            "polars.read_csv": lambda: pl.read_csv(path, try_parse_dates=True),
            "read_table": lambda: read_table(path),
            "stream_table": lambda: sum(
                chunk.frame.height for chunk in stream_table(path, columns)
            ),
        }
        # Interleave the readers, so that drift in the machine's speed affects them equally.
        rounds = np.array([[time_call(read) for read in readers.values()] for _ in range(3)])
    best_seconds = rounds.min(axis=0)
    for name, duration in zip(readers, best_seconds, strict=True):
        print(f"{name:16} {duration:6.2f} s  {duration / best_seconds[0]:.2f}×")
    print(f"peak resident memory between streamed chunks: {peak_bytes / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
