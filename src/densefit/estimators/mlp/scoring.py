"""The validation score. The defaults avoid scikit-learn, whose checks dominate a small epoch."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from densefit.arrays import Array
from densefit.backends.interface import Dataset
from densefit.estimators.mlp.data import FitData
from densefit.estimators.mlp.parameters import get_loss_divisor, uses_early_stopping
from densefit.estimators.mlp.state import MLPState
from densefit.metrics import BlockwiseR2
from densefit.training.callbacks import ValidationCallback


def create_validation_callback(
    estimator: Any, state: MLPState, data: FitData
) -> ValidationCallback:
    """A higher score is better."""
    dataset, scoring = data.to_dataset(estimator, state, is_validation=True), estimator.scoring
    if uses_early_stopping(estimator) and len(dataset) < 2:
        raise ValueError("The validation set is too small: early stopping needs 2 rows; got 1")
    if scoring in (None, "loss"):
        measure = partial(_compute_default_score, state, dataset, data.weights)
    else:
        extra = {} if data.weights is None else {"sample_weight": data.weights}
        measure = partial(get_scorer(scoring), estimator, data.X, data.y, **extra)
    return ValidationCallback(
        [dataset],
        loss_divisor=get_loss_divisor(state.train.model.architecture),
        compute_score=lambda loss: -loss if scoring == "loss" else float(measure()),
    )


def _compute_default_score(state: MLPState, dataset: Dataset, weights: Array | None) -> float:
    """Return R² or the accuracy."""
    model, labels = state.train.model, state.labels
    if labels is None:
        score = BlockwiseR2(dataset.targets, weights)
        return float(
            score.combine_blocks(model.map_outputs(dataset.inputs, score.measure_block)).mean()
        )

    def is_correct(rows: slice, outputs: Array) -> Any:
        matches = labels.choose_targets(outputs) == dataset.targets[rows]
        return matches.reshape(len(outputs), -1).all(axis=1)

    return float(
        np.average(np.concatenate(model.map_outputs(dataset.inputs, is_correct)), 0, weights)
    )
