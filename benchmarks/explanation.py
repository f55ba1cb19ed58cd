"""Compare `explain` with exact Shapley values, and its speed with `shap.KernelExplainer`.

Usage: python -m benchmarks.explanation DIRECTORY [TABLE ...]

DIRECTORY is as for benchmarks.tabular, and only numeric columns are used. SHAP explains the
same model against 100 random training rows. With at most 11 columns, its default settings
enumerate every subset of columns, so without its feature selection its values are exact. Both run
on one thread, and are timed in CPU seconds.
"""

import argparse
from pathlib import Path
from time import process_time

import numpy as np
import shap
from rich import box
from rich.table import Table
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks.output import print_table
from benchmarks.tables import BenchmarkTable, select_tables
from benchmarks.tabular import make_model

DEFAULT_TABLES = ["concrete", "california_housing", "kin8nm"]
_BACKGROUND_SIZE, _ROW_COUNT = 100, 40


def compare_explanations(table: BenchmarkTable) -> list[str]:
    frame, y = table.load()
    X, X_test, y, _ = train_test_split(
        frame.select_dtypes("number").to_numpy(float), y, test_size=_ROW_COUNT, random_state=0
    )
    model = make_model("fast", table, 1).fit(X, y)

    def predict(rows: np.ndarray) -> np.ndarray:
        return (
            model.predict_proba(rows)[:, 1] if hasattr(model, "classes_") else model.predict(rows)
        )

    model.explain(X_test[:2])  # which compiles any kernel that it needs
    start = process_time()
    actual = model.explain(X_test).values
    middle = process_time()
    explainer = shap.KernelExplainer(predict, X[:_BACKGROUND_SIZE])
    exact = explainer.shap_values(X_test, l1_reg=False, silent=True)
    seconds, shap_seconds = middle - start, process_time() - middle
    return [
        table.name,
        str(X.shape[1]),
        f"{np.corrcoef(actual.ravel(), exact.ravel())[0, 1]:.3f}",
        f"{seconds / _ROW_COUNT * 1e3:.2f}",
        f"{shap_seconds / _ROW_COUNT * 1e3:.0f}",
        f"{shap_seconds / seconds:.0f}×",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("tables", nargs="*", default=DEFAULT_TABLES)
    arguments = parser.parse_args()
    headings = "Table", "Columns", "Correlation", "explain, ms a row", "SHAP, ms a row", "Speed-up"
    results = Table(*headings, box=box.MARKDOWN)
    with threadpool_limits(1):
        for table in select_tables(arguments.directory, arguments.tables):
            results.add_row(*compare_explanations(table))
    print_table(results)


if __name__ == "__main__":
    main()
