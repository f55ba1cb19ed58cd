"""`TablePipeline`: from a table to predictions, for estimators, commands, exports and reports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from densefit.arrays import Array
from densefit.backends.model import Model, predict_ensemble
from densefit.data.labels import format_label
from densefit.data.schema import ColumnValues, Schema, iterate_blocks
from densefit.data.table_view import TableView
from densefit.ops.graph import Node
from densefit.preprocessing.encoder import Encoder
from densefit.preprocessing.targets import Standardization, TargetTransform
from densefit.tabular.ensemble import Ensemble
from densefit.tabular.quantiles import QuantileModel, get_interval_levels, read_levels

if TYPE_CHECKING:
    from densefit.data.file_schema import FileSchema

_BLOCK_VALUE_COUNT = 1 << 21  # inputs and members' outputs that are held at a time


@dataclass(frozen=True)
class TablePipeline:
    schema: Schema
    encoder: Encoder
    ensemble: Ensemble
    target_transform: TargetTransform
    # From a tabular fit: synthetic rows to explain by, and each column's importance.
    background: Array | None = None
    importances: Array | None = None

    @cached_property
    def labels(self) -> list[Any]:
        """The classes, or none if the predictions are numbers."""
        classes = self.target_transform.get_classes()
        return [] if classes is None else list(classes.tolist())

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        return self.schema.class_names or tuple(map(format_label, self.labels))

    @property
    def output_count(self) -> int:
        return self.ensemble.models[0].architecture.sizes[-1]

    def describe_files(self) -> FileSchema:
        """Return how to read a file for this model."""
        from densefit.data.file_schema import build_file_schema  # which imports Polars

        return build_file_schema(
            self.schema, self.labels, self.output_count, self.encoder.is_robust
        )

    def read(self, X: Any, owner: str = "the model") -> ColumnValues:
        return self.schema.read(TableView.wrap(X), owner)

    def predict(self, values: ColumnValues, reduce: Callable[[Array], Array] = np.asarray) -> Array:
        """Return a column for each label or target, after `reduce` of each block of rows.

        Class indices take far less memory than the probabilities of 1,000 classes.
        """
        return self._map_blocks(values, lambda *block: reduce(self.predict_encoded(*block)))

    def predict_quantiles(self, values: ColumnValues, quantiles: ArrayLike) -> Array:
        """Return the shape (rows, targets, quantiles)."""
        (model, transform), levels = self._get_quantile_model(), read_levels(quantiles)

        def predict_block(inputs: Array, first_row: int) -> Array:
            return model.predict(transform, inputs, self.predict_encoded(inputs), levels)

        return self._map_blocks(values, predict_block).reshape(-1, self.output_count, len(levels))

    def get_interval_levels(self, coverage: float) -> Sequence[float]:
        return get_interval_levels(self._get_quantile_model()[0].table, coverage)

    def predict_named(self, values: ColumnValues) -> Array:
        """`predict`, with a column for each of `class_names`, of which training may lack some."""
        outputs = self.predict(values, self.target_transform.apply_threshold)
        if len(self.labels) == len(self.class_names):
            return outputs
        indices = {name: index for index, name in enumerate(self.class_names)}
        probabilities = np.zeros((len(outputs), len(indices)))
        probabilities[:, [indices[format_label(label)] for label in self.labels]] = outputs
        return probabilities

    def build_output_graph(self, inputs: Node) -> Node:
        """Return `predict` of the encoded inputs, for an export."""

        def build_mean(models: Sequence[Model]) -> Node:
            outputs = [
                own.architecture.build_graph(inputs, own.copy_parameters()) for own in models
            ]
            return self.target_transform.build_graph(outputs)

        networks, blend = build_mean(self.ensemble.models), self.ensemble.blend
        if blend is None or blend.is_identity:
            return networks
        linear = None if blend.linear is None else build_mean([blend.linear])
        return blend.build_graph(networks, linear)

    def build_quantile_graph(self, inputs: Node, predictions: Node, quantiles: ArrayLike) -> Node:
        """Return each target's quantiles in turn, for an export."""
        model, transform = self._get_quantile_model()
        return model.build_graph(transform, inputs, predictions, read_levels(quantiles))

    def predict_encoded(self, inputs: Array, first_row: int = 0) -> Array:
        """`predict`, from the encoder's outputs for one block of rows."""
        models = self.ensemble.models
        outputs = list(predict_ensemble(models, inputs))
        if not self.encoder.is_robust:
            models[0].check_outputs(outputs[0], first_row)
        return self._apply_blend(self.target_transform.combine(outputs), inputs)

    def _map_blocks(self, values: ColumnValues, function: Callable[[Array, int], Array]) -> Array:
        """`function` takes a block's encoded inputs, and the index of its first row."""
        row_count, models = len(values[0]), self.ensemble.models
        sizes, n_jobs = models[0].architecture.sizes, models[0].n_jobs
        block_size = max(256, _BLOCK_VALUE_COUNT // (sizes[0] + len(models) * sizes[-1]))
        if row_count <= block_size:
            return function(self.encoder.transform(values, n_jobs), 0)
        results = None
        for rows, block in iterate_blocks(values, block_size):
            own = function(self.encoder.transform(block, n_jobs), rows.start)
            if results is None:
                results = np.empty((row_count, *own.shape[1:]), own.dtype)
            results[rows] = own
        return np.asarray(results)

    def _get_quantile_model(self) -> tuple[QuantileModel, Standardization]:
        model, transform = self.ensemble.quantiles, self.target_transform
        if model is None or not isinstance(transform, Standardization):
            raise ValueError("quantiles need a regressor that was trained on a table")
        return model, transform

    def _apply_blend(self, networks: Array, inputs: Array) -> Array:
        blend, combine = self.ensemble.blend, self.target_transform.combine
        if blend is None or blend.is_identity:
            return networks
        linear = None if blend.linear is None else combine([blend.linear.predict(inputs)])
        return blend.apply(networks, linear)
