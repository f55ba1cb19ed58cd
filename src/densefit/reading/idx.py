"""Reading IDX files, and directories of them with MNIST's layout.

An IDX file is two zero bytes, a type code, the number of dimensions, each dimension's size as four
bytes, then the values in row-major order. Every number is big-endian.
"""

import math
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from densefit.limits import get_available_memory
from densefit.reading.schema import TableError
from densefit.reading.unpacking import open_unpacked

_DTYPES_BY_CODE = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_RANK = 32
_FILE_NAME = re.compile(
    r"(?!\.)(?P<dataset>.*?)[-_.]?(?P<split>train|t10k|test)[-_](?P<content>images|labels)"
    r"[-_.]idx\d[-_]ubyte(\.(gz|bz2|xz|zst|zip))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class LabelledImages:
    """Flattened images, with pixel values in [0, 1], and their class labels."""

    pixels: NDArray[np.float32]
    labels: NDArray[np.integer]

    def one_hot(self, classes: NDArray[np.integer]) -> NDArray[np.float32]:
        """Return the one-hot encoded labels, with one column for each of `classes`."""
        return np.array(self.labels[:, np.newaxis] == classes, dtype=np.float32)

    def accuracy(self, outputs: NDArray[np.floating], classes: NDArray[np.integer]) -> float:
        """Return the fraction of rows of `outputs` whose argmax is the image's class."""
        return float(np.mean(classes[outputs.argmax(axis=1)] == self.labels))


def read_idx(path: str | PathLike[str]) -> NDArray[Any]:
    """Return the array in an IDX file, which may be compressed."""
    with open_unpacked(str(Path(path).absolute()), str(path)) as file:
        return _read_stream(str(path), file.stream)


def read_idx_with_labels(path: str, file: IO[bytes]) -> dict[str, Any]:
    """Read the open IDX file at `path`, and its labels file by MNIST's naming convention."""
    arrays, name = {"pixel": _read_stream(path, file)}, Path(path).name
    labels_path = Path(path).with_name(re.sub(r"images([-_.]idx)\d", r"labels\g<1>1", name))
    if labels_path.name != name and labels_path.exists():
        arrays["label"] = read_idx(labels_path)
    return arrays


def _read_stream(path: str, stream: IO[bytes]) -> NDArray[Any]:
    try:
        return _read_array(stream)
    except TableError:
        raise
    except ValueError as error:
        raise TableError(f"{path} {error}") from None


def read_idx_folder(directory: str | PathLike[str]) -> tuple[LabelledImages, LabelledImages]:
    """Return the training and test sets of MNIST, Fashion-MNIST or one EMNIST dataset."""
    paths = find_idx_files(Path(directory))
    train_images, train_labels = _read_split(paths["train", "images"], paths["train", "labels"])
    test_images, test_labels = _read_split(paths["test", "images"], paths["test", "labels"])
    if train_images.shape[1:] != test_images.shape[1:]:
        raise ValueError(
            f"training and test images must be the same size; in {directory} they are "
            f"{_format_shape(train_images.shape[1:])} and {_format_shape(test_images.shape[1:])}"
        )
    return (
        LabelledImages(_flatten_and_scale(train_images), train_labels),
        LabelledImages(_flatten_and_scale(test_images), test_labels),
    )


def is_idx_directory(directory: Path) -> bool:
    return any(_FILE_NAME.fullmatch(path.name) for path in directory.iterdir())


def find_idx_files(directory: Path) -> dict[tuple[str, str], Path]:
    """Return the four paths, keyed by ("train" or "test", "images" or "labels")."""
    paths: dict[tuple[str, str], Path] = {}
    dataset_names = set()
    # An uncompressed file, which is faster to read, sorts before its compressed copy.
    for path in sorted(directory.iterdir()):
        if (match := _FILE_NAME.fullmatch(path.name)) and path.is_file():
            split = "train" if match["split"].lower() == "train" else "test"
            paths.setdefault((split, match["content"].lower()), path)
            dataset_names.add(match["dataset"] or "(no prefix)")
    if len(dataset_names) > 1:
        raise ValueError(
            "a directory must contain one set of IDX files; "
            f"{directory} contains {', '.join(sorted(dataset_names))}"
        )
    standard_names = {
        ("train", "images"): "train-images-idx3-ubyte",
        ("train", "labels"): "train-labels-idx1-ubyte",
        ("test", "images"): "t10k-images-idx3-ubyte",
        ("test", "labels"): "t10k-labels-idx1-ubyte",
    }
    if missing_names := [name for key, name in standard_names.items() if key not in paths]:
        raise FileNotFoundError(f"{directory} lacks {', '.join(missing_names)} (gzipped or not)")
    return paths


def _read_array(stream: IO[bytes]) -> NDArray[Any]:
    """Read the header and values. The caller prefixes error messages with the path."""
    dtype, shape = _read_header(stream)
    byte_count = math.prod(shape) * dtype.itemsize
    available_bytes = get_available_memory()
    declared = f"{_format_shape(shape)} values ({byte_count:,} bytes)"
    if byte_count == 0:
        raise ValueError(f"contains no data: its header declares {declared}")
    if byte_count > available_bytes // 2:  # peak memory is the raw bytes plus the array
        raise ValueError(
            f"is corrupt or too large: its header declares {declared}, "
            f"over half of the {available_bytes:,} bytes of available memory"
        )
    data = stream.read(byte_count)
    if len(data) < byte_count:
        raise ValueError(f"is truncated: its header declares {declared}, but {len(data):,} follow")
    if stream.read(1):  # reaching EOF also makes gzip verify its checksum
        raise ValueError(f"is corrupt: it contains more than the {declared} in its header")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="))


def _read_header(stream: IO[bytes]) -> tuple[np.dtype[Any], tuple[int, ...]]:
    magic = stream.read(4)
    match tuple(magic):
        case (0, 0, type_code, rank) if type_code in _DTYPES_BY_CODE and 1 <= rank <= _MAX_RANK:
            shape_bytes = stream.read(4 * rank)
            if len(shape_bytes) < 4 * rank:
                raise ValueError("is truncated: it ends inside its header")
            return np.dtype(_DTYPES_BY_CODE[type_code]), struct.unpack(f">{rank}I", shape_bytes)
        case ():
            raise ValueError("is empty")
    raise ValueError(
        "is not an IDX file, which starts with two zero bytes, a type code and a number of "
        f"dimensions; it starts with {magic!r}"
    )


def _read_split(
    images_path: Path, labels_path: Path
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.dtype != np.uint8 or images.ndim < 2:
        raise ValueError(
            "images must be uint8 with two or more dimensions; "
            + _describe_array(images_path, images)
        )
    if labels.dtype != np.uint8 or labels.ndim != 1:
        raise ValueError(
            f"labels must be uint8 with one dimension; {_describe_array(labels_path, labels)}"
        )
    if len(images) != len(labels):
        raise ValueError(
            f"each image needs one label; {images_path} contains {len(images):,} images "
            f"and {labels_path} contains {len(labels):,} labels"
        )
    return images, labels


def _flatten_and_scale(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    pixels = images.reshape(len(images), -1).astype(np.float32)
    pixels /= 255
    return pixels


def _describe_array(path: Path, values: NDArray[Any]) -> str:
    return f"{path} contains {_format_shape(values.shape)} {values.dtype} values"


def _format_shape(shape: Iterable[int]) -> str:
    return "×".join(map(str, shape))
