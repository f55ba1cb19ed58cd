"""Time a whole tabular fit on a GPU and on the CPU's cores: python -m benchmarks.gpu_fit."""

import argparse
from functools import partial
from timeit import timeit

import densefit
from benchmarks.ensemble import make_classification_table
from benchmarks.processes import list_cpus, run_pinned
from densefit.backends.registry import BACKENDS
from densefit.metrics import compute_log_loss


def measure_fits(preset: str, device: str, row_count: int) -> str:
    """The first fit of a process includes starting the device and compiling."""
    X, y = make_classification_table(2 * row_count)
    model = densefit.TabularClassifier(preset=preset, random_state=0, device=device)
    fit = partial(model.fit, X[:row_count], y[:row_count])
    first, second = timeit(fit, number=1), timeit(fit, number=1)
    loss = compute_log_loss(y[row_count:], model.predict_proba(X[row_count:]))
    return f"first fit {first:.2f} s, second {second:.2f} s, test log loss {loss:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_fit", description=__doc__)
    parser.add_argument("presets", nargs="*", default=["default", "best"])
    parser.add_argument("--device", choices=BACKENDS, default="gpu", help="compared with cpu")
    parser.add_argument("--rows", type=int, default=20_000)
    args, cpu_count = parser.parse_args(), len(list_cpus())
    print(f"TabularClassifier on {args.rows:,} rows, with {cpu_count} CPUs")
    for preset in args.presets:
        for device in (args.device, "cpu"):
            result = run_pinned(cpu_count, partial(measure_fits, preset, device, args.rows))
            print(f"preset={preset}, device={device}: {result}", flush=True)


if __name__ == "__main__":
    main()
