"""The top level of a model file, a checkpoint file or a pickle, in the current format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from densefit.files import PathLike
from densefit.scores import TrainingSummary
from densefit.serialization.container import check_version, read_tree, wrap_load_errors
from densefit.serialization.format1 import migrate_format1

_MIGRATIONS = {1: migrate_format1}  # each to the next version


@dataclass(frozen=True)
class RunStart:
    """A model's state at the start of a checkpointed run."""

    step_count: int
    fingerprint: str  # of its parameters


@dataclass(frozen=True)
class CheckpointInfo:
    settings: dict[str, str]  # all that decides the run's result, the data's fingerprint included
    start: RunStart | None = None


@dataclass(frozen=True)
class Contents:
    kind: str  # the name of the class that was saved
    record: Any  # its fitted state, or None in a checkpoint that this release cannot resume
    parameters: Any = None  # an estimator's constructor arguments
    summary: TrainingSummary | None = None
    checkpoint: CheckpointInfo | None = None

    def convert_record[Record](self, record_type: type[Record]) -> Record:
        """Return the record as the dataclass that it was written from, with its types checked."""
        return msgspec.convert(self.record, record_type)


def read_contents(path: PathLike) -> Contents:
    version, tree = read_tree(path)
    with wrap_load_errors(path):
        return migrate_tree(version, tree)


def migrate_tree(version: object, tree: Any) -> Contents:
    first_version = check_version(version)
    try:
        for own_version, migrate in _MIGRATIONS.items():
            tree = migrate(tree) if own_version >= first_version else tree
    except (KeyError, AttributeError) as error:
        raise ValueError(f"it is not valid format {version} ({error!r})") from error
    return msgspec.convert(tree, Contents)


def is_json_file(path: Path) -> bool:
    """By content, because a model file may have any name."""
    with path.open("rb") as file:
        start = file.read(8)
    # A model file starts with its header's length, as eight bytes.
    return start.lstrip().startswith(b"{") and b"\0" not in start
