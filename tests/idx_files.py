"""Helpers that write IDX files."""

import gzip
import struct

import numpy as np

TYPE_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}
MNIST_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


def encode_header(shape, dtype="uint8"):
    return struct.pack(f">HBB{len(shape)}I", 0, TYPE_CODES[dtype], len(shape), *shape)


def encode_idx(values):
    big_endian = values.astype(values.dtype.newbyteorder(">"))
    return encode_header(values.shape, values.dtype.name) + big_endian.tobytes()


def make_striped_images(image_count, classes):
    """Return noisy images, four pixels wide, in which one bright row identifies the class."""
    line_indices = np.arange(image_count) % len(classes)
    images = np.random.default_rng(image_count).integers(
        0, 60, (image_count, len(classes), 4), dtype=np.uint8
    )
    images[np.arange(image_count), line_indices] = 255
    return images, np.array(classes, dtype=np.uint8)[line_indices]


def write_idx_directory(directory, names=MNIST_NAMES, classes=(0, 1, 2)):
    """Write 120 training and 30 test images, and return the four arrays."""
    arrays = (*make_striped_images(120, classes), *make_striped_images(30, classes))
    for name, values in zip(names, arrays, strict=True):
        content = encode_idx(values)
        (directory / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return arrays
