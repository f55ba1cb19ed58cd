import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored, and several tests raise it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Run the JAX tests last: once JAX is initialized, it warns at every fork."""
    items.sort(key=lambda item: item.get_closest_marker("jax") is not None)


def pytest_runtest_setup(item):
    for name, is_available in {
        "posix": os.name == "posix",
        "linux": sys.platform == "linux",
    }.items():
        if item.get_closest_marker(name) and not is_available:
            pytest.skip(f"needs a {name} system")


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the reference data in ../shared/data")
    return directory
