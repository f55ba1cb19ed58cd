import gzip
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from idx_files import MNIST_NAMES, TYPE_CODES, encode_header, encode_idx, write_idx_directory
from numpy.testing import assert_allclose, assert_array_equal

from densefit.reading.idx import LabelledImages, read_idx, read_idx_folder

SAMPLE = encode_idx(np.arange(24, dtype=np.uint8).reshape(2, 3, 4))
parametrize_compression = pytest.mark.parametrize(
    "compress", [bytes, gzip.compress], ids=["plain", "gzipped"]
)


@pytest.fixture(scope="module")
def read_idx_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("idx") / "sample"

    def write_and_read(content):
        path.write_bytes(content)
        return read_idx(path)

    return write_and_read


def test_shape_and_values_are_big_endian(read_idx_bytes):
    content = bytes.fromhex("00000b02 00000001 00000002 0102 fffe")
    assert read_idx_bytes(content).tolist() == [[258, -2]]


@parametrize_compression
@given(values=arrays(st.sampled_from(list(TYPE_CODES)), array_shapes(max_dims=4)))
def test_every_dtype_and_shape_round_trips(read_idx_bytes, compress, values):
    result = read_idx_bytes(compress(encode_idx(values)))
    assert_array_equal(result, values, strict=True)
    assert result.flags.writeable


def test_compression_is_detected_from_content_not_suffix(tmp_path):
    (tmp_path / "sample.gz").write_bytes(SAMPLE)
    assert read_idx(tmp_path / "sample.gz").shape == (2, 3, 4)


@parametrize_compression
def test_truncated_file_is_rejected_at_every_length(read_idx_bytes, compress):
    content = compress(SAMPLE)
    for length in range(4, len(content)):
        with pytest.raises(ValueError, match=r"sample is (a )?truncated"):
            read_idx_bytes(content[:length])


@parametrize_compression
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\0\0", "is not an IDX file"),
        (b"<!DOCTYPE html>", "it starts with b'<!DO'"),
        (b"\0\0\x07\x01\0\0\0\x01\0", "is not an IDX file"),
        (encode_header(()), "is not an IDX file"),
        (encode_header((1,) * 200) + b"\0", "is not an IDX file"),
        (SAMPLE[:-4], "declares 2×3×4 values (24 bytes), but 20 follow"),
        (SAMPLE + b"\0", "contains more than the 2×3×4 values"),
        (encode_header((0, 2**32 - 1, 2**32 - 1)), "contains no data"),
        (encode_header((2**32 - 1, 2**16, 28)), "corrupt or too large"),
        (encode_header((2**32 - 1,) * 32, "float64"), "corrupt or too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_reports_path_and_cause(read_idx_bytes, compress, content, message):
    with pytest.raises(ValueError, match=f"sample .*{re.escape(message)}"):
        read_idx_bytes(compress(content))


def test_gzip_checksum_mismatch_is_rejected(read_idx_bytes):
    content = bytearray(gzip.compress(SAMPLE, compresslevel=0))
    content[-10] ^= 1
    with pytest.raises(ValueError, match="corrupt gzip file: CRC"):
        read_idx_bytes(content)


@pytest.mark.parametrize(
    "transform_name",
    [
        lambda name: name,
        lambda name: f"{name}.gz",
        lambda name: name.replace("-idx", ".idx"),
        lambda name: f"fashion-{name}.gz",
        lambda name: f"emnist-letters-{name.replace('t10k', 'test')}.gz",
        str.upper,
    ],
)
def test_directory_is_read_with_each_naming_convention(tmp_path, transform_name):
    expected = write_idx_directory(tmp_path, map(transform_name, MNIST_NAMES))
    splits = read_idx_folder(tmp_path)
    for split, images, labels in zip(splits, expected[::2], expected[1::2], strict=True):
        assert split.pixels.dtype == np.float32
        assert_allclose(split.pixels, images.reshape(-1, 12) / 255, rtol=1e-6)
        assert_array_equal(split.labels, labels)


def test_duplicates_hidden_files_and_subdirectories_are_ignored(tmp_path):
    write_idx_directory(tmp_path, [name.replace("-idx", ".idx") for name in MNIST_NAMES])
    write_idx_directory(tmp_path, [f"{name}.gz" for name in MNIST_NAMES])
    for name in MNIST_NAMES:
        (tmp_path / name).mkdir()
        (tmp_path / f"._{name}").write_text("macOS metadata")
    train, test = read_idx_folder(tmp_path)
    assert (len(train.labels), len(test.labels)) == (120, 30)


def test_directory_with_two_datasets_is_rejected(tmp_path):
    for dataset_name in ("emnist-digits", "emnist-letters"):
        write_idx_directory(tmp_path, [f"{dataset_name}-{name}" for name in MNIST_NAMES])
    with pytest.raises(ValueError, match="contains emnist-digits, emnist-letters"):
        read_idx_folder(tmp_path)


@pytest.mark.parametrize("name", MNIST_NAMES)
def test_missing_file_error_reports_its_name(tmp_path, name):
    write_idx_directory(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(FileNotFoundError, match=rf"lacks {name} \("):
        read_idx_folder(tmp_path)


@pytest.mark.parametrize(
    ("file_index", "shape", "dtype", "message"),
    [
        (0, (120,), "uint8", "images must be .* contains 120 uint8 values"),
        (0, (120, 3, 4), "float32", "images must be uint8 .* 120×3×4 float32"),
        (1, (120, 3, 4), "uint8", "labels must be .* 120×3×4 uint8"),
        (1, (120,), "float32", "labels must be uint8 .* 120 float32"),
        (1, (119,), "uint8", "120 images and .* 119 labels"),
        (2, (30, 4, 3), "uint8", "same size; .* 3×4 and 4×3"),
    ],
)
def test_inconsistent_shapes_and_dtypes_are_rejected(tmp_path, file_index, shape, dtype, message):
    write_idx_directory(tmp_path)
    (tmp_path / MNIST_NAMES[file_index]).write_bytes(encode_idx(np.zeros(shape, dtype)))
    with pytest.raises(ValueError, match=message):
        read_idx_folder(tmp_path)


def test_one_hot_and_accuracy_support_arbitrary_labels():
    images = LabelledImages(np.zeros((4, 1), np.float32), np.array([7, 3, 7, 9]))
    classes = np.array([3, 7])
    assert images.one_hot(classes).tolist() == [[0, 1], [1, 0], [0, 1], [0, 0]]
    assert images.accuracy(np.array([[0.1, 0.9]] * 4), classes) == 0.5


def test_mnist_has_expected_shapes_labels_and_mean(shared_data):
    train, test = read_idx_folder(shared_data / "mnist")
    assert (train.pixels.shape, test.pixels.shape) == ((60_000, 784), (10_000, 784))
    assert train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert test.labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert train.pixels.mean() == pytest.approx(0.1307, abs=1e-4)
