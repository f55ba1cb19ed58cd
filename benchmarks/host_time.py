"""Time the host's part of an epoch of 32 stacked members: python -m benchmarks.host_time.

It is the CPU time of the training thread, apart from its waits for the device. Wall time would
include the work of JAX's CPU back end, whose threads preempt that one.
"""

import argparse
from itertools import pairwise
from statistics import fmean
from time import thread_time
from typing import Any
from unittest.mock import patch

import densefit
from benchmarks.ensemble import make_classification_table
from densefit.backends.jax import placement, programs, stack

MEMBER_COUNT, ROW_COUNT = 32, 2000
# The host's work depends on the number of arrays and not on their sizes, so narrow layers do.
HIDDEN_SIZES, COLUMN_COUNT = (8, 8, 8), 2


def measure_calls(device: str, steps_per_call: int) -> tuple[float, float]:
    """Return the host's seconds per call and per epoch."""
    waits: list[tuple[float, float]] = []

    def get_timed_program(*key: Any) -> programs.Program:
        program = programs.get_program(*key)

        def call_and_wait(*args: Any) -> Any:
            results, start = program(*args), thread_time()
            results[0].epoch_count.block_until_ready()
            waits.append((start, thread_time()))
            return results

        return call_and_wait

    X, y = make_classification_table(ROW_COUNT)
    model = densefit.TabularRegressor(  # which takes all its epochs
        hidden_layer_sizes=HIDDEN_SIZES, n_members=MEMBER_COUNT, random_state=0, device=device
    )
    with (
        patch.object(stack, "get_program", get_timed_program),
        patch.object(placement.Placement, "estimate_steps_per_call", lambda *_: steps_per_call),
    ):
        model.fit(X[:, :COLUMN_COUNT], y)
    # Each gap holds the end of one call and the dispatch of the next. The first call compiles.
    gaps = [start - end for (_, end), (start, _) in pairwise(waits)]
    per_call, epoch_count = fmean(gaps), max(len(own.loss) for own in model.histories_)
    return per_call, per_call * len(waits) / epoch_count


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host_time", description=__doc__)
    parser.add_argument("--device", default="jax", help="densefit's device")
    parser.add_argument(
        "--steps-per-call",
        type=int,
        nargs="+",
        default=[480, 64],
        help="an epoch has 57 steps, and a GPU takes 400 to 750 of the default recipe in a call",
    )
    args = parser.parse_args()
    for steps_per_call in args.steps_per_call:
        per_call, per_epoch = measure_calls(args.device, steps_per_call)
        print(
            f"{MEMBER_COUNT} members, at most {steps_per_call} steps a call: the host takes "
            f"{per_call * 1e3:.2f} ms a call, and {per_epoch * 1e3:.2f} ms an epoch",
            flush=True,
        )


if __name__ == "__main__":
    main()
