import tracemalloc

import numpy as np
import polars as pl
import pytest

from densefit import MLPClassifier, MLPRegressor, OnDisk
from densefit.backends.interface import Dataset, never_stop
from densefit.data.partitions import ShufflePartitioner
from densefit.data.spill import LocalPartitions, _SpilledChunks
from densefit.data.splits import RowSample
from densefit.distributed.sources import open_partitions
from densefit.reading.schema import TableError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SMALL_CHUNK_BYTES = 60_000


def make_classifier(**parameters):
    return MLPClassifier(**{"max_iter": 8, "batch_size": 50, "random_state": 0, **parameters})


def make_frame(X, y):
    return pl.DataFrame(X).with_columns(label=np.array(list("abcd"))[y])


def test_shuffle_assigns_each_row_to_one_uniformly_sampled_chunk():
    numbers = np.arange(10_007, dtype=np.float32)

    def encode(partition):
        return Dataset(partition.X, partition.y[:, None], partition.weights)

    source, sample = OnDisk(numbers[:, None], chunk_bytes=9000), RowSample(0.1, seed=3)
    with open_partitions(source, -numbers, numbers + 1, None, never_stop) as partitions:
        sampled = partitions.draw_sample(sample)
        partitioner = ShufflePartitioner(encode, sample, seed=0)
        with partitions.shuffle_into_chunks(
            partitioner, encode(sampled), 10_007 - sampled.row_count
        ) as chunks:
            loaded = [chunk for _, (chunk,) in chunks.iterate_rounds(range(chunks.round_count))]
    assert sampled.row_count == pytest.approx(1000, abs=3)
    assert len(loaded) == 17
    all_inputs = np.concatenate([sampled.X, *(chunk.inputs for chunk in loaded)])
    np.testing.assert_array_equal(np.sort(all_inputs[:, 0]), numbers)
    for chunk in loaded:
        np.testing.assert_array_equal(chunk.targets, -chunk.inputs)
        np.testing.assert_array_equal(chunk.weights, chunk.inputs[:, 0] + 1)
        assert chunk.inputs.mean() == pytest.approx(5000, abs=100)


@pytest.mark.parametrize("file_format", ["parquet", "csv", "directory"])
def test_sorted_files_match_in_memory_accuracy(file_format, sorted_classes, tmp_path):
    X, y, X_test, y_test = sorted_classes
    frame, test, path = make_frame(X, y), make_frame(X_test, y_test), tmp_path / file_format
    if file_format == "directory":
        path.mkdir()
        (path / "_SUCCESS").touch()
        for (label,), rows in frame.group_by("label"):
            rows.write_parquet(path / f"{label}.parquet")
    else:
        getattr(frame, f"write_{file_format}")(path)
    streamed = make_classifier().fit(OnDisk(path, chunk_bytes=SMALL_CHUNK_BYTES), "label")
    expected = make_classifier().fit(X, y).score(X_test, y_test)
    assert streamed.score(test.drop("label"), test["label"]) >= expected - 0.01
    assert streamed.t_ == 8 * len(X)
    assert (streamed.predict(OnDisk(path)) == streamed.predict(frame.drop("label"))).all()


def test_eight_replicas_match_the_accuracy_of_one(sorted_classes, monkeypatch):
    """More replicas than the test cluster has workers, run sequentially in this process."""

    def iterate_rounds(chunks, rounds):
        return ((index, [*map(chunks._load_chunk, chunks.get_indices(index))]) for index in rounds)

    X, y, X_test, y_test = sorted_classes
    monkeypatch.setattr(_SpilledChunks, "parallelism", 8)
    monkeypatch.setattr(_SpilledChunks, "iterate_rounds", iterate_rounds)
    monkeypatch.setattr(LocalPartitions, "count_chunks", lambda *_: 8)
    local_model, averaged = (
        make_classifier(batch_size=200).fit(data, y) for data in (X, OnDisk(X))
    )
    assert averaged.score(X_test, y_test) >= local_model.score(X_test, y_test) - 0.01
    assert (
        averaged._state.train.counters.step_count
        == local_model._state.train.counters.step_count / 2
    )


def test_peak_memory_is_a_fraction_of_the_mapped_array(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (100_000, 100))
    X[:, 0] = y = np.linspace(-1, 1, len(X))
    model = MLPRegressor(hidden_layer_sizes=8, max_iter=3, random_state=0).fit(X[:400], y[:400])
    tracemalloc.start()
    model.fit(OnDisk(X, chunk_bytes=1 << 20, spill_folder=tmp_path), y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 8
    assert model.score(X, y) > 0.99
    assert [path.name for path in tmp_path.iterdir()] == ["X.npy"]


def test_schedule_spans_all_chunks_and_epochs(sorted_classes):
    X, y, *_ = sorted_classes
    fractions = []

    def schedule(epoch, end):
        fractions.extend(epoch / end)
        return 1.0

    make_classifier(max_iter=2, learning_rate=schedule).fit(
        OnDisk(X, chunk_bytes=SMALL_CHUNK_BYTES), y
    )
    np.testing.assert_allclose(fractions, np.arange(len(fractions)) / len(fractions), atol=0.005)


def test_balanced_class_weights_count_all_partitions():
    X, y = np.zeros((9000, 1)), np.arange(9000) >= 8000
    model = make_classifier(
        class_weight="balanced", learning_rate_init=0.01, learning_rate="cosine"
    )
    model.fit(OnDisk(X, chunk_bytes=8000), y)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.5, abs=0.03)


def test_cancelled_streamed_fit_continues_with_warm_start(sorted_classes):
    X, y, *_ = sorted_classes
    source, model = OnDisk(X, chunk_bytes=SMALL_CHUNK_BYTES), make_classifier(warm_start=True)
    assert not hasattr(model.fit(source, y, cancel=lambda: True), "coefs_")
    model.fit(source, y, cancel=lambda: getattr(model, "n_iter_", 0) == 2)
    assert (model.stop_reason_, model.n_iter_) == ("cancelled", 2)
    assert len(model.fit(source, y).loss_curve_) == 10


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("solver='lbfgs'", lambda X, y: make_classifier(solver="lbfgs").fit(X, y)),
        ("shuffle=False", lambda X, y: make_classifier(shuffle=False).fit(X, y)),
        ("checkpoint", lambda X, y: make_classifier().fit(X, y, checkpoint="unwritten")),
        ("X_val", lambda X, y: make_classifier().fit(X, y, X_val=X, y_val=y)),
        ("partial_fit", lambda X, y: MLPRegressor().partial_fit(X, y)),
    ],
)
def test_in_memory_features_reject_partitioned_data(name, call):
    with pytest.raises(ValueError, match=f"^{name} needs all the rows in memory"):
        call(OnDisk(np.eye(4)), np.arange(4))


def test_column_empty_in_the_first_file_is_kept(tmp_path):
    (tmp_path / "1.csv").write_text("a,late,y\n1,,2\n2,,3\n")
    (tmp_path / "2.csv").write_text("a,late,y\n1,7,2\n")
    assert [
        partition.X["late"].to_list()
        for partition in OnDisk(tmp_path).iterate_partitions("y", None)
    ] == [
        [None, None],
        [7],
    ]


def test_invalid_files_report_their_cause(tmp_path):
    with pytest.raises(TableError, match="has no files"):
        make_classifier().fit(OnDisk(tmp_path), "label")
    (tmp_path / "1.csv").write_text("a,label\n1,x\n2,y\n")
    with pytest.raises(TableError, match="did you mean 'label'"):
        make_classifier().fit(OnDisk(tmp_path), "lable")
    (tmp_path / "2.csv").write_text("a,label\n1,x\n2,\n")
    with pytest.raises(ValueError, match="row 2 of the data: y must have a label in each row"):
        make_classifier().fit(OnDisk(tmp_path), "label")
    (tmp_path / "year=2024").mkdir()
    (tmp_path / "1.csv").rename(tmp_path / "year=2024" / "1.csv")
    with pytest.raises(TableError, match="stores a column in directory names"):
        make_classifier().fit(OnDisk(tmp_path), "label")
