import numpy as np
import pytest


@pytest.fixture
def create_data():
    """A function that returns seeded, uniform float32 inputs and targets."""

    def create_arrays(row_count, input_count, output_count):
        rng = np.random.default_rng(0)
        return (rng.random((row_count, width), np.float32) for width in (input_count, output_count))

    return create_arrays


@pytest.fixture
def short_calls(monkeypatch):
    """Limit a JAX call to three steps, so that an epoch of ten ends with a padded call."""
    from densefit.backends.jax.placement import Placement

    monkeypatch.setattr(Placement, "estimate_steps_per_call", lambda *arguments: 3)
