"""The records that every kind of model shares. Nothing is allocated until one has been checked."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import msgspec
import numpy as np

from densefit.backends.model import Model
from densefit.checks import check_choice
from densefit.nn.architecture import Architecture, build_architecture
from densefit.nn.layers import INPUT_LAYER_TYPES
from densefit.nn.monotonicity import Monotonicity
from densefit.serialization.functions import (
    FunctionRecord,
    FunctionResolver,
    record_activation,
    record_loss,
)
from densefit.training.state import TrainState, TrainStateRecord


@dataclass(frozen=True)
class TaggedRecord:
    """An instance of one of several dataclasses."""

    type: str
    fields: dict[str, Any]


def record_tagged(instance: Any) -> TaggedRecord:
    values = {field.name: getattr(instance, field.name) for field in fields(instance)}
    return TaggedRecord(type(instance).__name__, values)


def restore_tagged[Base](record: TaggedRecord, role: str, types: Iterable[type[Base]]) -> Base:
    by_name = {cls.__name__: cls for cls in types}
    return msgspec.convert(record.fields, by_name[check_choice(role, record.type, by_name)])


@dataclass(frozen=True)
class ModelRecord:
    """A `Model` without its parameters."""

    sizes: list[int]
    activations: list[FunctionRecord]
    loss: FunctionRecord
    dtype: Literal["float32", "float64"]
    device: str
    n_jobs: int | None
    input_layers: list[TaggedRecord] = field(default_factory=list)
    monotonicity: Monotonicity | None = None

    def build_architecture(self, functions: FunctionResolver) -> Architecture:
        if len(self.activations) != len(self.sizes) - 1 or not self.activations:
            raise ValueError(
                "each layer after the inputs must have an activation; "
                f"got {len(self.activations)} for {len(self.sizes)} sizes"
            )
        *hidden, output = map(functions.resolve_activation, self.activations)
        layers = [restore_tagged(own, "a layer", INPUT_LAYER_TYPES) for own in self.input_layers]
        loss = functions.resolve_loss(self.loss)
        architecture = build_architecture(self.sizes, hidden, output, loss, self.dtype, layers)
        return replace(architecture, monotonicity=self.monotonicity)

    def create_model(self, architecture: Architecture) -> Model:
        """It predicts even where its device is missing."""
        return Model(architecture, self.device, self.n_jobs, is_required=False)


def record_model(model: Model) -> ModelRecord:
    architecture = model.architecture
    return ModelRecord(
        list(architecture.sizes),
        list(map(record_activation, architecture.activations)),
        record_loss(architecture.loss),
        "float32" if architecture.dtype == np.float32 else "float64",
        model.device,
        model.n_jobs,
        list(map(record_tagged, architecture.input_layers)),
        architecture.monotonicity,
    )


def restore_state(
    model: ModelRecord, state: TrainStateRecord, functions: FunctionResolver
) -> TrainState:
    architecture = model.build_architecture(functions)
    state.check_structure(architecture)
    return TrainState.from_record(model.create_model(architecture), state)
