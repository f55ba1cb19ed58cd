"""Dask frames whose row order or category levels differ from one computation to the next."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from densefit import MLPClassifier, MLPRegressor, TabularRegressor
from densefit.backends.interface import Dataset, never_stop
from densefit.data.partitions import ShufflePartitioner
from densefit.data.splits import RowSample
from densefit.distributed.sources import open_partitions

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
ORDERS = pd.DataFrame({"key": RNG.integers(50, size=1200), "a": RNG.normal(size=1200)})
ORDERS["y"] = np.arange(1200.0)
SHOPS = pd.DataFrame({"key": np.arange(50), "b": RNG.normal(size=50)})


def merge_frames(on_read=lambda: None):
    """Each read of a partition gives its rows in another order, as a shuffle's races do."""

    def read(frame):
        on_read()
        return frame.sample(frac=1)

    orders = dd.from_pandas(ORDERS, npartitions=6).map_partitions(read, meta=ORDERS[:0])
    return orders.merge(dd.from_pandas(SHOPS, npartitions=5), on="key", broadcast=False)


def test_fit_reads_each_partition_once():
    reads = []
    model = MLPRegressor(max_iter=2, early_stopping=True)
    model.fit(merge_frames(lambda: reads.append(1)), "y")
    assert (len(reads), model.n_iter_) == (6, 2)


def test_no_validation_row_is_trained_on():
    def encode(partition):
        return Dataset(partition.X.to_numpy(), partition.y[:, None])

    with open_partitions(merge_frames(), "y", None, None, never_stop) as source:
        held_out = source.draw_sample(sample := RowSample(0.25, 0))
        partitioner, row_count = ShufflePartitioner(encode, sample, 0), 1200 - held_out.row_count
        with source.shuffle_into_chunks(partitioner, encode(held_out), row_count) as chunks:
            [(_, [chunk])] = chunks.iterate_rounds([0])
    assert sorted([*held_out.y, *chunk.targets[:, 0]]) == list(ORDERS["y"])


def test_fit_is_cancelled_while_the_frame_is_computed():
    reads, model = [], MLPRegressor()
    slices = dd.from_pandas(ORDERS, npartitions=300)
    frame = slices.map_partitions(lambda own: reads.append(1) or own, meta=ORDERS[:0])
    model.fit(frame, "y", cancel=lambda: bool(reads))
    assert len(reads) < 300
    assert not hasattr(model, "coefs_")


def test_predictions_line_up_with_a_merged_frame():
    merged, names = merge_frames(), ["a", "b"]
    local = merged.compute()
    labels = np.array(["low", "high"])[(local["a"] > 0).astype(int)]
    model = MLPClassifier(max_iter=20, random_state=0).fit(local[names], labels)
    probabilities, rows = dask.compute(model.predict_proba(merged[names]), merged[names])
    assert_allclose(probabilities, model.predict_proba(rows))
    predicted, a, b = dask.compute(model.predict(merged[names]), merged["a"], merged["b"])
    assert_array_equal(predicted, model.predict(pd.DataFrame({"a": a.array, "b": b.array})))
    rows = merged.assign(label=model.predict(merged[names])).compute()
    assert_array_equal(rows["label"], model.predict(rows[names]))


def test_tabular_predictions_line_up_with_a_merged_frame():
    merged = merge_frames()
    model = TabularRegressor(preset="fast", n_members=1, epochs_factor=0.1).fit(merged, "y")
    predicted, rows = dask.compute(model.predict(merged), merged)
    assert_allclose(predicted, model.predict(rows), rtol=1e-5)
    predicted, y = dask.compute(model.predict(merged), merged["y"])
    assert_allclose(predicted, model.predict(rows.set_index("y").loc[y]), rtol=1e-5)


def test_integer_column_cast_to_category_stays_a_category():
    effects = RNG.normal(size=50)
    frame = ORDERS.assign(y=effects[ORDERS["key"]]).sort_values("key", ignore_index=True)
    dask_frame = dd.from_pandas(frame, npartitions=4).astype({"key": "category"})
    model = TabularRegressor(preset="fast", n_members=1, random_state=0).fit(dask_frame, "y")
    assert model.column_kinds_["key"] == "category"
    assert model.score(frame, frame["y"]) > 0.95
