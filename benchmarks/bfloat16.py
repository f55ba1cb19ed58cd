"""Time precision="bfloat16", on a processor that supports it: python -m benchmarks.bfloat16."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from rich import box
from rich.table import Table

from benchmarks.contenders import PEERS
from benchmarks.output import print_table
from benchmarks.training import CORE_COUNTS, find_fastest_peer, time_steps
from benchmarks.workloads import WORKLOADS
from densefit import Network
from densefit.reading.idx import read_idx_folder

DIGITS, EPOCH_COUNT, SEEDS = np.arange(10), 3, (0, 1, 2)


def compare_accuracy(directory: Path) -> None:
    """Print the MNIST test accuracy of the "wide" network in each precision."""
    (train, test), workload = read_idx_folder(directory), WORKLOADS["wide"]
    for precision in ("full", "bfloat16"):
        accuracies = []
        for seed in SEEDS:
            net = Network(workload.sizes, loss=workload.loss, seed=seed, precision=precision)
            net.train(
                train.pixels,
                train.one_hot(DIGITS),
                EPOCH_COUNT,
                workload.batch_size,
                schedule="cosine",
            )
            accuracies.append(test.accuracy(net.predict(test.pixels), DIGITS))
        print(f"{precision}: test accuracy", *(f"{accuracy:.2%}" for accuracy in accuracies))


def compare_speed() -> None:
    float32_workloads = [WORKLOADS["deep"], WORKLOADS["wide"]]
    bfloat16_workloads = [replace(workload, bfloat16=True) for workload in float32_workloads]
    names, core_count = ["pytorch", "jax", "densefit"], max(CORE_COUNTS)
    timings = time_steps(
        [*PEERS, "densefit"],
        float32_workloads + bfloat16_workloads,
        budget_seconds=1.0,
        round_count=3,
    )
    title = f"Microseconds per step on {core_count} cores: float32 / bfloat16"
    table = Table("workload", *names, "over float32 peers", title=title, box=box.SIMPLE_HEAD)
    for pair in zip(float32_workloads, bfloat16_workloads, strict=True):
        cells = (
            " / ".join(f"{timings[name, core_count][workload] * 1e6:.0f}" for workload in pair)
            for name in names
        )
        ratio = (
            find_fastest_peer(timings, pair[0], core_count)[1]
            / timings["densefit", core_count][pair[1]]
        )
        table.add_row(pair[0].name, *cells, f"{ratio:.2f}×")
    print_table(table)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bfloat16", description=__doc__)
    parser.add_argument(
        "--mnist", type=Path, help="a directory of MNIST's IDX files, to compare accuracy"
    )
    args = parser.parse_args()
    Network([1, 1], precision="bfloat16")  # fail early if bfloat16 is unsupported
    compare_speed()
    if args.mnist:
        compare_accuracy(args.mnist)


if __name__ == "__main__":
    main()
