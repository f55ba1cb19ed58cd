"""Check and time everything on a GPU, in under eight minutes: python -m benchmarks.gpu."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

from densefit.backends.registry import BACKENDS

# Each part's share of the time limit. What one leaves unused goes to those after it.
SHARES = {"tests": 12, "fit": 7, "host": 3, "cores": 7, "steps": 18}


def build_arguments(part: str, args: argparse.Namespace) -> list[str]:
    """Return the arguments of `python -m`."""
    device, peers = f"--device={args.device}", ["--no-peers"] * args.no_peers
    return {
        "tests": ["pytest", "-q", "-m", "jax", "-n", "auto", "--maxprocesses=8", "tests/backends"],
        "fit": ["benchmarks.gpu_fit", device],
        "host": ["benchmarks.host_time", device],
        "cores": ["benchmarks.cores"],
        "steps": ["benchmarks.gpu_steps", *args.workloads, device, *peers],
    }[part]


def run_module(arguments: Sequence[str], device: str, timeout: float) -> str:
    """Return the outcome. The module's process and its children have all ended by then."""
    # The tests' tolerances are for products at full precision.
    variables = {"DENSEFIT_TEST_DEVICE": device.removesuffix("-tf32"), "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, env=os.environ | variables, process_group=0) as process:
        try:
            return "failed" if process.wait(timeout) else "passed"
        except subprocess.TimeoutExpired:
            return "timed out"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("workloads", nargs="*", help="run only the part steps, on these workloads")
    parser.add_argument("--part", action="append", choices=SHARES, help="repeatable; default: all")
    parser.add_argument("--device", choices=BACKENDS, default="gpu", help="densefit's device")
    parser.add_argument("--no-peers", action="store_true", help="skip PyTorch, which needs CUDA")
    parser.add_argument("--time-limit", type=float, default=470, help="seconds for all the parts")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    parts = args.part or (["steps"] if args.workloads else list(SHARES))
    deadline, outcomes = monotonic() + args.time_limit, []
    for index, part in enumerate(parts):
        arguments, start = build_arguments(part, args), monotonic()
        timeout = (deadline - start) * SHARES[part] / sum(SHARES[own] for own in parts[index:])
        print(f"\n$ python -m {' '.join(arguments)}  # at most {timeout:.0f} s", flush=True)
        outcomes.append((part, run_module(arguments, args.device, timeout), monotonic() - start))
    print(*(f"\n{part}: {outcome} after {seconds:.0f} s" for part, outcome, seconds in outcomes))
    sys.exit(any(outcome != "passed" for _, outcome, _ in outcomes))


if __name__ == "__main__":
    main()
