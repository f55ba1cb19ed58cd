"""Compare a tabular estimator's own scores and intervals with their values on fresh rows.

Usage: python -m benchmarks.validity [KIND ...] [--seeds 10] [--preset default]

Each kind of table is synthetic, so fresh rows come from the process that made the training rows.
They are new entities where the rows have groups, and the next tenth of the time where they have a
trend. The estimators get no hint of duplicates, groups or time.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich import box
from rich.table import Column, Table
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.output import print_table
from densefit import DataWarning, TabularClassifier, TabularRegressor

FRESH_ROW_COUNT, COVERAGE = 5000, 0.9


class Rows(NamedTuple):
    X: pd.DataFrame
    y: Any


class Result(NamedTuple):
    reported_loss: float
    fresh_loss: float
    trivial_loss: float
    coverage: float = np.nan
    fifths: tuple[float, ...] = ()  # coverage in each fifth of the predictions
    noisy_half: float = np.nan  # coverage where x3 is positive


type Generator = np.random.Generator


def draw_rows(random: Generator, row_count: int, noise: float = 1.0) -> Rows:
    X = pd.DataFrame(random.normal(size=(row_count, 5))).add_prefix("x")
    signal = X["x0"] + np.sin(2 * X["x1"]) + X["x0"] * X["x2"] / 2
    return Rows(X, signal.to_numpy() + random.normal(0, noise, row_count))


def take_rows(rows: Rows, indices: Any) -> Rows:
    return Rows(rows.X.iloc[indices], rows.y[indices])


def make_independent(random: Generator, row_count: int, is_training: bool) -> Rows:
    return draw_rows(random, row_count)


def make_noise(random: Generator, row_count: int, is_training: bool) -> Rows:
    return Rows(draw_rows(random, row_count).X, random.normal(size=row_count))


def make_duplicates(random: Generator, row_count: int, is_training: bool) -> Rows:
    """Each row occurs twice, and one of them eleven times."""
    if not is_training:
        return draw_rows(random, row_count)
    indices = np.r_[np.arange(row_count) // 2, np.zeros(9, int)]
    return take_rows(draw_rows(random, row_count // 2), random.permutation(indices))


def make_oversampled(random: Generator, row_count: int, is_training: bool) -> Rows:
    """Each row of a class of one in ten occurs nine times, in the fresh rows too."""
    X, y = draw_rows(random, row_count)
    indices = np.arange(row_count).repeat(np.where(y > 2, 9, 1))
    return take_rows(Rows(X, y > 2), random.permutation(indices))


def make_groups(random: Generator, row_count: int, is_training: bool) -> Rows:
    """Each speaker has ten rows, a trait that identifies them, and an effect on the target."""
    (X, y), speakers = draw_rows(random, row_count, 0.5), random.permutation(row_count) // 10
    traits, effects = random.normal(size=(2, speakers.max() + 1))[:, speakers]
    names = [f"{'known' if is_training else 'new'}-{number}" for number in speakers]
    return Rows(X.assign(speaker=names, x4=traits), y + effects)


def make_trend(random: Generator, row_count: int, is_training: bool) -> Rows:
    days = np.arange(1000) if is_training else random.integers(1000, 1100, row_count)
    X, y = draw_rows(random, len(days))
    return Rows(X.assign(date=pd.Timestamp("2020") + pd.to_timedelta(days, "D")), y + 0.01 * days)


def make_outliers(random: Generator, row_count: int, is_training: bool) -> Rows:
    """One target in 1,000 is mistyped."""
    X, y = draw_rows(random, row_count)
    y[random.choice(row_count, row_count // 1000, replace=False)] = 1000
    return Rows(X, y)


def make_rare_class(random: Generator, row_count: int, is_training: bool) -> Rows:
    """About 2% of the rows are positive."""
    X, y = draw_rows(random, 2 * row_count)
    return Rows(X, y > 3.6)


def make_zero_inflated(random: Generator, row_count: int, is_training: bool) -> Rows:
    X, y = draw_rows(random, row_count)
    return Rows(X, (y > 1.3) * random.lognormal(0, 0.5, row_count))


def make_heteroscedastic(random: Generator, row_count: int, is_training: bool) -> Rows:
    X, y = draw_rows(random, row_count, 0)
    return Rows(X, y + np.where(X["x3"] > 0, 2, 0.5) * random.normal(size=row_count))


def make_skewed(random: Generator, row_count: int, is_training: bool) -> Rows:
    X, y = draw_rows(random, row_count)
    return Rows(X, np.exp(0.35 * y))


KINDS: dict[str, Callable[[Generator, int, bool], Rows]] = {
    name.removeprefix("make_"): value for name, value in globals().items() if name[:5] == "make_"
}


def measure_validity(kind: str, seed: int, preset: str, row_count: int = 1000) -> Result:
    random = np.random.default_rng(seed)
    training, (X, y) = (
        KINDS[kind](random, row_count, True),
        KINDS[kind](random, FRESH_ROW_COUNT, False),
    )
    estimator_class = TabularClassifier if y.dtype == bool else TabularRegressor
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        model = estimator_class(preset=preset, random_state=seed, n_jobs=1).fit(*training)
    trivial = np.full(len(y), training.y.mean())
    if y.dtype == bool:
        return Result(model.oof_loss_, log_loss(y, model.predict_proba(X)), log_loss(y, trivial))
    predictions, (lower, upper) = model.predict(X), model.predict_interval(X, COVERAGE)
    is_covered = (lower <= y) & (y <= upper)
    fifths = is_covered[np.argsort(predictions)].reshape(5, -1).mean(axis=1)
    losses = (root_mean_squared_error(y, own) for own in (predictions, trivial))
    noisy_half = is_covered[X["x3"] > 0].mean()
    return Result(model.oof_loss_, *losses, is_covered.mean(), tuple(fifths), noisy_half)


def format_row(results: list[Result]) -> list[str]:
    """Each figure is a mean over the seeds."""
    reported, fresh, trivial, coverage, fifths, noisy_half = (
        np.mean(values, axis=0) for values in zip(*results, strict=True)
    )
    cells = [f"{reported:.3f}", f"{fresh:.3f}", f"{reported / fresh:.2f}", f"{trivial:.3f}"]
    if np.isnan(coverage):
        return cells
    return [
        *cells,
        f"{coverage:.1%}",
        f"{min(fifths):.0%} to {max(fifths):.0%}",
        f"{noisy_half:.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", choices=list(KINDS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--preset", default="default")
    args = parser.parse_args()
    headings = "Reported", "Fresh", "Ratio", "Trivial", "Coverage", "In fifths", "Where x3 > 0"
    table = Table("Table", *(Column(own, justify="right") for own in headings), box=box.MARKDOWN)
    for kind in args.kinds or KINDS:
        results = [measure_validity(kind, seed, args.preset) for seed in range(args.seeds)]
        table.add_row(kind, *format_row(results))
    print_table(table)


if __name__ == "__main__":
    main()
