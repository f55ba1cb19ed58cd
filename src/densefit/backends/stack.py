"""The member axis: the interface of a back end that trains an ensemble as one stacked model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from densefit.arrays import Array
from densefit.backends.interface import Dataset, StepConfig
from densefit.nn.architecture import Architecture
from densefit.nn.layers import Parameters
from densefit.ops.formula import Term


class MemberRows(NamedTuple):
    """One member's view of a dataset that all the members share."""

    training: Array  # row indices
    validation: Sequence[Array]  # row indices of each part
    own_inputs: Array  # for every row, the member's own values of the first input columns


class StackMember(NamedTuple):
    rows: MemberRows
    batch_size: int
    seed: int  # of the row orders and dropout masks
    hyperparameters: Array  # the table of all the run's steps
    slack_factors: Sequence[float]  # for each monitored error
    epoch_count: int
    max_no_improvement_count: float


class StackJob(NamedTuple):
    """A whole run. The monitored errors are those of each validation part, and then their sum."""

    architecture: Architecture
    dataset: Dataset
    step_config: StepConfig  # each member has its own batch size
    members: Sequence[StackMember]


class StackState(NamedTuple):
    """Every array has a leading member axis, and may be on the host or on the device."""

    parameters: Parameters
    moments: list[Parameters]
    epoch_count: Term
    step_index: Term  # of the next step within the epoch
    loss_sums: Term  # the error and the penalty of the epoch so far
    lowest_errors: Term  # for each monitored error
    best_parameters: list[Parameters]  # likewise
    no_improvement_count: Term


class EpochLog(NamedTuple):
    """One member's finished epoch. Every field is a float, as the device logs it."""

    error_sum: float
    penalty_sum: float
    validation_error: float
    is_best: float
    no_improvement_count: float


class MemberLog(NamedTuple):
    """What one member did in one call."""

    epochs: list[EpochLog]
    step_index: int  # of its next step within the epoch


class MemberStack(ABC):
    """Shuffles, trains, validates and selects the best epochs, all on its device.

    It is created by the back-end registry, from a device's name, a job and a first state.
    """

    @abstractmethod
    def advance(self) -> list[MemberLog]:
        """Train for some tens of milliseconds. A member that has finished stays as it is."""

    @abstractmethod
    def read_state(self) -> StackState:
        """Copy the state to the host."""
