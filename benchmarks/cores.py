"""Time the CPU back end on 1, 2, 4 and up to all the cores: python -m benchmarks.cores."""

from dataclasses import replace
from timeit import timeit

from rich import box
from rich.table import Column, Table

import densefit
from benchmarks.ensemble import make_classification_table
from benchmarks.measurements import time_step
from benchmarks.output import print_table
from benchmarks.processes import list_cpus, list_physical_cores, run_pinned
from benchmarks.workloads import WORKLOADS

STEP_WORKLOADS = [
    WORKLOADS["default"],
    WORKLOADS["deep"],
    replace(WORKLOADS["wide"], steps_per_epoch=4),
    replace(WORKLOADS["deep"], name="deep-4096", batch_size=4096, steps_per_epoch=4),
]
_BUDGET_SECONDS = 0.6


def measure_milliseconds() -> dict[str, float]:
    """Return the time of a step of each workload, and of a whole fit of 16 members."""
    seconds = {own.name: time_step("densefit", own, _BUDGET_SECONDS) for own in STEP_WORKLOADS}
    X, y = make_classification_table(2000)
    model = densefit.TabularClassifier(n_members=16, random_state=0)
    model.fit(X[:200], y[:200])  # compiles most of the kernels
    seconds["tabular fit"] = timeit(lambda: model.fit(X, y), number=1)
    return {name: 1e3 * value for name, value in seconds.items()}


def main() -> None:
    cpu_count = len(list_cpus())
    counts = sorted({cpu_count, *(1 << power for power in range(cpu_count.bit_length()))})
    timings = {}
    for count in counts:
        timings[count] = run_pinned(count, measure_milliseconds)
        print(count, "CPUs:", *(f"{n} {ms:,.3f} ms;" for n, ms in timings[count].items()))
    title = f"Speed-up by CPU count ({len(list_physical_cores())} physical cores)"
    columns = (Column(str(count), justify="right") for count in counts)
    table = Table("workload", *columns, title=title, box=box.SIMPLE_HEAD)
    for name, single in timings[1].items():
        table.add_row(name, *(f"{single / timings[count][name]:.2f}×" for count in counts))
    print_table(table)


if __name__ == "__main__":
    main()
