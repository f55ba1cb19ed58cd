import numpy as np
import pytest

from densefit import MLPRegressor, OnDisk, TabularRegressor, tune

X = np.random.default_rng(0).normal(size=(400, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]


def make_regressor(**parameters):
    defaults = {"hidden_layer_sizes": (16,), "n_members": 2, "preset": "fast", "random_state": 0}
    return TabularRegressor(**defaults, **parameters)


def test_search_improves_poor_settings_and_prunes():
    poor_estimator = make_regressor(rate_factor=0.05, n_jobs=1)
    search = tune(poor_estimator, X, Y, trials=12)
    best, first = search.leaderboard[0], search.candidates[0]
    assert first.loss == poor_estimator.fit(X, Y).oof_loss_
    assert search.model.oof_loss_ == best.loss < 0.8 * first.loss
    assert search.model.rate_factor == best.settings.rate_factor
    assert len(search.candidates) == 12
    assert {candidate.status for candidate in search.candidates} == {"finished", "pruned"}


def test_cancelled_search_keeps_the_best_model():
    updates = []
    search = tune(
        make_regressor(),
        X,
        Y,
        time_limit=600,
        callback=updates.append,
        cancel=lambda: len(updates) > 3,
    )
    assert search.model.complete_
    assert search.model.oof_loss_ == search.leaderboard[0].loss


def test_trials_use_every_worker(client):
    def count_executed_tasks():
        return client.run(lambda dask_worker: dask_worker.state.executed_count)

    before = count_executed_tasks()
    search = tune(make_regressor(), X, Y, trials=6, scheduler=client)
    assert search.model.oof_loss_ == search.leaderboard[0].loss
    assert "unfinished" not in {candidate.status for candidate in search.candidates}
    assert all(count >= before[worker] + 2 for worker, count in count_executed_tasks().items())
    transfers = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
    for log in transfers.values():
        keys = [key for transfer in log for key in transfer["keys"] if "get_value" in str(key)]
        assert len(keys) == len(set(keys))
    assert any("get_value" in str(log) for log in transfers.values())


def test_tune_rejects_invalid_arguments():
    with pytest.raises(TypeError, match="tune needs a tabular estimator; got MLPRegressor"):
        tune(MLPRegressor(), X, Y)
    with pytest.raises(ValueError, match="tune needs all the rows in memory"):
        tune(make_regressor(), OnDisk(X), Y)
    with pytest.raises(ValueError, match="stopped before its first fit took a step"):
        tune(make_regressor(), X, Y, cancel=lambda: True)
