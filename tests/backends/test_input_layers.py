"""Input layers in any order and of any width, on every back end."""

import numpy as np
import pytest
from network_cases import check_gradient, create_random_model, train_without_shuffling
from numpy.testing import assert_allclose

from densefit import AdamW
from densefit.backends.interface import Dataset
from densefit.nn.architecture import build_architecture
from densefit.nn.layers import NumericEmbedding, Scale
from densefit.training.config import TrainingConfig

JAX = pytest.param("jax", marks=pytest.mark.jax)
# The widths lie on both sides of the vector widths, so that spans start at unaligned columns.
LAYOUTS = {
    "scale": [(Scale, 1)],
    "embedding": [(NumericEmbedding, 1)],
    "embedding first": [(NumericEmbedding, 3), (Scale, 17)],
    "alternating": [(Scale, 1), (NumericEmbedding, 2), (Scale, 9), (NumericEmbedding, 1)],
    "repeated": [(NumericEmbedding, 5), (NumericEmbedding, 17), (Scale, 33), (Scale, 3)],
}


def create_case(layout, dtype="float64", hidden_size=7, row_count=45):
    layers = [cls(f"input{index}", width) for index, (cls, width) in enumerate(LAYOUTS[layout])]
    sizes, rng = [sum(own.input_width for own in layers), hidden_size, 2], np.random.default_rng(1)
    X, Y = (rng.normal(size=(row_count, size)).astype(dtype) for size in (sizes[0], sizes[-1]))
    return build_architecture(sizes, "tanh", None, "squared_error", dtype, layers), Dataset(X, Y)


@pytest.mark.parametrize("device", ["cpu", "numpy", JAX])
@pytest.mark.parametrize("layout", ["embedding first", "alternating"])
def test_gradient_matches_finite_differences(layout, device):
    architecture, dataset = create_case(layout, hidden_size=3, row_count=5)
    check_gradient(create_random_model(architecture, device).backend, dataset)


def test_each_layer_transforms_its_own_columns():
    architecture, dataset = create_case("alternating")
    model, X = create_random_model(architecture, "numpy"), dataset.inputs
    parameters = model.copy_parameters()

    def embed(name, x):
        centres, sharpness, shifts, gains = (
            parameters[f"{name}.{role}"] for role in ("centres", "sharpness", "shifts", "gains")
        )
        steps = gains * np.tanh(sharpness * (x[:, :, None] - centres) + shifts)
        mixing = [parameters[f"{name}.mixing{index}"] for index in range(4)]
        return np.einsum("rcs,ocs->rco", steps, mixing).reshape(len(x), -1)

    features = np.c_[
        X[:, :1] * parameters["input0.factors"],
        embed("input1", X[:, 1:3]),
        X[:, 3:12] * parameters["input2.factors"],
        embed("input3", X[:, 12:]),
    ]
    hidden = np.tanh(features @ parameters["dense0.weights"] + parameters["dense0.biases"])
    expected = hidden @ parameters["dense1.weights"] + parameters["dense1.biases"]
    assert_allclose(model.predict(X), expected, atol=1e-12)


@pytest.mark.parametrize("device", ["cpu", JAX])
@pytest.mark.parametrize(
    ("layout", "dtype", "batch_size"),
    [
        ("scale", "float32", 1),
        ("embedding", "float64", 45),
        ("embedding first", "float32", 16),
        ("alternating", "float64", 1),
        ("repeated", "float32", 20),
    ],
)
def test_training_and_prediction_match_numpy(layout, dtype, batch_size, device):
    architecture, dataset = create_case(layout, dtype)
    config = TrainingConfig(2, batch_size, AdamW(0.01, epsilon=1e-2), l2=0.5, dropout=0.1)
    results = []
    for model in (create_random_model(architecture, name) for name in (device, "numpy")):
        history = train_without_shuffling(model, dataset, config)
        outputs = model.predict(dataset.inputs), model.predict(dataset.inputs[:1])
        results.append(np.concatenate([history.loss, model.storage.buffer, *outputs], axis=None))
    assert_allclose(*results, rtol=0, atol=1e-4 if dtype == "float32" else 1e-10)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Scale("a", 2), Scale("b", 2)], "must take all 3 inputs; got 4"),
        ([Scale("a", 2), NumericEmbedding("a", 1)], "distinct name"),
        ([Scale("dense0", 3)], "distinct name"),
    ],
)
def test_inconsistent_layers_are_rejected(layers, message):
    with pytest.raises(ValueError, match=message):
        build_architecture([3, 2], "relu", None, "squared_error", "float32", layers)
