import numpy as np
import pytest


@pytest.fixture(scope="package")
def client():
    """A client of two worker processes on loopback. It is not Dask's default client."""
    distributed = pytest.importorskip("dask.distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            # Without a dashboard there is still a status server, by default on a fixed port.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="package")
def sorted_classes():
    """Training rows sorted by their class, then test rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 8)).astype(np.float32)
    y = (np.tanh(X @ rng.normal(size=(8, 6))) @ rng.normal(size=(6, 4))).argmax(1)
    order = np.argsort(y[:20_000], kind="stable")
    return X[order], y[order], X[20_000:], y[20_000:]
