"""Time prediction against ONNX Runtime, at equal thread counts."""

import argparse
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import geometric_mean, median
from timeit import repeat

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from rich import box
from rich.table import Table
from sklearn import neural_network

from benchmarks.contenders.estimator import convert_targets, fit_without_warnings, make_estimator
from benchmarks.measurements import is_process_busy
from benchmarks.output import print_table
from benchmarks.processes import read_clock, run_pinned
from benchmarks.training import add_cores_argument
from benchmarks.workloads import WORKLOADS, Matrix, Workload
from densefit import MLPClassifier, MLPRegressor, Network

WORKLOAD_NAMES = ("default", "small", "digits100", "deep")
ROW_COUNTS = (1, 10, 100, 1000, 50_000)
ROUND_COUNT, TIMING_SECONDS = 5, 0.03
BYTECODE_CACHE_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": ""}  # as when installed
XOR_SCRIPT = """
from densefit import Network
net = Network([2, 16, 1], loss="cross_entropy", seed=0)
net.train([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
assert net.predict([1, 0]) > 0.5
"""


def build_onnx_model(workload: Workload, network: Network) -> bytes:
    """Use ONNX's built-in activations, which ONNX Runtime fuses with the matrix products."""
    op_types = [workload.activation.title()] * (len(workload.sizes) - 2)
    op_types.append("Softmax" if workload.loss == "cross_entropy" else "Identity")
    nodes, constants, source = [], [], "X"
    for index, op_type in enumerate(op_types):
        weights, biases, z, a = (f"{name}{index}" for name in "Wbza")
        constants.append(numpy_helper.from_array(network.weights[index].copy(), weights))
        constants.append(numpy_helper.from_array(network.biases[index].copy(), biases))
        nodes.append(helper.make_node("Gemm", [source, weights, biases], [z]))
        nodes.append(helper.make_node(op_type, [z], [source := a]))
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])]
        for name, width in (("X", workload.sizes[0]), (source, workload.sizes[-1]))
    )
    graph = helper.make_graph(nodes, "network", inputs, outputs, constants)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


def create_predictors(workload: Workload, core_count: int) -> dict[str, Callable[[Matrix], object]]:
    """Return predictors with equal weights. ONNX Runtime computes outputs only, not labels."""
    X, Y = workload.make_data()
    sklearn_model = make_estimator(neural_network, workload, epochs=1)
    fit_without_warnings(sklearn_model, X, convert_targets(workload, Y))
    is_classification = workload.loss == "cross_entropy"
    network = Network(workload.sizes, workload.activation, loss=workload.loss)
    network.weights, network.biases = sklearn_model.coefs_, sklearn_model.intercepts_
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count
    session = onnxruntime.InferenceSession(build_onnx_model(workload, network), options)
    estimator = (MLPClassifier if is_classification else MLPRegressor).from_sklearn(sklearn_model)
    np.testing.assert_allclose(network.predict(X), session.run(None, {"X": X})[0], atol=1e-4)
    return {
        "ONNX Runtime": lambda X: session.run(None, {"X": X}),
        "Network": network.predict,
        "MLP": estimator.predict,
    }


def time_calls(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Return each function's seconds per call, in its median round."""
    samples = defaultdict[str, list[float]](list)
    for call in calls.values():
        call()  # compiles
    for _, (name, call) in product(range(ROUND_COUNT), calls.items()):
        start, call_count = read_clock(), 0
        while (seconds := read_clock() - start) < TIMING_SECONDS:
            batch_count = 1 + call_count // 2  # reads the clock seldom
            for _ in range(batch_count):
                call()
            call_count += batch_count
        samples[name].append(seconds / call_count)
        while is_process_busy():  # idle threads spin-wait, which would slow the next predictor
            pass
    return {name: median(seconds) for name, seconds in samples.items()}


def time_predictors(workload: Workload, core_count: int) -> list[dict[str, float]]:
    """Return each predictor's seconds per call, for each of `ROW_COUNTS`."""
    X = np.random.default_rng(1).standard_normal((max(ROW_COUNTS), workload.sizes[0]), np.float32)
    predictors = create_predictors(workload, core_count)
    return [
        time_calls({name: partial(predict, X[:row_count]) for name, predict in predictors.items()})
        for row_count in ROW_COUNTS
    ]


def compare_with_onnx_runtime(workloads: list[Workload], core_counts: list[int]) -> None:
    title = "Speed-up over ONNX Runtime, by row count"
    headings = (f"{row_count:,}" for row_count in ROW_COUNTS)
    table = Table("layers", "cores", "", *headings, title=title, box=box.SIMPLE_HEAD)
    speedups = defaultdict[str, list[float]](list)
    for workload, core_count in product(workloads, core_counts):
        timings = run_pinned(core_count, partial(time_predictors, workload, core_count))
        onnx_seconds = [seconds.pop("ONNX Runtime") for seconds in timings]
        cells = (f"{seconds * 1e6:,.1f} µs" for seconds in onnx_seconds)
        table.add_row("-".join(map(str, workload.sizes)), str(core_count), "ONNX Runtime", *cells)
        for name in timings[0]:
            ratios = [peer / own[name] for peer, own in zip(onnx_seconds, timings, strict=True)]
            table.add_row("", "", name, *(f"{ratio:.2f}×" for ratio in ratios))
            speedups[name] += ratios
    table.caption = "Geometric means: " + ", ".join(
        f"{name} {geometric_mean(ratios):.2f}×" for name, ratios in speedups.items()
    )
    print_table(table)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prediction", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", choices=WORKLOADS, help=f"default: {', '.join(WORKLOAD_NAMES)}"
    )
    add_cores_argument(parser)
    args = parser.parse_args()
    compare_with_onnx_runtime(
        [WORKLOADS[name] for name in args.workloads or WORKLOAD_NAMES], args.cores
    )
    run_script = partial(
        subprocess.run,
        [sys.executable, "-c", XOR_SCRIPT],
        check=True,
        env=os.environ | BYTECODE_CACHE_ENVIRONMENT,
    )
    durations = repeat(run_script, number=1, repeat=ROUND_COUNT + 1)[1:]
    print(f"A fresh process trains XOR and predicts in {np.median(durations):.2f} s (the median)")


if __name__ == "__main__":
    main()
