"""A checkpoint file: a record of training state, and the settings of the run that it belongs to."""

import hashlib
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from densefit.arrays import Array
from densefit.backends.interface import Dataset, SparseMatrix
from densefit.errors import CheckpointError
from densefit.files import PathLike
from densefit.ops.schedules import Schedule
from densefit.serialization.container import wrap_load_errors, write_tree
from densefit.serialization.contents import CheckpointInfo, Contents, RunStart, read_contents
from densefit.training.state import Counters, TrainState


def compute_fingerprint(*parts: Array | SparseMatrix | Dataset | None) -> str:
    """Return a digest of the parts' types, shapes and values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Dataset):
            digest.update(compute_fingerprint(part.inputs, part.targets, part.weights).encode())
        elif isinstance(part, SparseMatrix):
            digest.update(compute_fingerprint(part.data, part.indices, part.indptr).encode())
        elif part is None or part.dtype.hasobject:
            digest.update(ascii(None if part is None else part.tolist()).encode())
        else:
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).view(np.uint8).data)
    return digest.hexdigest()[:32]


def describe_function(values: ArrayLike) -> str:
    """A function has no text that is the same in every process, but its values do."""
    with np.errstate(over="ignore"):  # rounded, because machines differ in the last digit
        return f"a function with fingerprint {compute_fingerprint(np.array(values, np.float32))}"


def describe_schedule(schedule: Schedule | None, epoch_count: int) -> object:
    if schedule is None or is_dataclass(schedule):
        return schedule
    return describe_function(
        schedule(np.linspace(0, epoch_count, 997, endpoint=False), epoch_count)
    )


class RetainedPath(Path):
    """A `checkpoint` that its finished fit does not delete, and that then holds the final state."""


class CheckpointFile:
    """One run's file, which exists from the run's start until it has finished.

    `settings` names all that decides the result. Each value is compared as its `str`.
    """

    def __init__(self, path: PathLike, kind: str, settings: Mapping[str, object]) -> None:
        self.path, self._kind = Path(path).absolute(), kind
        self.is_retained = isinstance(path, RetainedPath)
        self._settings = {name: str(value) for name, value in settings.items()}
        self._start: RunStart | None = None

    def read[Record](self, record_type: type[Record]) -> Record | None:
        """Return what an interrupted run left, or None if there is no file."""
        if not self.path.exists():
            return None
        contents = read_contents(self.path)
        if (saved := contents.checkpoint) is None or contents.kind != self._kind:
            raise self._create_error(f"it holds a saved {contents.kind}, not this run's checkpoint")
        if contents.record is None:
            raise CheckpointError(
                f"cannot resume from {self.path}: densefit 0.1.0 wrote it, and trained by another "
                "recipe. Finish that run with 0.1.0, or pass another path to start a new run"
            )
        for name in self._settings | saved.settings:
            previous, current = saved.settings.get(name), self._settings.get(name)
            if previous != current:
                raise self._create_error(f"its {name} was {previous}; got {current}")
        self._start = saved.start
        with wrap_load_errors(self.path):
            return contents.convert_record(record_type)

    def bind_model(self, state: TrainState, saved: Counters | None, is_reproducible: bool) -> None:
        """After `read`, check that the model is the run's initial one, or a later state of it.

        `is_reproducible` is False if another process would start from other random parameters.
        """
        architecture, parameters = state.model.architecture, state.model.copy_parameters()
        arrays = (parameters[name] for name in architecture.weight_names + architecture.bias_names)
        now, start = RunStart(state.counters.step_count, compute_fingerprint(*arrays)), self._start
        if saved is None:
            self._start = now
            return
        if start is not None and now.step_count == start.step_count:
            is_same_model = not is_reproducible or now == start
        else:
            is_later = start is not None and now.step_count > start.step_count
            is_same_model = is_later and state.counters.seed == saved.seed
        if not is_same_model:
            raise self._create_error("its run began from other weights than this model's")

    def write(self, record: object, parameters: object = None) -> None:
        info = CheckpointInfo(self._settings, self._start)
        write_tree(self.path, Contents(self._kind, record, parameters, checkpoint=info))

    def delete(self) -> None:
        if not self.is_retained:
            self.path.unlink(missing_ok=True)

    def _create_error(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"cannot resume from {self.path}: {reason}. Resume with the same data and settings, "
            "or pass another path to start a new run"
        )
