"""A workload of many small networks on one table, and the contenders that are timed on it."""

from dataclasses import dataclass
from functools import partial
from timeit import repeat, timeit

import densefit
from benchmarks.contenders.base import Contender
from benchmarks.workloads import Workload
from densefit.arrays import Array


def make_classification_table(row_count: int) -> tuple[Array, Array]:
    """Return 20 numeric columns, and two noisy classes."""
    X, Y = Workload("table", (20, 2), "silu", "cross_entropy", "adam", 1, row_count).make_data()
    return X, Y.argmax(axis=1)


@dataclass(frozen=True)
class EnsembleWorkload(Workload):
    """The members of a default `TabularClassifier`. Each is validated after every epoch."""

    member_count: int = 32
    dropout: float = 0.16

    @property
    def validation_row_count(self) -> int:
        return self.row_count // 9


class EnsembleContender(Contender):
    """An estimator whose data includes the validation rows, which it splits off itself."""

    def __init__(self, workload: EnsembleWorkload) -> None:
        self.ensemble = workload
        row_count = workload.row_count + workload.validation_row_count
        self.X, self.labels = make_classification_table(row_count)


class TabularContender(EnsembleContender):
    """Times a whole `fit`, with encoding and scoring, after one warm-up that compiles."""

    def __init__(self, workload: EnsembleWorkload, device: str) -> None:
        super().__init__(workload)
        self.model = densefit.TabularClassifier(
            hidden_layer_sizes=workload.sizes[1:-1],
            n_members=workload.member_count,
            random_state=0,
            device=device,
        )

    def time_epoch(self, budget_seconds: float) -> float:
        fit = partial(self.model.fit, self.X, self.labels)
        fit()
        # Members stop early independently, but their stack runs until the last one stops.
        epochs = max(len(history.loss) for history in self.model.histories_)
        return min(repeat(fit, number=1, repeat=3)) / epochs


class RealMlpContender(EnsembleContender):
    """Has the same widths and batch size. Times the difference of two fits, to exclude setup."""

    EPOCH_COUNT = 8

    def fit(self, epochs: int) -> None:
        from pytabkit import RealMLP_TD_Classifier

        RealMLP_TD_Classifier(
            n_ens=self.ensemble.member_count,
            hidden_sizes=list(self.ensemble.sizes[1:-1]),
            batch_size=self.ensemble.batch_size,
            n_epochs=epochs,
            val_fraction=0.1,
            random_state=0,
        ).fit(self.X, self.labels)

    def time_epoch(self, budget_seconds: float) -> float:
        _, short_seconds, long_seconds = (
            timeit(partial(self.fit, epochs), number=1) for epochs in (1, 1, 1 + self.EPOCH_COUNT)
        )
        return (long_seconds - short_seconds) / self.EPOCH_COUNT
