"""Time each command as a whole process, and `save` and `load` of each kind of model. Unix only.

Usage: python -m benchmarks.command_line [small usual rows columns classes help files]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from timeit import repeat
from typing import Any, NamedTuple

from benchmarks.processes import list_physical_cores, run_pinned


class TableShape(NamedTuple):
    row_count: int
    column_count: int
    class_count: int


SHAPES = {
    "small": TableShape(300, 7, 2),
    "usual": TableShape(10_000, 23, 10),
    "rows": TableShape(100_000, 23, 10),
    "columns": TableShape(10_000, 230, 10),
    "classes": TableShape(10_000, 23, 100),
}
COMMANDS = {
    "train": "train table.csv --target y --preset fast -o model",
    "tune": "tune table.csv --target y --preset fast --trials 3",
    "predict": "predict model table.csv --probabilities",
    "evaluate": "evaluate model table.csv",
    "inspect": "inspect model",
    "export": "export model -o model.onnx",
}


def write_table(path: Path, shape: TableShape) -> None:
    """Write a CSV file of numbers with 1% missing, in which every fifth column is categorical."""
    # Imported here, because a child's reported peak memory is at least that of its parent.
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    values = rng.normal(size=shape[:2]).round(4)
    labels = (values[:, :7] @ rng.normal(size=(7, shape.class_count))).argmax(axis=1)
    values[rng.random(values.shape) < 0.01] = np.nan
    table = pl.from_numpy(values).fill_nan(None)
    levels = "level " + (pl.col(table.columns[4::5]) * 5).cast(pl.Int64).cast(pl.String)
    table.with_columns(levels.name.keep(), y="class " + pl.Series(labels).cast(str)).write_csv(path)


def run_command(command: str, directory: Path) -> tuple[float, float]:
    """Run a densefit command in a new process, and return its seconds and peak megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "densefit", *command.split()],
        cwd=directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stderr is not None
        error_output = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"densefit {command} failed: {error_output}")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def time_commands(shape: TableShape, commands: list[str], directory: Path) -> Iterator[str]:
    run_pinned(1, partial(write_table, directory / "table.csv", shape))
    for name in commands:
        seconds, megabytes = run_command(COMMANDS[name], directory)
        yield f"{name} {seconds:.2f} s, {megabytes:,.0f} MB"


def fit_models(width: int) -> Iterator[Any]:
    """Yield a fitted model of each class, with two hidden layers of `width` units."""
    import numpy as np

    import densefit

    X = np.random.default_rng(0).normal(size=(100, 23)).astype(np.float32)
    targets, labels, sizes = X[:, 0], X[:, 0] > 0, (width, width)
    network = densefit.Network([23, *sizes, 1])
    network.train(X, targets, epochs=1)
    yield network
    yield densefit.MLPClassifier(sizes, max_iter=1).fit(X, labels)
    yield densefit.MLPRegressor(hidden_layer_sizes=sizes, max_iter=1).fit(X, targets)
    params: dict[str, Any] = {"hidden_layer_sizes": sizes, "n_members": 3, "epochs_factor": 0.01}
    yield densefit.TabularClassifier(**params).fit(X, labels)
    yield densefit.TabularRegressor(**params).fit(X, targets)


def time_save_and_load(path: Path) -> list[str]:
    from densefit import load

    warnings.filterwarnings("ignore", "Stochastic Optimizer: Maximum iterations")
    lines = []
    for model in (model for width in (30, 3000) for model in fit_models(width)):
        functions = partial(model.save, path), partial(load, path)
        save_ms, load_ms = (
            1000 * min(repeat(function, number=1, repeat=3)) for function in functions
        )
        lines.append(
            f"{type(model).__name__:17} {path.stat().st_size / 1e6:7.2f} MB  "
            f"save {save_ms:5.1f} ms  load {load_ms:5.1f} ms"
        )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["help", *SHAPES, "files"])
    parser.add_argument("--skip", choices=list(COMMANDS)[1:], action="append", default=[])
    args = parser.parse_args()
    commands = [name for name in COMMANDS if name not in args.skip]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for case in args.cases:
            if case == "help":
                print(
                    "--help "
                    f"{min(run_command('train --help', directory)[0] for _ in range(5)):.2f} s"
                )
            elif case == "files":
                function = partial(time_save_and_load, directory / "model")
                print(*run_pinned(len(list_physical_cores()), function), sep="\n")
            else:
                print(SHAPES[case], *time_commands(SHAPES[case], commands, directory), sep=" | ")


if __name__ == "__main__":
    main()
