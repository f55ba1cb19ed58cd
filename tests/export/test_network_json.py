import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densefit import ModelFileError, Network, export_model, huber, load_json
from densefit.reading.idx import read_idx

NETWORK2_DOCUMENT = {
    "sizes": [3, 2, 1],
    "weights": [[[1, 2, 3], [-0.1, 0.2, 0.3]], [[0.5, -2]]],
    "biases": [[[0.25], [-1]], [[0.1]]],
    "cost": "QuadraticCost",
}


@pytest.fixture
def load_document(tmp_path):
    def write_and_load(document):
        (tmp_path / "net.json").write_text(json.dumps(document))
        return load_json(tmp_path / "net.json")

    return write_and_load


def test_network2_document_loads_and_exports_unchanged(tmp_path, load_document):
    net, activations = load_document(NETWORK2_DOCUMENT), np.array([[0.5], [-1], [0.25]])
    predicted = net.predict(activations[:, 0])
    for weights, biases in zip(
        NETWORK2_DOCUMENT["weights"], NETWORK2_DOCUMENT["biases"], strict=True
    ):
        activations = 1 / (1 + np.exp(-(weights @ activations + biases)))
    np.testing.assert_allclose(predicted, activations[:, 0], rtol=1e-14)
    export_model(net, tmp_path / "exported.json")
    assert json.loads((tmp_path / "exported.json").read_text()) == NETWORK2_DOCUMENT


def test_network2_mnist_model_has_expected_accuracy(shared_data):
    net = load_json(shared_data / "raw" / "nielsen-mnist-network2.json")
    [images_path], [labels_path] = (
        list(shared_data.glob(f"mnist/t10k-{n}*")) for n in ("images", "labels")
    )
    outputs = net.predict(read_idx(images_path).reshape(10_000, -1) / 256)
    assert (outputs.argmax(axis=1) == read_idx(labels_path)).sum() == 9770


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("params", "cost"),
    [
        (
            {"activation": "sigmoid", "output": "sigmoid", "loss": "cross_entropy"},
            "CrossEntropyCost",
        ),
        ({"activation": "sigmoid", "loss": "cross_entropy"}, None),
        ({"activation": "sigmoid", "output": "sigmoid", "loss": huber(0.3)}, None),
        ({"activation": ["gelu", "tanh"]}, None),
    ],
)
def test_round_trip_is_bit_exact(tmp_path, params, cost, dtype):
    net = Network([3, 5, 4, 2], init="gaussian", seed=0, dtype=dtype, **params)
    export_model(net, tmp_path / "net.json")
    # Without "cost", network2.py fails rather than run the weights through the wrong activation.
    assert json.loads((tmp_path / "net.json").read_text()).get("cost") == cost
    loaded = load_json(tmp_path / "net.json")
    assert loaded.model.architecture == net.model.architecture
    for actual, expected in zip(
        loaded.weights + loaded.biases, net.weights + net.biases, strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_accepts_other_encodings_and_number_formats(tmp_path, encoding):
    text = json.dumps(
        NETWORK2_DOCUMENT | {"sizes": [3.0, 2, 1], "biases": [["0.25", -1], [0.1]]}, indent=2
    )
    (tmp_path / "net.json").write_text(text, encoding, newline="\r\n")
    assert [biases.tolist() for biases in load_json(tmp_path / "net.json").biases] == [
        [0.25, -1],
        [0.1],
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sizes": [3, 10**12, 1]}, r"weights\[0\] must have shape \(1000000000000, 3\)"),
        ({"sizes": [3, 2]}, "weights must have 1 layers, to suit sizes; got 2"),
        ({"sizes": []}, "at least the inputs and the outputs"),
        ({"weights": [[[1, 2]] * 3, [[1], [2]]]}, r"\(2, 3\), a row for each unit; got \(3, 2\)"),
        ({"weights": [[[1, 2, 3], [1]], [[1, 2]]]}, r"one length; got lengths \[1, 3\]"),
        ({"biases": [[[0], [np.nan]], [[0]]]}, r"finite.*biases\[0\]\[1, 0\]"),
        ({"biases": [[["NA"], [1]], [[0]]]}, r"got `str` - at `\$.biases\[0\]\[0\]\[0\]`"),
        ({"cost": "Hinge"}, "cost must be one of 'CrossEntropyCost', 'QuadraticCost'; got 'Hinge'"),
        ({"cost": None}, 'either "cost"'),
        ({"activations": ["relu", "relu"]}, 'either "cost"'),
        ({"activation": "relu"}, "unknown field `activation`"),
        ({"cost": None, "activations": ["relu"], "loss": "huber"}, "each of the 2 layers"),
    ],
)
def test_invalid_document_error_reports_its_cause(load_document, overrides, message):
    with pytest.raises(ModelFileError, match=f"cannot load .*net.json: .*{message}"):
        load_document(NETWORK2_DOCUMENT | overrides)


@pytest.mark.parametrize("data", [b"", b'{"sizes": [3', b"\x80\xfe\xfd", b"[" * 100_000, b"[]"])
def test_malformed_file_is_rejected(tmp_path, data):
    (tmp_path / "net.json").write_bytes(data)
    with pytest.raises(ModelFileError, match="cannot load"):
        load_json(tmp_path / "net.json")


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["relu", "huber"]),
    lambda inner: st.lists(inner, max_size=3),
)


@given(
    key=st.sampled_from([*NETWORK2_DOCUMENT, "activations", "loss", "loss_parameter"]),
    value=JSON_VALUES,
)
def test_mutated_document_is_rejected_or_loads_a_valid_network(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "changed.json"
    path.write_text(json.dumps(NETWORK2_DOCUMENT | {key: value}))
    try:
        net = load_json(path)
    except ModelFileError:
        return
    assert net.predict([0, 0, 0]).shape == (1,)


def test_custom_function_error_reports_its_name(tmp_path):
    def relu(z):
        return z * z

    with pytest.raises(ValueError, match="the custom activation 'relu'"):
        export_model(Network([1, 2, 1], relu), tmp_path / "net.json")
    with pytest.raises(ValueError, match="the custom loss '<lambda>'"):
        export_model(
            Network([1, 1], loss=lambda activations, y: abs(activations - y)), tmp_path / "net.json"
        )
