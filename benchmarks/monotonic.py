"""Compare the test loss with and without monotonic constraints that are true.

Usage: python -m benchmarks.monotonic [DIRECTORY ...]

The simulated tables need no DIRECTORY. `benchmarks.tables` describes one.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.tables import select_tables, split_rows
from densefit import TabularClassifier, TabularRegressor

# What knowledge of each domain suggests. Class 1 of heloc is "Good".
CONSTRAINTS = {
    "california_housing": {"median_income": 1},
    "concrete": {"cement": 1, "age": 1},
    "fiat_500": {"km": -1, "age_in_days": -1},
    "heloc": {"NumInqLast6M": -1, "NumSatisfactoryTrades": 1},
    "insurance_charges": {"age": 1, "bmi": 1},
    "miami_housing": {"TOT_LVG_AREA": 1, "LND_SQFOOT": 1},
}
_TRAINING_ROW_COUNT, _TEST_ROW_COUNT = 4000, 20_000


class Case(NamedTuple):
    name: str
    X: pd.DataFrame
    y: Any
    constraints: dict[str, int]
    is_classification: bool
    split: Sequence[Any]


def simulate_cases() -> Iterator[Case]:
    """Demand falls with the price, at a rate that depends on the shop, and saturates with ads."""
    random, row_count = np.random.default_rng(0), _TRAINING_ROW_COUNT + _TEST_ROW_COUNT
    price, ads = random.uniform(1, 10, row_count), random.exponential(2, row_count)
    season, shop = random.uniform(0, 6.28, row_count), random.integers(6, size=row_count)
    X = pd.DataFrame({"price": price, "ads": ads, "season": season, "shop": shop.astype(str)})
    X = X.assign(shop="shop " + X["shop"], noise=random.normal(size=row_count))
    demand = 10 * price ** -(0.2 + 0.15 * shop) * (1 + 0.3 * np.sin(2 * season)) + 2 * np.tanh(ads)
    steps = 2.0 * (price < 4) + (price < 7) * (shop % 2) + (ads > 1) * (1 + np.cos(season))
    odds = np.exp(2 * (demand - demand.mean()) / demand.std())
    targets = {
        "simulated demand": random.normal(demand, 0.5),
        "simulated steps": random.normal(steps, 0.5),
        "simulated purchase": random.random(row_count) < odds / (1 + odds),
    }
    split = np.split(np.arange(row_count), [_TRAINING_ROW_COUNT])
    for name, y in targets.items():
        yield Case(name, X, y, {"price": -1, "ads": 1}, y.dtype == bool, split)


def load_cases(directory: Path) -> Iterator[Case]:
    for table in select_tables(directory, []):
        if constraints := CONSTRAINTS.get(table.name):
            X, y = table.load()
            yield Case(table.name, X, y, constraints, table.is_classification, split_rows(len(X)))


def measure_loss(case: Case, **parameters: Any) -> float:
    """Return the log loss or the root mean squared error."""
    (train, test), X, y = case.split, case.X, case.y
    if case.is_classification:
        classifier = TabularClassifier(**parameters).fit(X.iloc[train], y[train])
        return float(log_loss(y[test], classifier.predict_proba(X.iloc[test])))
    regressor = TabularRegressor(**parameters).fit(X.iloc[train], y[train])
    return float(root_mean_squared_error(y[test], regressor.predict(X.iloc[test])))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.monotonic", description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="the number of fits to average")
    args, ratios = parser.parse_args(), []
    for case in (
        *simulate_cases(),
        *(own for path in args.directories for own in load_cases(path)),
    ):
        free, constrained = (
            mean(measure_loss(case, monotonic_cst=own, random_state=s) for s in range(args.seeds))
            for own in (None, case.constraints)
        )
        ratios.append(constrained / free)
        print(f"{case.name:<20}{free:>12.5g}{constrained:>12.5g}{ratios[-1]:>8.3f}", flush=True)
    print(f"Constrained over free, geometric mean: {geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
