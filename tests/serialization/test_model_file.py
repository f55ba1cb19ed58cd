import json
import os
from copy import deepcopy
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from network_cases import X, Y, create_input_layers, create_random_model, get_state_bytes
from numpy.testing import assert_allclose
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from densefit import SGD, AdamW, ModelFileError, Network, load, quantile
from densefit.nn.architecture import build_architecture
from densefit.serialization.container import FORMAT_VERSION, read_tree, write_tree
from densefit.serialization.contents import Contents, read_contents
from densefit.serialization.labels import LabelsRecord, record_labels, restore_labels

FORMAT1_PATH = Path(__file__).parents[1] / "fixtures" / "network-v1.densefit"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "model"


@pytest.fixture(scope="module")
def format2_bytes(path):
    load(FORMAT1_PATH).save(path)
    assert read_tree(path)[0] == 2
    return path.read_bytes()


def read_header():
    with safe_open(FORMAT1_PATH, "np") as file:
        return json.loads(file.metadata()["densefit"])


def iterate_key_paths(tree, key_path=()):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield (*key_path, key)
            yield from iterate_key_paths(tree[key], (*key_path, key))


def replace_value(tree, key_path, value):
    node = tree
    for key in key_path[:-1]:
        node = node[key]
    node[key_path[-1]] = value
    return tree


def write_with_metadata_value(path, key_path, value):
    tree = replace_value(read_header(), key_path, value)
    save_file(load_file(FORMAT1_PATH), path, {"densefit": json.dumps(tree)})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("optimizer", [AdamW(0.01), SGD(0.01, 0.9, True), SGD(np.float64(0.1))])
def test_loaded_network_continues_training_bit_identically(path, dtype, optimizer):
    network = Network([3, 33, 2], "elu", loss=quantile(0.9), dtype=dtype)
    network.train(X, Y, 2, optimizer=optimizer, callback=lambda history: network.save(path))
    loaded = load(path)
    assert (loaded.predict(X) == network.predict(X)).all()
    assert loaded.train(X, Y, 2, dropout=0.3) == network.train(X, Y, 2, dropout=0.3)
    assert get_state_bytes(loaded) == get_state_bytes(network)


def test_format1_network_predicts_and_trains():
    network, case = load(FORMAT1_PATH), json.loads(FORMAT1_PATH.with_suffix(".json").read_text())
    assert_allclose(network.predict(case["X"]), case["predictions"], atol=1e-5)
    network.train(case["X"], case["Y"], 3, 2, dropout=0.25)
    assert_allclose(network.predict(case["X"]), case["after_training"], atol=1e-4)


def test_load_requires_custom_functions(path):
    def quartic(a, y):
        return (a - y) ** 4

    network = Network([3, 4, 2], np.sin, loss=quartic)
    network.save(path)
    with pytest.raises(ModelFileError, match="custom activation, 'sin'"):
        load(path)
    with pytest.raises(ModelFileError, match="custom loss, 'quartic', and none"):
        load(path, [np.sin, lambda a, y: (a - y) ** 2])
    assert (load(path, [quartic, lambda z: np.sin(z)]).predict(X) == network.predict(X)).all()


def test_failed_save_keeps_the_previous_file(tmp_path, monkeypatch):
    def raise_no_space(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(OSError, match=r"No space.*model"):
        Network([3, 2]).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        (("version",), FORMAT_VERSION + 1, f"version {FORMAT_VERSION + 1}.*Upgrade"),
        (("kind",), "SGD", "kind must be one of"),
        (("crc32",), 0, "damaged"),
        (("record", "model", "sizes", 1), 10**12, r"shape \(3, 1000000000000\); got"),
        (
            ("record", "model", "progress", "position"),
            41,
            r"row_offset must be in \[0, 40\]; got 41",
        ),
        (("record", "model", "moments"), [], "does not mention"),
    ],
)
def test_load_rejects_inconsistent_metadata(path, key_path, value, message):
    write_with_metadata_value(path, key_path, value)
    with pytest.raises(ModelFileError, match=message):
        load(path)


def test_load_rejects_foreign_and_truncated_files(path):
    save_file({"weight": X}, path)
    for data in (
        path.read_bytes(),
        b"a,b\n1,2\n",
        *(FORMAT1_PATH.read_bytes()[:n] for n in (0, 99, -1)),
    ):
        path.write_bytes(data)
        with pytest.raises(ModelFileError, match="not a densefit model"):
            load(path)


def assert_rejected_or_usable(path):
    try:
        network = load(path)
    except ModelFileError:
        return
    assert network.predict(X).shape == (50, 2)


@given(st.sampled_from([-1, 2**70, 1e400, "x", None, [], {}, True, 0, {"$tensor": []}]))
def test_format1_with_any_metadata_value_replaced_is_rejected_or_usable(path, value):
    for key_path in iterate_key_paths(read_header()):
        write_with_metadata_value(path, key_path, value)
        assert_rejected_or_usable(path)


@given(
    st.dictionaries(
        st.integers(0, FORMAT1_PATH.stat().st_size - 1), st.integers(0, 255), max_size=3
    )
)
def test_format1_with_corrupted_bytes_is_rejected_or_usable(path, changes):
    path.write_bytes(
        bytes(changes.get(i, byte) for i, byte in enumerate(FORMAT1_PATH.read_bytes()))
    )
    assert_rejected_or_usable(path)


def test_load_rejects_any_flipped_bit(path, format2_bytes):
    """Every byte of the safetensors header is changed, and a sample of the tensors' bytes."""
    rng, header_size = np.random.default_rng(0), 8 + int.from_bytes(format2_bytes[:8], "little")
    for index in [*range(header_size), *rng.integers(header_size, len(format2_bytes), 500)]:
        damaged = bytearray(format2_bytes)
        damaged[index] ^= 1 << int(rng.integers(8))
        path.write_bytes(damaged)
        with pytest.raises(ModelFileError):
            load(path)


def test_load_rejects_any_truncation(path, format2_bytes):
    for size in [*range(10), *np.random.default_rng(0).integers(len(format2_bytes), size=200), -1]:
        path.write_bytes(format2_bytes[:size])
        with pytest.raises(ModelFileError, match="truncated"):
            load(path)


def test_load_rejects_a_later_format_version(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("densefit.serialization.container.FORMAT_VERSION", FORMAT_VERSION + 1)
        Network([3, 2]).save(path)
    with pytest.raises(ModelFileError) as error:
        load(path)
    assert str(error.value) == (
        f"cannot load {path}: it has format version {FORMAT_VERSION + 1}, and this densefit reads "
        f"up to {FORMAT_VERSION}. Upgrade densefit"
    )


@pytest.mark.parametrize(
    "value", [-1, 2**70, np.inf, "x", None, [], {}, True, np.zeros(2)], ids=repr
)
def test_format2_with_any_record_value_replaced_is_rejected_or_usable(path, format2_bytes, value):
    path.write_bytes(format2_bytes)
    _, tree = read_tree(path)
    for key_path in iterate_key_paths(tree):
        write_tree(path, replace_value(deepcopy(tree), key_path, value))
        assert_rejected_or_usable(path)


def test_tree_round_trips_strided_arrays_reserved_keys_and_infinity(path):
    record = {"$tensor": X.T[::2], "$float": -np.inf, "a.0": np.arange(2), "a": [np.arange(3)]}
    write_tree(path, Contents("Network", record))
    np.testing.assert_equal(read_contents(path).record, record)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["1", "é"]),
        np.array([True, False]),
        np.array([2**64 - 1], np.uint64),
        np.array(["2020-01-01"], "datetime64[ns]"),
        np.array([1, 1.0, "1", True, None, b"\xff", date(2020, 1, 1), Decimal("1.10")], object),
    ],
)
def test_labels_round_trip_with_their_types(path, labels):
    write_tree(path, Contents("Network", record_labels(labels)))
    assert repr(restore_labels(read_contents(path).convert_record(LabelsRecord))) == repr(labels)


def test_input_layers_round_trip(path):
    network, layers = Network([3, 4, 2]), create_input_layers(3, 2)
    architecture = build_architecture(
        network.sizes, "relu", None, "squared_error", "float32", layers
    )
    network.model = create_random_model(architecture)
    network.save(path)
    loaded = load(path).model
    assert loaded.architecture == architecture
    np.testing.assert_equal(loaded.copy_parameters(), network.model.copy_parameters())


def test_record_larger_than_the_safetensors_header_limit_round_trips(path):
    levels = ["я" * 1200 + str(index) for index in range(15_000)]  # 108 MB as JSON
    write_tree(path, Contents("TabularClassifier", levels))
    assert read_contents(path).record == levels
