"""The file itself: a tree of JSON values and arrays, to and from safetensors."""

import json
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from densefit.arrays import Array
from densefit.errors import ModelFileError
from densefit.files import PathLike, open_atomic

FORMAT_VERSION = 2
_METADATA_KEY, _TREE_TENSOR = "densefit", "$tree"
# msgspec raises IndexError for a tensor where it expects a record, which it subscripts by name.
_LOAD_ERRORS = (ValueError, TypeError, IndexError, OverflowError, RecursionError)


def to_tree(record: object) -> Any:
    """Return dataclasses as dictionaries, and leave the arrays in them as they are."""
    passed_through: list[type] = [np.ndarray]
    return msgspec.to_builtins(record, builtin_types=passed_through, enc_hook=_encode_scalar)


def write_tree(path: PathLike, record: object) -> None:
    tensors: dict[str, Array] = {}
    text = json.dumps(_extract_tensors(to_tree(record), (), tensors), separators=(",", ":"))
    # Not in the metadata, whose size safetensors limits.
    tensors[_TREE_TENSOR] = np.frombuffer(text.encode(), np.uint8)
    header = {"version": FORMAT_VERSION, "crc32": _compute_checksum(tensors, FORMAT_VERSION)}
    data = safetensors.numpy.save(tensors, {_METADATA_KEY: json.dumps(header)})
    with open_atomic(path) as stream:
        stream.write(data)


def read_tree(path: PathLike) -> tuple[int, Any]:
    """Return the file's format version, and its tree."""
    Path(path).open("rb").close()  # for Python's own errors, which name the path
    with wrap_load_errors(path), safetensors.safe_open(path, "np", backend="pread") as file:
        metadata = file.metadata() or {}
        if _METADATA_KEY not in metadata:
            raise ValueError("it is a safetensors file, but not a densefit model")
        header = msgspec.convert(json.loads(metadata[_METADATA_KEY]), dict[str, Any])
        version, tensors = check_version(header.get("version")), file.get_tensors()
        if header.get("crc32") != _compute_checksum(tensors, version):
            raise ValueError("it is damaged: its contents do not match their checksum")
        encoded = (
            header if version == 1 else json.loads(_pop_tensor(tensors, _TREE_TENSOR).tobytes())
        )
        tree = _insert_tensors(encoded, tensors)
        if tensors:
            raise ValueError(f"its record does not mention the tensor {min(tensors)!r}")
        return version, tree


def check_version(version: object) -> int:
    if type(version) is not int or version < 1:
        raise ValueError(f"its format version must be a whole number from 1; got {version!r}")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, and this densefit reads up to {FORMAT_VERSION}. "
            "Upgrade densefit"
        )
    return version


@contextmanager
def wrap_load_errors(path: PathLike) -> Iterator[None]:
    """Report whatever is wrong with a file's contents as one type of error, with its path."""
    try:
        yield
    except safetensors.SafetensorError as error:
        raise ModelFileError(
            f"cannot load {path}: it is truncated, or is not a densefit model file ({error})"
        ) from None
    except (*_LOAD_ERRORS, msgspec.MsgspecError) as error:
        raise ModelFileError(f"cannot load {path}: {error}") from error


def _compute_checksum(tensors: dict[str, Array], version: int) -> int:
    checksum = 0
    for name, tensor in sorted(tensors.items()):
        if version > 1:
            checksum = zlib.crc32(f"{name} {tensor.dtype.str} {tensor.shape}".encode(), checksum)
        checksum = zlib.crc32(tensor.data, checksum)
    return checksum


def _encode_scalar(value: object) -> object:
    if not isinstance(value, np.generic):
        raise TypeError(f"a model file cannot hold a {type(value).__name__}; got {value!r}")
    return value.item()


def _extract_tensors(tree: Any, path: tuple[object, ...], tensors: dict[str, Array]) -> Any:
    """Move the arrays into `tensors`, and mark what JSON lacks with a key that starts with "$"."""
    if isinstance(tree, np.ndarray):
        name = ".".join(map(str, path))
        while name in tensors or name == _TREE_TENSOR:  # a key with a dot can spell another's path
            name += "_"
        if tree.dtype.kind not in "biuf":
            raise TypeError(f"a model file's arrays must hold numbers; got {tree.dtype} in {name}")
        # safetensors would write a strided view's memory rather than its values.
        tensors[name] = np.require(tree, tree.dtype.newbyteorder("<"), "C")
        return {"$tensor": name}
    if isinstance(tree, float) and not math.isfinite(tree):
        return {"$float": str(tree)}
    if isinstance(tree, list | tuple):
        return [_extract_tensors(item, (*path, index), tensors) for index, item in enumerate(tree)]
    if isinstance(tree, dict):
        return {
            f"${key}" if key.startswith("$") else key: _extract_tensors(item, (*path, key), tensors)
            for key, item in tree.items()
        }
    return tree


def _insert_tensors(tree: Any, tensors: dict[str, Array]) -> Any:
    """The reverse of `_extract_tensors`."""
    if isinstance(tree, list):
        return [_insert_tensors(item, tensors) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "$tensor" in tree:
        return _pop_tensor(tensors, tree["$tensor"])
    if "$float" in tree:
        return float(tree["$float"])
    return {key.removeprefix("$"): _insert_tensors(item, tensors) for key, item in tree.items()}


def _pop_tensor(tensors: dict[str, Array], name: str) -> Array:
    """It is removed, so that none can be used twice."""
    if name not in tensors:
        raise ValueError(f"it needs a tensor {name!r}, which it lacks")
    return tensors.pop(name)
