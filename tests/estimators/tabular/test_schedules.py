"""The members' schedules follow the table, and trees place the embedding's steps."""

import numpy as np

from densefit import TabularClassifier
from densefit.backends.model import Model
from densefit.tabular import fitting, members


def count_epochs(X, y):
    """Return the most epochs that a member with the common schedule took."""
    model = TabularClassifier(preset="fast", random_state=0).fit(X, y)
    return max(len(history.loss) for history in model.histories_[::2])


def test_noisy_table_gets_a_shorter_schedule_than_an_intricate_one():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 2))
    assert count_epochs(X, X[:, 0] > rng.normal(size=2000)) <= 8
    assert count_epochs(X, np.sin(9 * X[:, 0] + 6 * X[:, 1] ** 2) > X[:, 1]) > 16


def test_sharp_threshold_among_noise_is_located():
    X = np.random.default_rng(0).normal(size=(6000, 10))
    y = (X[:, 0] > 1) & (X[:, 1] < 0.5)
    model = TabularClassifier(n_members=4, random_state=0).fit(X[:1500], y[:1500])
    assert model.score(X[1500:], y[1500:]) > 0.995


def test_threads_beyond_the_members_go_to_the_members(make_regressor, make_sales, monkeypatch):
    thread_counts = []

    def create_model(architecture, device, n_jobs):
        thread_counts.append(n_jobs)
        return Model(architecture, device, n_jobs)

    X, y = make_sales()
    expected = make_regressor(n_jobs=1).fit(X, y).predict(X)
    monkeypatch.setattr(fitting, "get_thread_limit", lambda n_jobs: 7)
    monkeypatch.setattr(members, "Model", create_model)
    np.testing.assert_array_equal(make_regressor().fit(X, y).predict(X), expected)
    assert thread_counts[-3:] == [2, 2, 2]
