"""Time a training step on a GPU against PyTorch: python -m benchmarks.gpu_steps [WORKLOAD ...]."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pkgutil import resolve_name

from rich import box
from rich.table import Column, Table

from benchmarks.contenders.base import Contender
from benchmarks.contenders.network import NetworkContender
from benchmarks.ensemble import EnsembleWorkload, RealMlpContender, TabularContender
from benchmarks.output import print_table
from benchmarks.processes import list_cpus, start_pinned_process
from benchmarks.workloads import WORKLOADS as CPU_WORKLOADS
from benchmarks.workloads import Workload
from densefit.backends.registry import BACKENDS

WORKLOADS = {
    workload.name: workload
    for workload in [
        CPU_WORKLOADS["deep"],
        replace(CPU_WORKLOADS["deep"], name="deep-4096", batch_size=4096),
        replace(CPU_WORKLOADS["wide"], name="wide-4096", batch_size=4096),
        EnsembleWorkload("ensemble", (20, 96, 96, 96, 2), "silu", "cross_entropy", "adam", 256, 64),
    ]
}
PEERS = {
    "eager": "EagerContender",
    "graphs": "CudaGraphContender",
    "compile+graphs": "CompiledCudaGraphContender",
}


def create_contender(name: str, workload: Workload, device: str) -> Contender:
    if name in PEERS:  # imported lazily, so that PyTorch and JAX never share a process
        peer_class = resolve_name(f"benchmarks.contenders.pytorch_gpu:{PEERS[name]}")
        return peer_class(workload, tf32=device == "gpu-tf32")
    if isinstance(workload, EnsembleWorkload):
        return (
            RealMlpContender(workload) if name == "RealMLP" else TabularContender(workload, device)
        )
    contender = NetworkContender(workload)
    contender.network.device = device
    return contender


def time_step(name: str, workload: Workload, device: str, budget_seconds: float) -> float:
    contender = create_contender(name, workload, device)
    return 1e6 * contender.time_epoch(budget_seconds) / workload.steps_per_epoch


def time_contender(
    name: str, workloads: Sequence[Workload], device: str, budget_seconds: float
) -> dict[tuple[str, Workload], float]:
    """Return microseconds per step, without the workloads that failed. Print each at once."""
    timings = {}
    with start_pinned_process(len(list_cpus())) as process:
        for workload in workloads:
            future = process.submit(time_step, name, workload, device, budget_seconds)
            if (error := future.exception()) is None:
                timings[name, workload] = future.result()
                print(f"{name} on {workload.name}: {future.result():.0f} µs a step", flush=True)
            else:
                traceback.print_exception(error)
    return timings


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_steps", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--device", choices=BACKENDS, default="gpu", help="densefit's device")
    parser.add_argument(
        "--no-peers", action="store_true", help="skip PyTorch, which needs a CUDA GPU"
    )
    parser.add_argument("--seconds", type=float, default=3.0, help="the time budget of each timing")
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"workloads are {', '.join(WORKLOADS)}; got {', '.join(unknown)}")
    return args


def main() -> None:
    args = parse_arguments()
    workloads = [WORKLOADS[name] for name in args.workloads or WORKLOADS]
    peers = [] if args.no_peers else list(PEERS)
    timings = time_contender("densefit", workloads, args.device, args.seconds)
    for name in peers:  # a peer is timed by its best epoch, which needs a smaller time budget
        timings |= time_contender(name, workloads, args.device, args.seconds / 10)
    has_failed = len(timings) < len(workloads) * (1 + len(peers))
    headings = [*peers, "densefit", *(["over fastest peer"] if peers else [])]
    columns = (Column(heading, justify="right") for heading in headings)
    title = f"Microseconds per step, device={args.device}"
    table = Table("workload", *columns, title=title, box=box.SIMPLE_HEAD)
    for workload in workloads:
        times = [timings.get((name, workload)) for name in (*peers, "densefit")]
        cells = ["failed" if own is None else f"{own:.0f}" for own in times]
        if peers and None not in times:
            cells.append(f"{min(times[:-1]) / times[-1]:.2f}×")
        table.add_row(workload.name, *cells)
    print_table(table)
    if peers and (ensemble := WORKLOADS["ensemble"]) in workloads and find_spec("pytabkit"):
        time_contender("RealMLP", [ensemble], args.device, 0.0)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
