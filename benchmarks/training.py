"""Time a training step of densefit and its peers: python -m benchmarks.training [WORKLOAD ...]."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from rich import box
from rich.progress import track
from rich.table import Column, Table

from benchmarks import chart, measurements
from benchmarks.contenders import CONTENDERS, PEERS
from benchmarks.output import print_table
from benchmarks.processes import list_physical_cores, run_pinned, start_pinned_process
from benchmarks.workloads import WORKLOADS, Workload, create_mnist_workloads

CORE_COUNTS = (1, 2)

# Seconds per step, by contender and core count, then by workload.
Timings = dict[tuple[str, int], dict[Workload, float]]


def time_steps(
    names: Sequence[str],
    workloads: Sequence[Workload],
    budget_seconds: float,
    round_count: int,
    core_counts: Sequence[int] = CORE_COUNTS,
) -> Timings:
    """Return each contender's median round. Rounds are interleaved, to share any drift."""
    samples = {key: defaultdict[Workload, list[float]](list) for key in product(names, core_counts)}
    runs = list(product(range(round_count), workloads, samples))
    with ExitStack() as stack:
        processes = {
            (name, core_count): stack.enter_context(start_pinned_process(core_count))
            for name, core_count in samples
        }
        for _, workload, (name, core_count) in track(
            runs, "Timing", auto_refresh=False, transient=True
        ):
            process = processes[name, core_count]
            future = process.submit(measurements.time_step, name, workload, budget_seconds)
            samples[name, core_count][workload].append(future.result())
    return {
        key: {workload: median(seconds) for workload, seconds in own.items()}
        for key, own in samples.items()
    }


def list_core_counts(timings: Timings) -> list[int]:
    return sorted({core_count for _, core_count in timings})


def create_table(timings: Timings, title: str, headings: Iterable[str]) -> Table:
    columns = (Column(heading, justify="right") for heading in headings)
    title += f"\ncores: {format_by_core_count(timings, str)}"
    return Table("workload", *columns, title=title, box=box.SIMPLE_HEAD, collapse_padding=True)


def format_by_core_count(timings: Timings, format_cell: Callable[[int], str]) -> str:
    return " / ".join(map(format_cell, list_core_counts(timings)))


def format_microseconds(timings: Timings, name: str, workload: Workload, core_count: int) -> str:
    value = timings[name, core_count][workload] * 1e6
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def find_fastest_peer(timings: Timings, workload: Workload, core_count: int) -> tuple[str, float]:
    """Return the name and step time of the fastest peer on at most `core_count` cores."""
    seconds, name = min(
        (seconds[workload], name)
        for (name, peer_core_count), seconds in timings.items()
        if name in PEERS and peer_core_count <= core_count
    )
    return name, seconds


def compute_speedup(
    timings: Timings, workload: Workload, core_count: int, name: str = "densefit"
) -> float:
    _, peer_seconds = find_fastest_peer(timings, workload, core_count)
    return peer_seconds / timings[name, core_count][workload]


def build_step_time_table(
    timings: Timings, names: Sequence[str], workloads: Sequence[Workload]
) -> Table:
    table = create_table(timings, "Microseconds per step", names)
    for workload in workloads:
        cells = (
            format_by_core_count(timings, partial(format_microseconds, timings, name, workload))
            for name in names
        )
        table.add_row(workload.name, *cells)
    return table


def format_densefit_row(timings: Timings, workload: Workload, peak_flops: float) -> list[str]:
    def format_peak_fraction(core_count: int) -> str:
        seconds = timings["densefit", core_count][workload]
        return f"{workload.compute_peak_fraction(seconds, core_count * peak_flops):.0%}"

    def format_speedup(name: str, core_count: int) -> str:
        if not has_peer or (name, core_count) not in timings:
            return "-"
        return f"{compute_speedup(timings, workload, core_count, name):.2f}×"

    has_peer = any(name in PEERS for name, _ in timings)
    first_step_seconds = run_pinned(
        max(list_core_counts(timings)), partial(measurements.time_first_step, workload)
    )
    return [
        workload.name,
        format_by_core_count(timings, partial(format_speedup, "densefit")),
        format_by_core_count(timings, partial(format_speedup, "densefit-mlp")),
        format_by_core_count(timings, format_peak_fraction),
        f"{first_step_seconds:.2f} s",
    ]


def build_densefit_table(timings: Timings, workloads: Sequence[Workload]) -> Table:
    peak_flops = run_pinned(1, measurements.measure_core_peak_flops)
    table = create_table(
        timings, "densefit", ["Network over peers", "MLP over peers", "share of peak", "first step"]
    )
    table.caption = f"Measured peak: {peak_flops / 1e9:.0f} GFLOP/s per core"
    for workload in workloads:
        table.add_row(*format_densefit_row(timings, workload, peak_flops))
    return table


def add_cores_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cores",
        type=int,
        nargs="+",
        default=CORE_COUNTS,
        choices=range(1, len(list_physical_cores()) + 1),
        help="the core counts to time; default: 1 2",
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument(
        "-c", "--contender", action="append", choices=CONTENDERS, help="repeatable; default: all"
    )
    parser.add_argument("--seconds", type=float, default=1.0, help="the time budget of each timing")
    parser.add_argument("--rounds", type=int, default=1, help="the repetitions of each timing")
    parser.add_argument("--chart", type=Path, help="the path of an SVG chart to write")
    parser.add_argument(
        "--mnist",
        type=Path,
        help="a directory of MNIST's IDX files: adds mnist30, mnist100 and mnist-wide",
    )
    add_cores_argument(parser)
    args = parser.parse_args()
    workloads = WORKLOADS | (create_mnist_workloads(args.mnist) if args.mnist else {})
    if unknown := [name for name in args.workloads if name not in workloads]:
        parser.error(f"workloads are {', '.join(workloads)}; got {', '.join(unknown)}")
    args.workloads = [workloads[name] for name in args.workloads or workloads]
    if args.chart and args.contender:
        parser.error("--chart needs every contender; omit --contender")
    if (available := len(list_physical_cores())) < max(args.cores):
        parser.error(
            f"the benchmark needs {max(args.cores)} cores; this process may use {available}"
        )
    return args


def main() -> None:
    args = parse_arguments()
    workloads, names = args.workloads, args.contender or list(CONTENDERS)
    timings = time_steps(names, workloads, args.seconds, args.rounds, args.cores)
    print_table(build_step_time_table(timings, names, workloads))
    if "densefit" in names:
        print_table(build_densefit_table(timings, workloads))
    if args.chart:
        peer_seconds = {
            name: {
                workload: min(timings[name, core_count][workload] for core_count in args.cores)
                for workload in workloads
            }
            for name in PEERS
        }
        chart.draw_speed_chart(
            peer_seconds | {"densefit": timings["densefit", max(args.cores)]},
            max(args.cores),
            args.chart,
        )


if __name__ == "__main__":
    main()
