"""How a model saves and pickles itself, and how `load` restores it.

Every model imports this module, so the file's libraries are imported only on use.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

from densefit.backends.model import Model
from densefit.checks import check_choice
from densefit.files import PathLike
from densefit.pickling import PickledByPublicName
from densefit.serialization.functions import (
    FunctionResolver,
    list_custom_formulas,
    rebuild_function,
)

if TYPE_CHECKING:
    from densefit.scores import TrainingSummary
    from densefit.serialization.contents import Contents

# With the checksum of the parameters that it describes.
type _CheckedSummary = tuple[TrainingSummary, int]

# The public classes that a file may name.
KINDS = ("Network", "MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor")


class Savable(PickledByPublicName, ABC):
    """Its fitted state is a record: a dataclass of JSON values, arrays and other records."""

    # The attributes that the record replaces in a pickle.
    _RECORDED_ATTRIBUTES: ClassVar[tuple[str, ...]]
    _summary: _CheckedSummary | None = None

    @abstractmethod
    def _list_models(self) -> Sequence[Model]:
        """Return its networks, or none if it is not fitted."""

    @abstractmethod
    def _to_record(self) -> object: ...

    @abstractmethod
    def _load_record(self, contents: Contents, functions: FunctionResolver) -> None:
        """Raise ValueError for a record whose values are inconsistent."""

    def _check_record(self, record: Any) -> None:
        """Raise ValueError for a record that a pickle may hold, and that `load` would reject."""

    def _record_parameters(self) -> object:
        """Return the constructor's arguments, if the record does not hold them."""
        return None

    @classmethod
    def _create_from_parameters(cls, parameters: Any, functions: FunctionResolver) -> Self:
        return cls.__new__(cls)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically. `densefit.load` reads it back.

        Args:
            path: The file to create or replace, under any name.
        """
        from densefit.serialization.container import write_tree
        from densefit.serialization.contents import Contents

        parameters, record = self._record_parameters(), self._to_record()
        self._check_record(record)
        write_tree(path, Contents(get_kind(self), record, parameters, get_summary(self)))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the same versioned record as a file, and any other attributes."""
        excluded = (*self._RECORDED_ATTRIBUTES, "_summary")
        attributes = {name: value for name, value in vars(self).items() if name not in excluded}
        if not (models := self._list_models()):
            return {"attributes": attributes}
        from densefit.serialization.container import FORMAT_VERSION, to_tree
        from densefit.serialization.contents import Contents

        return {
            "attributes": attributes,
            "version": FORMAT_VERSION,
            "contents": to_tree(
                Contents(get_kind(self), self._to_record(), None, get_summary(self))
            ),
            "formulas": list_custom_formulas(models[0].architecture),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["attributes"])
        if "contents" in state:
            from densefit.serialization.container import wrap_load_errors
            from densefit.serialization.contents import migrate_tree

            with wrap_load_errors(f"a pickled {type(self).__name__}"):
                contents = migrate_tree(state["version"], state["contents"])
                functions = FunctionResolver(map(rebuild_function, state["formulas"]))
                self._load_record(contents, functions)
            set_summary(self, contents.summary)

    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy


def get_kind(model: Savable) -> str:
    """A user's subclass is saved as the densefit class that it extends."""
    return next(base.__name__ for base in type(model).__mro__ if base.__name__ in KINDS)


def set_summary(model: Savable, summary: TrainingSummary | None) -> None:
    model._summary = None if summary is None else (summary, _compute_checksum(model))


def get_summary(model: Savable) -> TrainingSummary | None:
    """Return it only while the parameters are those that it describes."""
    if model._summary is None or model._summary[1] != _compute_checksum(model):
        return None
    return model._summary[0]


def _compute_checksum(model: Savable) -> int:
    checksum = 0
    for network in model._list_models():
        for array in network.copy_parameters().values():
            checksum = zlib.crc32(array.data, checksum)
    return checksum


def load(path: PathLike, functions: Iterable[Callable[..., Any]] = ()) -> Any:
    """Read a `Network` or an estimator that `save` wrote. No code in the file is run.

    Args:
        path: A model file of this release or an earlier one.
        functions: Your own activations and loss, if the model has any, in any order.

    Raises:
        ModelFileError: The file is damaged, foreign, or from a later release.
    """
    from densefit.serialization.container import wrap_load_errors
    from densefit.serialization.contents import read_contents

    resolver, contents = FunctionResolver(functions), read_contents(path)
    with wrap_load_errors(path):
        return restore_model(contents, resolver)


def restore_model(contents: Contents, functions: FunctionResolver) -> Savable:
    kind = check_choice("its kind", contents.kind, KINDS)
    cls: type[Savable] = getattr(import_module("densefit"), kind)
    model = cls._create_from_parameters(contents.parameters, functions)
    model._load_record(contents, functions)
    for network in model._list_models():
        network.check_finite()
    set_summary(model, contents.summary)
    return model
