"""Threads, cancellation, progress and checkpoints."""

import itertools
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import densefit
from densefit import CheckpointError, ModelFileError


def cancel_after(call_count):
    count = itertools.count()
    return lambda: next(count) >= call_count


@pytest.mark.parametrize("n_jobs", [1, 2, -1])
def test_result_is_independent_of_n_jobs(fitted_regressor, make_regressor, make_sales, n_jobs):
    X, y = make_sales()
    assert_array_equal(
        make_regressor(n_jobs=n_jobs).fit(X, y).predict(X), fitted_regressor.predict(X)
    )


def test_fit_cancelled_before_first_step_leaves_estimator_unfitted(make_regressor, make_sales):
    X, y = make_sales()
    event = threading.Event()
    event.set()
    for model in (make_regressor().fit(X, y, cancel=event), make_regressor(time_limit=0).fit(X, y)):
        with pytest.raises(NotFittedError):
            model.predict(X)


@pytest.mark.parametrize(("call_count", "member_count"), [(10, 1), (45, 1), (92, 2)])
def test_cancelled_fit_predicts_with_its_trained_members(
    make_regressor, make_sales, tmp_path, call_count, member_count
):
    X, y = make_sales()
    make_regressor(n_jobs=1).fit(X, y, cancel=cancel_after(call_count)).save(tmp_path / "model")
    model = densefit.load(tmp_path / "model")
    assert (model.complete_, model.n_members_) == (False, member_count)
    assert model.score(X, y) > 0.5


def test_fit_cancelled_before_its_members_keeps_its_pilots(make_regressor, make_sales, tmp_path):
    (X, y), path = make_sales(), tmp_path / "run"
    model = make_regressor().fit(X, y, cancel=cancel_after(1), checkpoint=path)
    assert (model.complete_, model.n_members_) == (False, 4)
    assert model.score(X, y) > 0.5
    assert_array_equal(model.fit(X, y, checkpoint=path).predict(X), model.fit(X, y).predict(X))


def test_callback_receives_monotonic_progress_and_can_stop_the_fit(
    make_regressor, make_sales, capsys
):
    updates = []
    make_regressor(verbose=True).fit(*make_sales(), callback=updates.append)
    assert [update.done for update in updates] == sorted(update.done for update in updates)
    assert (updates[-1].done, updates[-1].members_done, updates[-1].members) == (1, 3, 3)
    assert "networks 3/3" in capsys.readouterr().err
    model = make_regressor(n_members=200).fit(
        *make_sales(), callback=lambda progress: progress.members_done > 0
    )
    assert not model.complete_


def test_sigint_leaves_a_model_and_no_threads(make_regressor, make_sales, tmp_path):
    def interrupt(progress):
        if progress.members_done:
            signal.raise_signal(signal.SIGINT)

    (X, y), model, thread_count = (
        make_sales(),
        make_regressor(n_members=200),
        threading.active_count(),
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y, callback=interrupt, checkpoint=tmp_path / "run")
    assert threading.active_count() == thread_count
    assert not model.complete_
    assert model.score(X, y) > 0.5
    assert (tmp_path / "run").exists()


def test_repeatedly_cancelled_fit_resumes_exactly(
    make_classifier, make_sales, tmp_path, monkeypatch
):
    # Poll `cancel` within each epoch.
    monkeypatch.setattr("densefit.backends.cpu.runtime.runner.MAX_CALL_CYCLES", 1)
    (X, y), path = make_sales(), tmp_path / "run"
    uninterrupted = make_classifier().fit(X, y > 1)
    for attempt in itertools.count():
        model = make_classifier(n_jobs=1 + attempt % 2)
        if model.fit(X, y > 1, cancel=cancel_after(53), checkpoint=path).complete_:
            break
    assert attempt > 5
    assert not path.exists()
    assert_array_equal(model.predict_proba(X), uninterrupted.predict_proba(X))
    assert model.oof_loss_ == uninterrupted.oof_loss_
    assert model.histories_[2].validation_loss == uninterrupted.histories_[2].validation_loss


def test_checkpoint_rejects_other_data_or_parameters(make_regressor, make_sales, tmp_path):
    (X, y), path = make_sales(), tmp_path / "run"
    make_regressor(random_state=None).fit(X, y, cancel=cancel_after(20), checkpoint=path)
    saved = path.read_bytes()
    for changes, data, split, name in [
        ({"n_members": 4}, X, {}, "n_members"),
        ({"categorical": ["stock"]}, X, {}, "data"),
        ({}, X.assign(price=X["price"] + 1), {}, "data"),
        ({}, X, {"time": "when"}, "split"),
    ]:
        with pytest.raises(CheckpointError, match=name):
            make_regressor(random_state=None, **changes).fit(data, y, checkpoint=path, **split)
    with pytest.raises(ModelFileError, match="unfinished fit"):
        densefit.load(path)
    assert path.read_bytes() == saved
    # Without a random_state, the checkpoint's own seed is used.
    first = make_regressor(random_state=None).fit(X, y, checkpoint=path)
    path.write_bytes(saved)
    second = make_regressor(random_state=None).fit(X, y, checkpoint=path)
    assert_array_equal(first.predict(X), second.predict(X))


def test_killed_process_resumes_exactly(make_regressor, make_sales, tmp_path):
    (X, y), model, path = make_sales(4000), make_regressor(n_members=12), tmp_path / "run"
    (tmp_path / "job").write_bytes(pickle.dumps((model, X, y)))
    script = (
        "import pickle; model, X, y = pickle.load(open('job', 'rb'))\n"
        "model.fit(X, y, checkpoint='run', checkpoint_every=0,"
        " callback=lambda progress: print(progress.done, flush=True))"
    )
    rng = np.random.default_rng(0)
    for fraction in (0.1, 0.4):
        command = [sys.executable, "-c", script]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as child:
            next(line for line in child.stdout if float(line) > fraction)
            time.sleep(rng.random() * 0.06)
            child.kill()
    assert path.exists()
    resumed = model.fit(X, y, checkpoint=path).predict(X)
    assert_array_equal(resumed, make_regressor(n_members=12).fit(X, y).predict(X))


def test_callback_returning_numpy_true_stops_the_fit(make_regressor, make_sales):
    model = make_regressor(epochs_factor=200).fit(
        *make_sales(), callback=lambda progress: np.greater(progress.done, 0)
    )
    assert not model.complete_
