"""A small table for the tests of the commands and workflows."""

from datetime import date, timedelta

import numpy as np
import polars as pl

SMALL_MODEL_FLAGS = ("--preset", "fast", "--members", 1, "--layers", 16)


def make_sales(row_count=200, seed=0):
    """Return a table whose revenue depends most on price, then on branch, and not on noise."""
    rng = np.random.default_rng(seed)
    price, branch = (
        rng.uniform(1, 9, row_count).round(2),
        rng.choice(["007", "7", "012"], row_count),
    )
    revenue = 10 * price + 30 * (branch == "007") + rng.normal(0, 3, row_count)
    return pl.DataFrame(
        {
            "price": price,
            "branch": branch,
            "noise": rng.normal(size=row_count).round(3),
            "revenue": revenue.round(2),
            "won": np.where(revenue > 60, "yes", "no"),
        }
    )


def make_dates(row_count=200):
    return pl.Series(
        "day", [date(2024, 1, 1) + timedelta(days=index // 2) for index in range(row_count)]
    )
