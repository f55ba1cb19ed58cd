"""Compare the loss and fit time of the tabular estimators with CatBoost's.

Usage: python -m benchmarks.tabular DIRECTORY [TABLE ...]

`benchmarks.tables` describes DIRECTORY. With --results, each completed fit is recorded, and skipped
in later runs. CatBoost is fitted once, with its default seed, and densefit with each of --seeds.
"distilled" is the default model after `distill` on its training rows, which alone is timed.
With --predict, the first seed's models also predict 1 and 50,000 of the test rows, from pandas.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from pathlib import Path
from statistics import geometric_mean, mean, median
from time import perf_counter
from typing import Any

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from rich import box
from rich.console import Console
from rich.table import Column, Table
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from benchmarks.output import print_table
from benchmarks.tables import BenchmarkTable, select_tables, split_rows
from densefit import TabularClassifier, TabularRegressor

PEER = "catboost"
MODELS = (PEER, "fast", "default", "distilled", "best")
_BATCH_ROW_COUNT = 50_000


@dataclass(frozen=True)
class FitResult:
    table: str
    model: str
    threads: int
    seed: int
    seconds: float
    loss: float  # log loss, or root mean squared error
    coverage: float | None = None  # of 90% intervals
    calibration_error: float | None = None
    auc_error: float | None = None  # 1 − AUC, for two classes
    row_seconds: float | None = None  # to predict one row
    batch_seconds: float | None = None


# Each seed's result, by table and model.
type Results = dict[tuple[str, str], list[FitResult]]


def make_model(name: str, table: BenchmarkTable, thread_count: int, seed: int = 0) -> Any:
    if name == PEER:
        peer_class = CatBoostClassifier if table.is_classification else CatBoostRegressor
        return peer_class(
            cat_features=table.peer_categorical,
            thread_count=thread_count,
            verbose=0,
            allow_writing_files=False,
        )
    estimator_class = TabularClassifier if table.is_classification else TabularRegressor
    return estimator_class(preset=name, n_jobs=thread_count, random_state=seed)


@lru_cache(maxsize=4)
def fit_model(
    table: BenchmarkTable, name: str, thread_count: int, seed: int
) -> tuple[Any, float, Any, Any]:
    """Return it with its seconds, and the test rows. The peer's added features are not timed."""
    X, y = table.load()
    train_indices, test_indices = split_rows(len(X))
    X = table.add_peer_features(X, train_indices) if name == PEER else X
    if name == "distilled":
        fit = fit_model(table, "default", thread_count, seed)[0].distill
    else:
        fit = partial(make_model(name, table, thread_count, seed).fit, y=y[train_indices])
    X_train, start = X.iloc[train_indices], perf_counter()
    model = fit(X_train)
    return model, perf_counter() - start, X.iloc[test_indices], y[test_indices]


def time_prediction(
    predict: Callable[[Any], Any], X: Any, row_count: int, call_count: int
) -> float:
    """Return the seconds of the fastest call, each on other rows drawn with replacement."""
    rng, durations = np.random.default_rng(0), []
    for _ in range(call_count):
        rows, start = X.iloc[rng.integers(len(X), size=row_count)], perf_counter()
        predict(rows)
        durations.append(perf_counter() - start)
    return min(durations)


def fit_and_score(
    table: BenchmarkTable, name: str, thread_count: int, seed: int, times_prediction: bool = False
) -> FitResult:
    (model, seconds, X, y), scores = fit_model(table, name, thread_count, seed), {}
    if times_prediction:
        predict = partial(model.predict, **({"thread_count": thread_count} if name == PEER else {}))
        scores["row_seconds"] = time_prediction(predict, X, 1, 30)
        scores["batch_seconds"] = time_prediction(predict, X, _BATCH_ROW_COUNT, 2)
    if table.is_classification:
        probabilities = model.predict_proba(X)
        scores["loss"] = log_loss(y, probabilities, labels=model.classes_)
        scores["calibration_error"] = compute_calibration_error(probabilities, y)
        if probabilities.shape[1] == 2:
            scores["auc_error"] = 1 - roc_auc_score(y, probabilities[:, 1])
    else:
        scores["loss"] = root_mean_squared_error(y, model.predict(X))
    if isinstance(model, TabularRegressor):
        lower, upper = model.predict_interval(X, 0.9)
        scores["coverage"] = np.mean((lower <= y) & (y <= upper))
    return FitResult(
        table.name, name, thread_count, seed, seconds, **{k: float(v) for k, v in scores.items()}
    )


def compute_calibration_error(probabilities: Any, y: Any) -> float:
    """Return the expected calibration error, over ten equal-frequency bins of confidence."""
    confidence = probabilities.max(axis=1)
    errors = (confidence - (probabilities.argmax(axis=1) == y))[np.argsort(confidence)]
    return float(np.mean([abs(bin_errors.mean()) for bin_errors in np.array_split(errors, 10)]))


def compute_means(results: Results, model: str, field: str) -> dict[str, float]:
    """Return each table's mean over the seeds, where the field is defined."""
    return {
        table: mean(value for own in by_seed if (value := getattr(own, field)) is not None)
        for (table, name), by_seed in results.items()
        if name == model and getattr(by_seed[0], field) is not None
    }


def compute_ratios(results: Results, model: str, field: str) -> dict[str, float]:
    peer = compute_means(results, PEER, field)
    return {
        table: value / peer[table] for table, value in compute_means(results, model, field).items()
    }


def build_table(results: Results, models: Sequence[str]) -> Table:
    columns = [(f"{PEER} loss", compute_means(results, PEER, "loss"), ".5g")]
    columns.append(("s", compute_means(results, PEER, "seconds"), ".1f"))
    for model in models:
        columns.append((f"{model} ratio", compute_ratios(results, model, "loss"), ".3f"))
        columns.append(("s", compute_means(results, model, "seconds"), ".1f"))
    headings = (Column(heading, justify="right") for heading, _, _ in columns)
    output = Table("table", *headings, box=box.MARKDOWN)
    for table in columns[0][1]:
        output.add_row(table, *(format(values[table], spec) for _, values, spec in columns))
    return output


def format_summary(results: Results, model: str) -> str:
    ratios = compute_ratios(results, model, "loss").values()
    seconds, peer_seconds = (
        sum(compute_means(results, name, "seconds").values()) for name in (model, PEER)
    )
    parts = [
        f"{model}: loss ratio {geometric_mean(ratios):.3f}",
        f"median {median(ratios):.3f}",
        f"highest {max(ratios):.3f}",
        f"lower loss on {sum(ratio < 1 for ratio in ratios)} of {len(ratios)}",
        f"{seconds:.1f} s ({seconds / peer_seconds:.3f} of {PEER}'s)",
    ]
    if auc_ratios := compute_ratios(results, model, "auc_error").values():
        parts.append(f"1 − AUC ratio {geometric_mean(auc_ratios):.3f}")
    for field, rows in (("row_seconds", "1 row"), ("batch_seconds", f"{_BATCH_ROW_COUNT:,} rows")):
        if time_ratios := compute_ratios(results, model, field).values():
            parts.append(f"predicts {rows} {1 / geometric_mean(time_ratios):.2f}× as fast")
    if errors := compute_means(results, model, "calibration_error").values():
        parts.append(f"calibration error {mean(errors):.4f}")
    if coverages := compute_means(results, model, "coverage").values():
        parts.append(f"90% intervals cover {min(coverages):.1%} to {max(coverages):.1%}")
    return ", ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS[:3]))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--results", type=Path, help="a JSON Lines file to read and append to")
    parser.add_argument("--predict", action="store_true", help="also time prediction")
    args = parser.parse_args()
    path, results = args.results, {}
    lines = path.read_text().splitlines() if path and path.exists() else []
    records = (FitResult(**json.loads(line)) for line in lines)
    saved = {(own.table, own.model, own.threads, own.seed): own for own in records}
    for table in select_tables(args.directory, args.tables):
        for model in args.models:
            for seed in [0] if model == PEER else args.seeds:
                if (result := saved.get((table.name, model, args.threads, seed))) is None:
                    is_timed = args.predict and (table.name, model) not in results
                    result = fit_and_score(table, model, args.threads, seed, is_timed)
                    Console(stderr=True, soft_wrap=True).print(result)
                    if path:
                        with path.open("a") as stream:
                            print(json.dumps(asdict(result)), file=stream)
                results.setdefault((table.name, model), []).append(result)
    if PEER in args.models:
        print_table(build_table(results, [model for model in args.models if model != PEER]))
        for model in args.models:
            print(format_summary(results, model))


if __name__ == "__main__":
    main()
