from functools import partial

import polars as pl
import pytest

from densefit import train_table

CONVERTERS = {
    "polars": pl.DataFrame.clone,
    # Row labels that differ from the positions.
    "pandas": lambda frame: frame.to_pandas().set_axis(range(len(frame), 0, -1)),
    "arrow": pl.DataFrame.to_arrow,
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=CONVERTERS)
def convert(request):
    """A function from a Polars frame to a table of each library."""
    return CONVERTERS[request.param]


@pytest.fixture(scope="session")
def small_parameters():
    """The equivalent of `SMALL_MODEL_FLAGS`."""
    return {"preset": "fast", "n_members": 1, "hidden_layer_sizes": (16,)}


@pytest.fixture(scope="session")
def train(small_parameters):
    return partial(train_table, **small_parameters)
