"""Small data and comparisons that the network, back-end and serialization tests share."""

import itertools

import numpy as np

from densefit.backends.interface import never_stop
from densefit.backends.model import Model
from densefit.cancellation import CancellationToken
from densefit.nn.layers import NumericEmbedding, Scale
from densefit.training.in_memory import InMemoryEpochRunner
from densefit.training.state import Counters, TrainState
from densefit.training.trainer import Trainer

X = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
Y = np.stack([X[:, 0] * X[:, 1], np.sin(X[:, 2])], axis=1)


def get_state_bytes(network):
    """Return the bytes of the parameters and the optimizer's moments."""
    record = TrainState(network.model, network.counters).to_record()
    groups = record.parameters, *record.moments
    return b"".join(array.tobytes() for group in groups for array in group.values())


def cancel_after(poll_count):
    """Return a `cancel` function that returns False `poll_count` times, and then True."""
    polls = itertools.count()
    return lambda: next(polls) >= poll_count


def create_input_layers(input_count, embedded_count):
    """Scale the first columns and embed the rest, as a tabular model does."""
    widths = {Scale: input_count - embedded_count, NumericEmbedding: embedded_count}
    return [cls(cls.__name__.lower(), width) for cls, width in widths.items() if width]


def create_random_model(architecture, device="cpu", n_jobs=None, scale=0.3, seed=0):
    model, rng = Model(architecture, device, n_jobs), np.random.default_rng(seed)
    shapes = architecture.parameter_shapes
    model.set_parameters({name: rng.normal(0, scale, shape) for name, shape in shapes.items()})
    return model


def train_without_shuffling(model, dataset, config):
    state = TrainState(model, Counters(0))
    runner = InMemoryEpochRunner(dataset, config, lambda epoch: np.arange(len(dataset)))
    Trainer(CancellationToken()).run(state, runner)
    return state.history


def check_gradient(backend, dataset):
    """Compare every parameter's gradient with central finite differences of the loss."""
    _, gradients = backend.compute_gradient(dataset, never_stop)
    assert gradients.keys() == backend.storage.parameters.keys()
    for name, array in backend.storage.parameters.items():
        gradient, numerical_gradient = gradients[name], np.empty(array.shape)
        for index in np.ndindex(array.shape):
            original, losses = array[index], []
            for array[index] in (original + 1e-6, original - 1e-6):
                losses.append(backend.compute_error(dataset, never_stop))
            array[index], numerical_gradient[index] = original, (losses[0] - losses[1]) / 2e-6
        assert abs(gradient).max() > 1e-3
        np.testing.assert_allclose(gradient, numerical_gradient, rtol=1e-6, atol=1e-7)
