import os
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest

from densefit import DivergenceError, MLPClassifier, MLPRegressor, TabularRegressor

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("dask.distributed")
dd = pytest.importorskip("dask.dataframe")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

UNEVEN_CHUNKS = (11_000, 0, 7, 6000, 2993)


def make_classifier(**parameters):
    return MLPClassifier(**{"max_iter": 12, "batch_size": 50, "random_state": 0, **parameters})


def to_dask_array(X):
    return da.from_array(X, chunks=(UNEVEN_CHUNKS, 5))


def count_active_tasks(client):
    return sum(client.run(lambda dask_worker: len(dask_worker.active_keys)).values())


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_sorted_uneven_partitions_match_local_accuracy(client, sorted_classes):
    X, y, X_test, y_test = sorted_classes
    local_model = make_classifier().fit(X, y)
    cluster_model = make_classifier().fit(
        to_dask_array(X), da.from_array(y, 3000), scheduler=client
    )
    assert cluster_model.score(X_test, y_test) >= local_model.score(X_test, y_test) - 0.01
    assert (cluster_model.t_, cluster_model.n_iter_) == (local_model.t_, 12)
    # Two replicas each took half of the steps.
    assert (
        cluster_model._state.train.counters.step_count
        == local_model._state.train.counters.step_count / 2
    )


def test_predictions_are_lazy_and_in_order(sorted_classes):
    X, y, *_ = sorted_classes
    model = make_classifier(max_iter=1).fit(X, np.array(list("abcd"))[y])
    labels, probabilities = model.predict(to_dask_array(X)), model.predict_proba(to_dask_array(X))
    expected = model.predict(X), model.predict_proba(X)
    model.coefs_[0][:] = 0
    assert probabilities.shape == (20_000, 4)
    np.testing.assert_array_equal(labels.compute(), expected[0])
    np.testing.assert_allclose(probabilities.compute(), expected[1], atol=1e-6)


@pytest.mark.parametrize("has_cluster", [True, False])
def test_data_frame_supports_weights_and_early_stopping(client, has_cluster, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(6000, 2)), columns=["a", "b"])
    frame["weight"] = np.arange(6000) // 3000  # rows of weight 0 have a wrong target
    frame["y"] = np.where(frame["weight"], frame["a"] - frame["b"], 5)
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path)
    dask_frame = dd.read_parquet(tmp_path)
    model = MLPRegressor(max_iter=8, learning_rate_init=0.01, early_stopping=True, random_state=0)
    model.fit(
        dask_frame, "y", "weight", scheduler=client.scheduler.address if has_cluster else None
    )
    assert list(model.feature_names_in_) == ["a", "b"]
    assert model.t_ == pytest.approx(8 * 5400, abs=20)
    assert model.best_validation_score_ > 0.99
    predicted = model.predict(dask_frame[["a", "b"]]).compute()
    np.testing.assert_allclose(predicted, model.predict(frame[["a", "b"]]))


def test_worker_errors_propagate_to_the_caller(client, sorted_classes):
    X, y, *_ = sorted_classes
    X_with_nan, model = X.copy(), make_classifier()
    X_with_nan[11_009, 1] = np.nan
    with pytest.raises(ValueError, match=r"row 11,007 of the data: Input X contains NaN"):
        model.fit(to_dask_array(X_with_nan), y, scheduler=client)
    assert not hasattr(model, "n_features_in_")
    with pytest.raises(DivergenceError):
        MLPRegressor(solver="sgd", learning_rate_init=1e6).fit(
            to_dask_array(X), y, scheduler=client
        )


def test_fit_rejects_mismatched_collections(sorted_classes):
    X, y, *_ = sorted_classes
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=3)
    with pytest.raises(ValueError, match="y must have a row for each of X's 20000; got 10"):
        make_classifier().fit(to_dask_array(X), y[:10])
    with pytest.raises(ValueError, match="y must have X's 3 partitions; got 2"):
        make_classifier().fit(frame, da.from_array(y, 10_000))
    with pytest.raises(ValueError, match="a cluster needs a Dask array or DataFrame; got ndarray"):
        make_classifier().fit(X, y, scheduler="tcp://127.0.0.1:1")


def test_cancellation_stops_worker_tasks(client, sorted_classes, tmp_path):
    X, y, *_ = sorted_classes

    def slow_schedule(epoch, end):
        """Signal that this worker has begun a round, which takes minutes."""
        (tmp_path / str(os.getpid())).touch()
        time.sleep(0.5)
        return 1.0

    model = make_classifier(
        hidden_layer_sizes=(1024, 1024), batch_size=1, learning_rate=slow_schedule
    )
    model.fit(
        to_dask_array(X), y, scheduler=client, cancel=lambda: len(list(tmp_path.iterdir())) == 2
    )
    assert model.stop_reason_ == "cancelled"
    wait_until(lambda: not count_active_tasks(client))


def test_task_cancelled_by_the_cluster_raises_connection_error(client, sorted_classes):
    X, y, *_ = sorted_classes
    model = make_classifier()

    def cancel_all_futures():
        if getattr(model, "n_iter_", 0):
            client.cancel([distributed.Future(key, client) for key in list(client.futures)])
        return False

    with pytest.raises(ConnectionError, match="the Dask cluster cancelled a task"):
        model.fit(to_dask_array(X), y, scheduler=client, cancel=cancel_all_futures)


@pytest.mark.posix
def test_result_is_unchanged_by_a_killed_worker(client, sorted_classes):
    X, y, *_ = sorted_classes
    uninterrupted = make_classifier(max_iter=6).fit(to_dask_array(X), y, scheduler=client)
    model, killed = make_classifier(max_iter=6), threading.Event()
    worker_pid = min(client.run(os.getpid).values())

    def kill_in_third_epoch():
        if getattr(model, "n_iter_", 0) == 2 and not killed.is_set():
            os.kill(worker_pid, signal.SIGKILL)
            killed.set()
        return False

    model.fit(to_dask_array(X), y, scheduler=client, cancel=kill_in_third_epoch)
    assert killed.is_set()
    assert model.loss_curve_ == uninterrupted.loss_curve_
    np.testing.assert_array_equal(model.coefs_[0], uninterrupted.coefs_[0])
    client.wait_for_workers(2, 60)


@pytest.mark.parametrize("is_partitioned", [True, False])
def test_fit_raises_connection_error_when_every_worker_leaves(monkeypatch, is_partitioned):
    monkeypatch.setattr("densefit.distributed.dask_executor._WORKER_TIMEOUT", 1.0)
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = MLPRegressor(max_iter=10**6, n_iter_no_change=10**6)
    if not is_partitioned:
        model = TabularRegressor(preset="fast", n_members=200)
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
        "processes": False,
    }
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):

        def remove_workers_once_training():
            if cluster.workers and any("run" in str(key) for key in list(client.futures)):
                cluster.scale(0)
            return False

        with pytest.raises(ConnectionError, match="has had no workers for 1 s"):
            model.fit(
                da.from_array(X) if is_partitioned else X,
                X[:, 0],
                scheduler=client,
                cancel=remove_workers_once_training,
            )
