"""An MLP estimator's fitted state, and its record."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from densefit.arrays import Array
from densefit.backends.model import Model
from densefit.data.labels import LabelEncoding
from densefit.estimators.mlp.row_order import RowOrder, check_rng_state, get_rng_state
from densefit.nn.architecture import Architecture
from densefit.nn.initializers import fill_random
from densefit.reading.schema import TrainingFile
from densefit.serialization.functions import FunctionResolver
from densefit.serialization.labels import LabelsRecord, record_labels, restore_labels
from densefit.serialization.records import ModelRecord, record_model, restore_state
from densefit.training.state import Counters, TrainState, TrainStateRecord


@dataclass(frozen=True)
class LabelEncodingRecord:
    classes: LabelsRecord
    is_multilabel: bool
    is_sparse: bool

    @classmethod
    def from_encoding(cls, labels: LabelEncoding) -> Self:
        return cls(record_labels(labels.classes), labels.is_multilabel, labels.is_sparse)

    def restore(self, architecture: Architecture) -> LabelEncoding:
        labels = LabelEncoding(restore_labels(self.classes), self.is_multilabel, self.is_sparse)
        output = architecture.sizes[-1], architecture.activations[-1].name
        if not len(labels.classes) or output != (labels.output_count, labels.output_activation):
            raise ValueError(f"its {len(labels.classes)} classes do not fit its output layer")
        if not np.array_equal(labels.classes, np.unique(labels.classes)):
            raise ValueError(f"its classes must be distinct and sorted; got {labels.classes}")
        return labels


@dataclass(frozen=True)
class MLPRecord:
    model: ModelRecord
    state: TrainStateRecord
    feature_names: list[str] | None
    labels: LabelEncodingRecord | None
    split_rng_state: Array
    row_order: RowOrder
    loss: float | None
    monitors_score: bool
    targets_checksum: int
    file: TrainingFile | None


@dataclass
class MLPState:
    """The history spans all calls of `fit` and `partial_fit`; the run is the latest call."""

    train: TrainState
    labels: LabelEncoding | None
    split_rng_state: Array  # picks the validation rows, so that every warm fit holds out the same
    row_order: RowOrder
    loss: float | None = None
    monitors_score: bool = False  # whether early stopping's value is −score, or else the loss
    targets_checksum: int = 0  # tells a warm `fit` whether the best so far is comparable
    file: TrainingFile | None = None  # if it was fitted to `OnDisk` files

    @classmethod
    def initialize(
        cls,
        architecture: Architecture,
        labels: LabelEncoding | None,
        random: np.random.RandomState,
        is_logistic: bool = False,
    ) -> Self:
        """With scikit-learn's initial weights: the same draws, in the same order."""
        model, hidden = Model(architecture), architecture.activations[:-1]
        gain = 2 if is_logistic or (hidden and hidden[0].name == "sigmoid") else 6
        for layer in architecture.dense_layers:
            bound = math.sqrt(gain / (layer.input_width + layer.output_width))
            for array in layer.select_parameters(model.storage.parameters):
                fill_random(array, partial(random.uniform, -bound, bound))
        rng_state = get_rng_state(random)
        seed = int(rng_state[rng_state[-1] - 1])  # a new draw would shift the stream
        row_order = RowOrder.before_first_epoch(rng_state)
        return cls(TrainState(model, Counters(seed)), labels, rng_state, row_order)

    def copy(self) -> MLPState:
        original = self.train.model
        model = Model(original.architecture, original.device, original.n_jobs, is_required=False)
        return replace(self, train=TrainState.from_record(model, self.train.to_record()))

    def to_record(self, names: list[str] | None, state: TrainStateRecord | None) -> MLPRecord:
        """`state` replaces the current training state."""
        state = state or self.train.to_record()
        # The estimators do not use this index, and their `loss_curve_` can be shortened.
        history = replace(state.history, best_epoch=None)
        return MLPRecord(
            record_model(self.train.model),
            replace(state, history=history),
            names,
            LabelEncodingRecord.from_encoding(self.labels) if self.labels else None,
            self.split_rng_state,
            self.row_order.compress(),
            self.loss,
            self.monitors_score,
            self.targets_checksum,
            self.file,
        )

    @classmethod
    def from_record(cls, record: MLPRecord, functions: FunctionResolver) -> Self:
        train = restore_state(record.model, record.state, functions)
        stopping = record.state.early_stopping
        if max(len(stopping.lowest_values), len(stopping.best_parameters)) > 1:
            raise ValueError("its early stopping must monitor one value")
        return cls(
            train,
            record.labels.restore(train.model.architecture) if record.labels else None,
            check_rng_state(record.split_rng_state),
            record.row_order.decompress(),
            record.loss,
            record.monitors_score,
            record.targets_checksum,
            record.file,
        )
