"""A directory of benchmark tables, as densefit gets them and as its peers do.

It holds NAME.csv.gz files, and an index.json with each one's name, task and target, and its
"categorical", "text" and "dates" columns.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

TEXT_COMPONENT_COUNT = 30


@dataclass(frozen=True, eq=False)
class BenchmarkTable:
    path: Path
    name: str
    is_classification: bool
    target: str
    categorical: list[str]
    text: list[str]
    dates: list[str]

    def load(self) -> tuple[pd.DataFrame, Any]:
        """Return X and y. Text and dates are strings, with no hint of what they hold."""
        X = pd.read_csv(self.path)
        y = X.pop(self.target).to_numpy()
        if self.is_classification:
            y = np.unique(y.astype(str), return_inverse=True)[1]
        names = [name for name in self.categorical if name not in (*self.text, *self.dates)]
        return X.astype(dict.fromkeys(names, "category")), y

    def add_peer_features(self, X: pd.DataFrame, train_indices: Any) -> pd.DataFrame:
        """Return X with what a practitioner would add for boosted trees.

        A date becomes seconds, month, weekday and hour. Text stays as a category, and adds the
        SVD of its character 3- and 4-gram tf-idf. CatBoost rejects missing categories.
        """
        columns = dict(X.items())
        for name in self.peer_categorical:
            columns[name] = X[name].astype(object).fillna("missing").astype(str)
        for name in self.dates:
            dates = pd.to_datetime(X[name], format="mixed", utc=True)
            columns[name] = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
            columns |= {f"{name} {p}": getattr(dates.dt, p) for p in ("month", "weekday", "hour")}
        for name in self.text:
            text = X[name].fillna("").astype(str)
            vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4))
            svd = TruncatedSVD(TEXT_COMPONENT_COUNT, random_state=0)
            svd.fit(vectorizer.fit_transform(text.iloc[train_indices]))
            components = svd.transform(vectorizer.transform(text)).T
            columns |= {f"{name} {index}": values for index, values in enumerate(components)}
        return pd.DataFrame(columns)

    @property
    def peer_categorical(self) -> list[str]:
        return [
            name
            for name in dict.fromkeys([*self.categorical, *self.text])
            if name not in self.dates
        ]


def select_tables(directory: Path, names: Sequence[str]) -> list[BenchmarkTable]:
    """Return the tables with these names, or all if `names` is empty."""
    tables = {
        entry["name"]: BenchmarkTable(
            directory / f"{entry['name']}.csv.gz",
            entry["name"],
            entry["task"] == "classification",
            entry["target"],
            *(entry.get(key, []) for key in ("categorical", "text", "dates")),
        )
        for entry in json.loads((directory / "index.json").read_text(encoding="utf-8"))
    }
    if unknown := set(names) - set(tables):
        raise SystemExit(f"the index has no table {min(unknown)!r}")
    return [tables[name] for name in names or tables]


def split_rows(row_count: int) -> list[Any]:
    """Return the indices of a random four fifths to train on, and of the rest."""
    return np.split(np.random.default_rng(0).permutation(row_count), [row_count * 4 // 5])
