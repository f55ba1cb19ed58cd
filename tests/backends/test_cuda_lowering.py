"""Every program lowers for the CUDA platform. That needs no GPU."""

import re

import numpy as np
import pytest

from densefit import AdamW, MLPRegressor, Network, TabularClassifier
from densefit.ops.activations import HIDDEN_ACTIVATIONS

pytestmark = [
    pytest.mark.jax,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

X = np.random.default_rng(0).normal(size=(151, 5)).astype(np.float32)


@pytest.fixture
def lowered(monkeypatch):
    """The CUDA StableHLO of each program that has been called, by its function's name."""
    from densefit.backends.jax import backend, programs, stack

    texts = {}

    def get_program(function, *variant):
        program = programs.get_program(function, *variant)

        def lower_and_call(*args):
            if function.__name__ not in texts:
                lowering = program.trace(*args).lower(lowering_platforms=("cuda",))
                texts[function.__name__] = lowering.as_text()
            return program(*args)

        return lower_and_call

    for module in (backend, stack):
        monkeypatch.setattr(module, "get_program", get_program)
    return texts


def check_program(text):
    """It stays on the device, and its matrix products are in float32 at full precision."""
    assert not re.search("custom_call|infeed|outfeed", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    for product in products:
        assert "precision = [HIGHEST, HIGHEST]" in product
        assert "f64" not in product


def test_network_programs_lower_for_cuda(lowered):
    network = Network([5, *[4] * len(HIDDEN_ACTIVATIONS), 1], HIDDEN_ACTIVATIONS, device="jax")
    network.train(X, X[:, 0], 1, optimizer=AdamW(), l2=0.1, dropout=0.1, validation=(X, X[:, 0]))
    network.predict(X)
    assert lowered.keys() == {"take_steps", "compute_error", "predict"}
    for text in lowered.values():
        check_program(text)


def test_lbfgs_gradient_lowers_for_cuda(lowered):
    MLPRegressor(hidden_layer_sizes=4, solver="lbfgs", max_iter=1, device="jax").fit(X, X[:, 0])
    check_program(lowered["compute_error"])


def test_stack_lowers_for_cuda_with_one_copy_of_the_table(lowered):
    model = TabularClassifier(preset="fast", hidden_layer_sizes=[4], n_members=3, device="jax")
    model.fit(X, X[:, 0] > 0)
    for name in ("_run_segments", "predict"):
        check_program(lowered[name])
    width = model._get_pipeline().encoder.width
    shapes = set(re.findall(rf"tensor<((?:\d+x)*){len(X)}x{width}xf32>", lowered["_run_segments"]))
    assert shapes == {""}, "the table has a member axis"
