"""The comparison behind early stopping, on Python floats or on arrays."""

from densefit.ops.formula import Term


def is_best_epoch(value: Term, lowest: Term, slack_factor: Term) -> Term:
    """Whether an epoch's `value` is below the `lowest` so far, or within `slack_factor` of it.

    A `slack_factor` of NaN accepts only a lower value.
    """
    return (value < lowest) | (value <= lowest * slack_factor)
