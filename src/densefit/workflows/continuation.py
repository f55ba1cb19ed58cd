"""What changes in `train_table` when it continues a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np

from densefit.estimators.tabular.base import BaseTabular
from densefit.formatting import format_list
from densefit.reading.schema import ReadOptions
from densefit.serialization.savable import load
from densefit.tabular.adapters import get_pipeline
from densefit.workflows.training_table import TaskOptions, TrainingTable, is_path

_RUN_PARAMETERS = "random_state", "time_limit", "n_jobs", "device", "verbose"


class Continuation:
    """The model sets the columns, the task and the estimator's parameters."""

    def __init__(self, model: Any) -> None:
        self.model = load(model) if is_path(model) else model
        if not isinstance(self.model, BaseTabular):
            name = type(self.model).__name__
            raise ValueError(f"`initial_model` must be a tabular model; got a {name}")
        self._pipeline = get_pipeline(self.model)
        if not self._pipeline.schema.has_names:
            raise ValueError("`initial_model` must have column names; got one fitted to an array")

    def adapt_task(self, task: TaskOptions) -> TaskOptions:
        schema = self._pipeline.schema
        return replace(
            task,
            targets=task.targets or schema.target_names,
            task="classification" if self._pipeline.labels else "regression",
            text=[column.name for column in schema.columns if column.is_text],
            inputs=schema.names,
        )

    def adapt_options(self, options: ReadOptions) -> ReadOptions:
        columns = self._pipeline.schema.columns
        categories = [own.name for own in columns if own.kind == "category"]
        markers = {
            marker for own in columns if own.kind == "number" for marker in own.missing_markers
        }
        return replace(
            options,
            categorical=[*options.categorical, *categories],
            missing=sorted(markers.union(options.missing)),
        )

    def adapt_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        for name in ("hidden_layer_sizes", "n_members", "loss", "monotonic_cst", "text"):
            if parameters.get(name):
                raise ValueError(f"`initial_model` sets {name}; got {parameters[name]!r} too")
        saved = {
            name: own
            for name, own in self.model.get_params().items()
            if name not in _RUN_PARAMETERS
        }
        given = {name: own for name, own in parameters.items() if own and name != "preset"}
        return saved | given | {"random_state": parameters["random_state"], "warm_start": True}

    def adapt_table(self, table: TrainingTable) -> TrainingTable:
        """Give it all the model's classes, some of which its rows may lack."""
        names, targets = self._pipeline.class_names, table.targets
        if not names:
            return table
        if new := [name for name in targets.class_names if name not in names]:
            raise ValueError(f"a warm start needs the model's classes; got {format_list(new)} too")
        indices = np.array([names.index(name) for name in targets.class_names])
        labels = np.asarray(self._pipeline.target_transform.get_classes())
        targets = replace(targets, class_names=names, labels=labels, y_true=indices[targets.y_true])
        return replace(table, targets=targets, summary=replace(table.summary, class_names=names))
