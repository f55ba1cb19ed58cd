"""What the trainer passes to a back end, and what every back end implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from densefit.arrays import Array
from densefit.backends.storage import ParameterStorage
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.ops.formula import Formula, Term
from densefit.ops.optimizers import UpdateRule, build_regularized_update

type ShouldStop = Callable[[], bool]


def never_stop() -> bool:
    """A `should_stop` that lets the work finish."""
    return False


@dataclass(frozen=True)
class SparseMatrix:
    """A matrix in compressed sparse row form, with SciPy's field names."""

    data: Array
    indices: Array
    indptr: Array
    column_count: int

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice) -> SparseMatrix:
        indptr = self.indptr[rows.start : rows.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return SparseMatrix(
            self.data[entries], self.indices[entries], indptr - indptr[0], self.column_count
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.column_count


type Inputs = Array | SparseMatrix


def as_matrix(inputs: Inputs) -> Term:
    """Return `inputs` as an object that supports `@`, `.T` and indexing of rows."""
    if not isinstance(inputs, SparseMatrix):
        return inputs
    from scipy.sparse import csr_array

    return csr_array((inputs.data, inputs.indices, inputs.indptr), shape=inputs.shape)


@dataclass(frozen=True)
class Dataset:
    """Training or validation rows, C-contiguous and in the network's dtype."""

    inputs: Inputs
    targets: Array  # (rows, outputs), or an int32 class index for each row
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def total_weight(self) -> float:
        return len(self) if self.weights is None else float(self.weights.sum(dtype=float))

    def get_dense_arrays(self) -> list[Array]:
        """Return the arguments from which `Dataset(*arrays)` rebuilds a dense dataset."""
        arrays = self.inputs, self.targets, self.weights
        return [array for array in arrays if isinstance(array, np.ndarray)]


class Hyperparameter(IntEnum):
    """The rows of a hyperparameter table, which has a column for each step."""

    SCALE = 0  # multiplies each row's weighted loss: 1/m for the mean over a batch of m
    L2 = 1  # the penalty is half of this times the sum of squared weights
    DECAY = 2
    DROPOUT = 3
    RATE = 4  # the optimizer's other coefficients follow


HYPERPARAMETER_COUNT = 8


class ParameterGroup(NamedTuple):
    """Named parameters, and the factors of their learning rate and weight decay."""

    names: tuple[str, ...]
    rate_factor: float = 1.0
    decay_factor: float = 1.0


@dataclass(frozen=True)
class StepConfig:
    """What is constant over the steps of a session."""

    batch_size: int
    rule: UpdateRule
    has_l2: bool = False
    has_decay: bool = False
    has_dropout: bool = False
    # Of the parameters in no group, only weight matrices decay.
    parameter_groups: tuple[ParameterGroup, ...] = ()
    uses_bfloat16: bool = False  # for the operands of large products

    def get_update(self, name: str, is_weight: bool) -> tuple[Formula, ParameterGroup | None]:
        """Return a parameter's update formula, and its group if it has one."""
        group = next((group for group in self.parameter_groups if name in group.names), None)
        has_decay = self.has_decay and (is_weight or group is not None)
        return build_regularized_update(self.rule, self.has_l2 and is_weight, has_decay), group


class Steps(NamedTuple):
    """Consecutive batches. Only the last may be short."""

    row_indices: Array  # int64
    hyperparameters: Array
    first_step: int  # the number of steps taken before these
    seed: int  # of the dropout masks; below 2³²


class LossSums(NamedTuple):
    """Each step's loss times its row count, summed over steps."""

    error: float
    penalty: float


class TrainingSession(ABC):
    """A back end that is prepared for one `StepConfig` and one `Dataset`."""

    # Steps in one call, chosen so that the caller regains control every few milliseconds.
    max_step_count: int

    @abstractmethod
    def take_steps(self, steps: Steps, should_stop: ShouldStop) -> bool:
        """Return False if `should_stop` aborted a long step, which then has changed nothing."""

    def take_epochs(self, steps: Steps) -> list[LossSums]:
        """Take each row of `steps.row_indices` as an epoch, and return the epochs' losses."""
        losses, step_count = [], steps.hyperparameters.shape[1] // len(steps.row_indices)
        for epoch, row_indices in enumerate(steps.row_indices):
            offset = epoch * step_count
            table = steps.hyperparameters[:, offset : offset + step_count].copy()
            self.take_steps(
                Steps(row_indices, table, steps.first_step + offset, steps.seed), never_stop
            )
            losses.append(self.get_loss())
            self.clear_loss()
        return losses

    @abstractmethod
    def get_loss(self) -> LossSums:
        """Return the loss of the steps taken since `clear_loss`."""

    @abstractmethod
    def clear_loss(self) -> None: ...


class Backend(ABC):
    """Computes with one network's parameters, and updates them in place."""

    def __init__(self, architecture: Architecture, storage: ParameterStorage) -> None:
        self.architecture, self.storage = architecture, storage

    def copy_parameters(self) -> Parameters:
        """Return contiguous copies."""
        return {name: array.copy() for name, array in self.storage.parameters.items()}

    @abstractmethod
    def predict(self, inputs: Inputs, logits: bool = False) -> Array:
        """Return the output layer's activations or, with `logits`, its weighted inputs."""

    def predict_unchecked(self, inputs: Array, logits: bool = False) -> Array | None:
        """A fast path for an unchecked array, which may be one row of one dimension.

        None tells the caller to check the input and call `predict`. Any value that is not finite
        gives None.
        """
        return None

    def predict_ensemble(
        self, members: Sequence[Backend], inputs: Inputs, logits: bool = False
    ) -> Array:
        """Return every member's `predict`, with shape (members, rows, outputs)."""
        return np.array([member.predict(inputs, logits) for member in members])

    @abstractmethod
    def compute_error(self, dataset: Dataset, should_stop: ShouldStop) -> float | None:
        """Return the weighted sum of the rows' losses, or None if stopped."""

    @abstractmethod
    def compute_gradient(
        self, dataset: Dataset, should_stop: ShouldStop
    ) -> tuple[float, Parameters] | None:
        """Return the result of `compute_error` and its gradient, or None if stopped."""

    def check_bfloat16(self) -> None:
        """Raise unless the back end supports `StepConfig.uses_bfloat16`."""
        raise ValueError('precision="bfloat16" needs device="cpu"; got another device')

    @abstractmethod
    def open_session(
        self, dataset: Dataset, step_config: StepConfig, step_count: int
    ) -> AbstractContextManager[TrainingSession]:
        """Prepare for about `step_count` steps."""
