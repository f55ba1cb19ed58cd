"""Streamed rows follow the same splitter as those in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from densefit import OnDisk, TabularRegressor, train_table
from densefit.data.splits import RowSample

PARAMETERS = {"preset": "fast", "hidden_layer_sizes": (64,), "n_members": 2, "random_state": 0}


@pytest.fixture
def write_table(tmp_path):
    def write(frame):
        frame.to_csv(tmp_path / "data.csv", index=False)
        return tmp_path / "data.csv"

    return write


def make_copies():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 21)), columns=[*"abcdefghijklmnopqrst", "y"])
    return frame.iloc[rng.permutation(1600) % 200]


def make_speakers():
    rng, speakers = np.random.default_rng(0), np.arange(2000) % 100
    columns = {name: rng.normal(size=100)[speakers] + rng.normal(0, 0.05, 2000) for name in "abcy"}
    return pd.DataFrame(columns).assign(speaker="S" + speakers.astype(str))


def make_days():
    x, days = np.random.default_rng(0).normal(size=1000), pd.date_range("2020", periods=1000)
    return pd.DataFrame({"day": days, "x": x, "y": x + 5 * (np.arange(1000) >= 920)})


def test_streamed_copies_of_held_out_rows_are_not_trained_on(write_table):
    assert (
        TabularRegressor(**PARAMETERS).fit(OnDisk(write_table(make_copies())), "y").oof_score_ < 0.1
    )


def test_entities_are_found_on_a_cluster(client):
    frame = make_speakers()
    model = TabularRegressor(**PARAMETERS).fit(dd.from_pandas(frame, 3), "y", scheduler=client)
    assert model.split_ == ("entities", "speaker")
    assert model.oof_score_ < 0.2 < 0.6 < model.score(frame, "y")


def test_groups_may_name_a_streamed_column(write_table):
    model = TabularRegressor(**PARAMETERS)
    model.fit(OnDisk(write_table(make_speakers())), "y", groups="speaker")
    assert (model.split_[0], model.oof_score_ < 0.2) == ("groups", True)


def test_streamed_backtest_sees_no_later_row_but_the_members_do(write_table):
    frame = make_days()
    model = TabularRegressor(**PARAMETERS).fit(OnDisk(write_table(frame)), "y")
    assert (model.split_, model.oof_loss_ > 3) == (("time", "day"), True)
    assert abs(model.predict(frame[-50:]) - frame["y"][-50:]).mean() < 1.5


@pytest.mark.parametrize(
    ("make_table", "split"),
    [
        (make_copies, "at random"),
        (make_speakers, "groups of speaker"),
        (make_days, "latest by day"),
    ],
)
def test_streamed_test_rows_leak_nothing(write_table, make_table, split):
    frame = make_table()
    result = train_table(write_table(frame), "y", stream=True, **PARAMETERS)
    assert split in result.evaluation.split
    assert result.evaluation.rows == pytest.approx(len(frame) / 5, rel=0.05)
    assert result.evaluation.scores[0].model["r2"] < 0.2
    assert (result.is_refitted, result.trained_row_count) == (True, len(frame))


def test_level_that_the_sample_lacks_is_learned(write_table):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"colour": rng.choice(["red", "blue"], 2000), "x": rng.random(2000)})
    rare_rows = np.flatnonzero(~RowSample(0.25).get_mask(0, 2000))[::100]
    frame.loc[rare_rows, "colour"] = "mauve"
    frame["y"] = frame["x"] + 3 * (frame["colour"] == "mauve")
    model = TabularRegressor(**PARAMETERS).fit(OnDisk(write_table(frame)), "y")
    assert model.predict({"colour": "mauve", "x": 0.5}) == pytest.approx(3.5, abs=0.5)
