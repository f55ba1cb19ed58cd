"""A `Network`'s record, and the settings that its checkpoints must match."""

from dataclasses import asdict, dataclass
from typing import Self

from densefit.backends.interface import Dataset
from densefit.backends.model import Model
from densefit.checks import check_choice
from densefit.data.schema import Schema
from densefit.ops.optimizers import SGD, Adam, AdamW, Optimizer
from densefit.serialization.checkpoint_file import (
    compute_fingerprint,
    describe_function,
    describe_schedule,
)
from densefit.serialization.functions import FunctionRecord
from densefit.serialization.records import ModelRecord, record_model
from densefit.training.config import TrainingConfig
from densefit.training.state import TrainStateRecord

_OPTIMIZERS: dict[str, type[Optimizer]] = {"SGD": SGD, "Adam": Adam, "AdamW": AdamW}


@dataclass(frozen=True)
class OptimizerRecord:
    name: str
    settings: dict[str, bool | float]

    @classmethod
    def from_optimizer(cls, optimizer: Optimizer) -> Self:
        name = check_choice("a saved model's optimizer", type(optimizer).__name__, _OPTIMIZERS)
        return cls(name, asdict(optimizer))

    def create_optimizer(self) -> Optimizer:
        return _OPTIMIZERS[check_choice("optimizer", self.name, _OPTIMIZERS)](**self.settings)


@dataclass(frozen=True)
class NetworkRecord:
    model: ModelRecord
    state: TrainStateRecord
    optimizer: OptimizerRecord
    seed: int | None
    precision: str
    schema: Schema | None = None  # only after training on a frame, or from `densefit train`


def describe_run(
    model: Model, config: TrainingConfig, dataset: Dataset, validation: Dataset | None
) -> dict[str, object]:
    record = record_model(model)
    return {
        "sizes": record.sizes,
        "activation": list(map(_describe_record, record.activations)),
        "loss": _describe_record(record.loss),
        "dtype": record.dtype,
        "precision": config.precision,
        "device": model.device,
        "data fingerprint": compute_fingerprint(dataset),
        "validation fingerprint": validation and compute_fingerprint(validation),
        "epochs": config.epoch_count,
        "batch_size": config.batch_size,
        "optimizer": config.optimizer,
        "l2": config.l2,
        "dropout": config.dropout,
        "schedule": describe_schedule(config.schedule, config.epoch_count),
    }


def _describe_record(function: FunctionRecord) -> str:
    if function.values is not None:
        return describe_function(function.values)
    return function.name + ("" if function.parameter is None else f"({function.parameter})")
