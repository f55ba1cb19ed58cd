"""The only module that a pickle names. Its path and its public names must never change."""

from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, NoReturn, SupportsIndex


def create_instance(public_name: str) -> Any:
    """Return an empty instance of the class `densefit.<public_name>`, for its state to fill."""
    cls = getattr(import_module("densefit"), public_name)
    return cls.__new__(cls)


def call_function(public_name: str, arguments: dict[str, object]) -> Any:
    return getattr(import_module("densefit"), public_name)(**arguments)


def is_public(cls: type) -> bool:
    return getattr(import_module("densefit"), cls.__name__, None) is cls


class PickledByPublicName:
    """A public class is pickled as `densefit.<name>`, so that its module is free to move."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not is_public(type(self)):
            return super().__reduce_ex__(protocol)
        return create_instance, (type(self).__name__,), self.__getstate__()


@dataclass(frozen=True)
class PickledAsCall:
    """A public dataclass is pickled as a call of `densefit.<name>` with its fields."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not is_public(type(self)):
            return super().__reduce_ex__(protocol)
        arguments = {field.name: getattr(self, field.name) for field in fields(self)}
        return call_function, (type(self).__name__, arguments)


@dataclass(frozen=True)
class MissingFunction:
    """Replaces a user's scorer or schedule in a loaded model. Only further training calls it."""

    parameter: str
    name: str

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ValueError(
            f"{self.parameter} was the function {self.name}, and a model file holds no code. "
            f"Supply it with set_params({self.parameter}=...)"
        )
