"""Time the MLP estimators against scikit-learn's: python -m benchmarks.estimators [CASE ...]."""

import argparse
from collections.abc import Callable
from functools import partial
from importlib import import_module
from time import perf_counter
from timeit import repeat
from types import ModuleType

import numpy as np
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.contenders.estimator import convert_targets, fit_without_warnings, make_estimator
from benchmarks.processes import run_pinned
from benchmarks.workloads import WORKLOADS

LIBRARIES = ("sklearn.neural_network", "densefit")
CORE_COUNT = 2
WORKLOAD = WORKLOADS["default"]


def time_best_of_three(function: Callable[[], object]) -> float:
    return min(repeat(function, number=1, repeat=3))


def time_float64_fit(library: ModuleType, solver: str, iteration_count: int) -> float:
    X, Y = WORKLOAD.make_data()
    model = make_estimator(library, WORKLOAD, iteration_count).set_params(solver=solver)
    return time_best_of_three(
        partial(fit_without_warnings, model, X.astype(float), convert_targets(WORKLOAD, Y))
    )


def time_sparse_fit(library: ModuleType) -> float:
    """Time one epoch on 100,000 × 100,000 with 50 nonzeros per row, and 16 hidden units."""
    rng, size = np.random.default_rng(0), 100_000
    X = sparse.random_array((size, size), density=50 / size, format="csr", dtype="f", rng=rng)
    model = library.MLPClassifier(16, max_iter=1, random_state=0)
    fit = partial(fit_without_warnings, model, X, X @ rng.normal(size=size) > 0)
    return min(repeat(fit, number=1, repeat=2))


def time_one_row_partial_fit(library: ModuleType, class_name: str) -> float:
    X, Y = WORKLOAD.make_data()
    y, call_count = convert_targets(WORKLOAD, Y), 500
    model = getattr(library, class_name)(max_iter=1, random_state=0)
    fit_without_warnings(model, X[:call_count], y[:call_count])

    def fit_row_by_row() -> None:
        for index in range(call_count):
            model.partial_fit(X[index : index + 1], y[index : index + 1])

    return time_best_of_three(fit_row_by_row) / call_count


def time_grid_search(library: ModuleType) -> float:
    """Time the first fits of the process, so that compilation is included."""
    start = perf_counter()
    steps = [("scale", StandardScaler()), ("mlp", library.MLPClassifier(random_state=0))]
    grid = {
        "mlp__hidden_layer_sizes": [8, 16, 32, 64, 100, 128],
        "mlp__activation": ["relu", "tanh"],
        "mlp__alpha": [1e-4, 1e-2],
    }
    fit_without_warnings(GridSearchCV(Pipeline(steps), grid), *load_wine(return_X_y=True))
    return perf_counter() - start


CASES: dict[str, Callable[[ModuleType], float]] = {
    "float64": partial(time_float64_fit, solver="adam", iteration_count=10),
    "lbfgs": partial(time_float64_fit, solver="lbfgs", iteration_count=15),
    "sparse": time_sparse_fit,
    "partial_fit-classifier": partial(time_one_row_partial_fit, class_name="MLPClassifier"),
    "partial_fit-regressor": partial(time_one_row_partial_fit, class_name="MLPRegressor"),
    "search": time_grid_search,
}


def time_case(case: str, library: str) -> float:
    return CASES[case](import_module(library))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.estimators", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; default: all")
    cases = parser.parse_args().cases or list(CASES)
    if unknown := [case for case in cases if case not in CASES]:
        parser.error(f"cases are {', '.join(CASES)}; got {', '.join(unknown)}")
    print(f"{'case':24}{'scikit-learn':>15}{'densefit':>15}{'speed-up':>10}")
    for case in cases:
        sklearn_seconds, densefit_seconds = (
            run_pinned(CORE_COUNT, partial(time_case, case, name)) for name in LIBRARIES
        )
        times = f"{sklearn_seconds * 1e3:12.3f} ms{densefit_seconds * 1e3:12.3f} ms"
        print(f"{case:24}{times}{sklearn_seconds / densefit_seconds:9.1f}×", flush=True)


if __name__ == "__main__":
    main()
