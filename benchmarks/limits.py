"""Time and memory with larger inputs, long-running processes and oversubscribed cores. Linux only.

python -m benchmarks.limits [growth] [fits] [calls] [competing] [dead]
"""

import argparse
import multiprocessing
import pickle
import re
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from random import Random
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.processes import run_pinned
from densefit import MLPClassifier, MLPRegressor, Network
from densefit.ops.activations import HIDDEN_ACTIVATIONS

type MapFunction = Callable[..., Iterable[None]]

CORE_COUNT = 2
BASE_SHAPE = {"row_count": 20_000, "column_count": 100, "output_count": 100}
CONCURRENT_FITS = [  # layer sizes, batch size, row count, epochs; each takes about 0.3 s
    ([54, 100, 7], 200, 50_000, 24),
    ([784, 100, 10], 10, 10_000, 8),
    ([64, 256, 256, 256, 1], 256, 20_000, 3),
    ([784, 1024, 1024, 10], 256, 4096, 1),
]


def read_memory_megabytes(field: str = "VmRSS") -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def time_call(function: Callable[[], object]) -> float:
    start = perf_counter()
    function()
    return perf_counter() - start


def make_uniform_array(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def measure_time_and_memory(
    model_class: type, row_count: int, column_count: int, output_count: int
) -> tuple[float, float]:
    """Return the seconds and additional peak megabytes to train two epochs and predict."""
    X = make_uniform_array(row_count, column_count)
    y = (
        np.arange(row_count) % output_count
        if model_class is MLPClassifier
        else make_uniform_array(row_count, output_count)
    )

    def train_and_predict(row_count: int = row_count) -> None:
        if model_class is Network:
            model = Network([column_count, 100, output_count], seed=0)
            model.train(X[:row_count], y[:row_count], 2, 200)
        else:
            model = model_class(max_iter=2, early_stopping=True, random_state=0)
            model.fit(X[:row_count], y[:row_count])
        model.predict(X[:row_count])

    warnings.simplefilter("ignore")
    train_and_predict(2000)  # compiles the kernels
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    baseline_megabytes = read_memory_megabytes()
    seconds = min(time_call(train_and_predict) for _ in range(2))
    return seconds, read_memory_megabytes("VmHWM") - baseline_megabytes


def measure_growth() -> None:
    print(f"| | {BASE_SHAPE} |", *(f"10× {name} |" for name in BASE_SHAPE))
    shapes = [BASE_SHAPE, *(BASE_SHAPE | {name: 10 * size} for name, size in BASE_SHAPE.items())]
    for model_class in (Network, MLPClassifier, MLPRegressor):
        results = [
            run_pinned(CORE_COUNT, partial(measure_time_and_memory, model_class, **shape))
            for shape in shapes
        ]
        cells = (f"{seconds:.3f} s, {megabytes:.0f} MB |" for seconds, megabytes in results)
        print(f"| {model_class.__name__} |", *cells)


def measure_repeated_fits(fit_count: int = 1000) -> None:
    """Vary shapes, activations and dtypes, so that kernels are compiled and evicted."""
    rng = Random(0)
    for fit_number in range(1, fit_count + 1):
        sizes = [round(300 ** rng.random()) for _ in range(rng.randint(2, 4))]
        activation, dtype = rng.choice(HIDDEN_ACTIVATIONS), rng.choice(["f4", "f8"])
        net, X = Network(sizes, activation, seed=0, dtype=dtype), make_uniform_array(300, sizes[0])
        net.train(X, make_uniform_array(300, sizes[-1]), 1, round(300 ** rng.random()))
        net.predict(X)
        if fit_number % (fit_count // 5) == 0:
            print(f"after {fit_number} fits: {read_memory_megabytes():.0f} MB", flush=True)


def measure_repeated_calls(call_count: int = 1_000_000) -> None:
    model, X = MLPRegressor(hidden_layer_sizes=8, random_state=0), make_uniform_array(1, 4)
    for call_number in range(1, call_count + 1):
        model.partial_fit(X, X[:, 0])
        if call_number in (call_count // 10, call_count):
            pickle_bytes = len(pickle.dumps(model))
            print(
                f"after {call_number:,} calls: {read_memory_megabytes():.0f} MB; pickled, "
                f"{pickle_bytes:,} bytes"
            )


def train_network(sizes: list[int], batch_size: int, row_count: int, epochs: int) -> None:
    X, Y = (
        np.tile(make_uniform_array(64, width), (row_count // 64, 1))
        for width in (sizes[0], sizes[-1])
    )
    Network(sizes, seed=0).train(X, Y, epochs, batch_size)


def run_fits(map_function: MapFunction, argument_lists: list[list[Any]]) -> None:
    list(map_function(train_network, *argument_lists))


def measure_concurrent_fits() -> None:
    """Compare four concurrent fits, each using every core, with four sequential ones."""
    print("| Layers, batch | Sequential | Threads | Processes |")
    for config in CONCURRENT_FITS:
        train_network(*config)  # compiles the kernels before the fork
        argument_lists = [[argument] * 4 for argument in config]
        fork = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(4, fork) as processes, ThreadPoolExecutor(4) as threads:
            map_functions: list[MapFunction] = [processes.map, threads.map, map]
            rounds = [
                [
                    time_call(partial(run_fits, map_function, argument_lists))
                    for map_function in map_functions
                ]
                for _ in range(3)
            ]
        forked, threaded, sequential = np.min(rounds, axis=0)
        name = f"{'-'.join(map(str, config[0]))}, {config[1]}"
        print(
            f"| {name} | {sequential:.2f} s | {threaded / sequential:.2f}× | "
            f"{forked / sequential:.2f}× |"
        )


def measure_dead_units() -> None:
    """Time epochs in which Adam's moments for dead units decay towards slow subnormal numbers."""
    net, X = Network([50, 200, 1], seed=0, n_jobs=1), make_uniform_array(6400, 50)
    epoch_end_times: list[float] = []
    net.train(X, X[:, 0], 1)
    net.biases[0][::2] = -100
    net.train(X, X[:, 0], 600, callback=lambda history: epoch_end_times.append(perf_counter()))
    medians = np.median(np.diff(epoch_end_times[:591]).reshape(-1, 10), axis=1) * 1000
    first, *_, last = medians
    print(f"per epoch: first {first:.2f} ms, last {last:.2f} ms, slowest {medians.max():.2f} ms")


CASES: dict[str, Callable[[], None]] = {
    "growth": measure_growth,
    "fits": partial(run_pinned, CORE_COUNT, measure_repeated_fits),
    "calls": partial(run_pinned, CORE_COUNT, measure_repeated_calls),
    "competing": partial(run_pinned, CORE_COUNT, measure_concurrent_fits),
    "dead": partial(run_pinned, CORE_COUNT, measure_dead_units),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    for case in parser.parse_args().cases:
        print(f"\n{case}", flush=True)
        CASES[case]()
