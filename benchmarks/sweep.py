"""Time training on seeded random workloads, against every peer: python -m benchmarks.sweep."""

import argparse
import math
import random
from dataclasses import replace
from itertools import pairwise
from statistics import geometric_mean

from rich import box
from rich.table import Table

from benchmarks import measurements
from benchmarks.contenders import PEERS
from benchmarks.output import print_table
from benchmarks.processes import run_pinned
from benchmarks.training import (
    Timings,
    add_cores_argument,
    compute_speedup,
    find_fastest_peer,
    list_core_counts,
    time_steps,
)
from benchmarks.workloads import Workload
from densefit.ops.activations import HIDDEN_ACTIVATIONS

MAX_WIDTH, MAX_CLASS_COUNT, MAX_BATCH_SIZE, MAX_ROW_COUNT = 3000, 1000, 1024, 20_000
# These limit a run to minutes. The memory traffic of one weight costs about 100 operations.
MAX_STEP_FLOPS, EPOCH_FLOPS, FLOPS_PER_WEIGHT = 1e10, 1e9, 100
MIN_STEP_COUNT, MAX_STEP_COUNT = 4, 500


def generate_workloads(workload_count: int, seed: int) -> list[Workload]:
    """Sizes are log-uniform, activations cycle, and every sixth workload uses a full batch."""
    rng = random.Random(seed)
    workloads: list[Workload] = []
    activations = [name for name in HIDDEN_ACTIVATIONS if name != "logistic"]

    def sample_log_uniform(low: int, high: int) -> int:
        return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))

    while (index := len(workloads)) < workload_count:
        is_classification, is_full_batch = rng.random() < 0.6, index % 6 == 5
        widths = [sample_log_uniform(1, MAX_WIDTH) for _ in range(rng.randint(2, 4))]
        output_range = (2, MAX_CLASS_COUNT) if is_classification else (1, 4)
        batch_range = (100, MAX_ROW_COUNT) if is_full_batch else (1, MAX_BATCH_SIZE)
        workload = Workload(
            str(index + 1),
            (*widths, sample_log_uniform(*output_range)),
            activations[index % len(activations)],
            "cross_entropy" if is_classification else "squared_error",
            rng.choice(["adam", "sgd"]),
            sample_log_uniform(*batch_range),
            steps_per_epoch=1,
            dropout=rng.choice([0, 0, 0, 0.2]),
            dtype=rng.choice(["float32", "float32", "float64"]),
        )
        weight_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(workload.sizes))
        step_count = EPOCH_FLOPS // (workload.flops_per_step + FLOPS_PER_WEIGHT * weight_count)
        step_count = max(
            MIN_STEP_COUNT,
            min(int(step_count), MAX_STEP_COUNT, MAX_ROW_COUNT // workload.batch_size),
        )
        if workload.flops_per_step <= MAX_STEP_FLOPS:
            workloads.append(
                workload if is_full_batch else replace(workload, steps_per_epoch=step_count)
            )
    return workloads


def format_workload(workload: Workload) -> list[str]:
    settings = [workload.activation, workload.optimizer]
    settings += ["dropout"] * bool(workload.dropout) + ["float64"] * (workload.dtype == "float64")
    batch = f"{'all ' * (workload.steps_per_epoch == 1)}{workload.batch_size}"
    return ["-".join(map(str, workload.sizes)), batch, ", ".join(settings)]


def build_table(timings: Timings, workloads: list[Workload], peak_flops: float) -> Table:
    core_count = max(list_core_counts(timings))
    headings = ["layers", "batch", "settings", "fastest peer", "µs", "densefit µs", "speed-up"]
    table = Table(*headings, "share of peak", box=box.SIMPLE_HEAD)
    speedups = {workload: compute_speedup(timings, workload, core_count) for workload in workloads}
    for workload in sorted(workloads, key=speedups.__getitem__):
        peer, peer_seconds = find_fastest_peer(timings, workload, core_count)
        densefit_seconds = timings["densefit", core_count][workload]
        peak_fraction = workload.compute_peak_fraction(densefit_seconds, core_count * peak_flops)
        figures = (
            f"{peer_seconds * 1e6:.2f}",
            f"{densefit_seconds * 1e6:.2f}",
            f"{speedups[workload]:.2f}×",
        )
        table.add_row(*format_workload(workload), peer, *figures, f"{peak_fraction:.0%}")
    table.caption = (
        f"Geometric mean {geometric_mean(speedups.values()):.2f}× on "
        f"{core_count} core(s). Measured peak: {peak_flops / 1e9:.0f} GFLOP/s per core in float32"
    )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--count", type=int, default=36, help="the number of workloads")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0.3, help="the time budget of each timing")
    parser.add_argument("--rounds", type=int, default=1, help="the repetitions of each timing")
    add_cores_argument(parser)
    args = parser.parse_args()
    workloads = generate_workloads(args.count, args.seed)
    timings = time_steps([*PEERS, "densefit"], workloads, args.seconds, args.rounds, args.cores)
    peak_flops = run_pinned(1, measurements.measure_core_peak_flops)
    print_table(build_table(timings, workloads, peak_flops))


if __name__ == "__main__":
    main()
