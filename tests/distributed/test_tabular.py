import numpy as np
import pandas as pd
import pytest

from densefit import OnDisk, TabularClassifier, TabularRegressor, load

SMALL_PARAMETERS = {
    "hidden_layer_sizes": (32,),
    "n_members": 2,
    "preset": "fast",
    "random_state": 0,
}


def make_shops(row_count, seed):
    """Return numbers, missing values, and a category with enough levels for target encoding."""
    rng = np.random.default_rng(seed)
    shop, size = rng.integers(60, size=row_count), rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "shop": [f"shop {index}" for index in shop],
            "size": np.where(rng.random(row_count) < 0.02, np.nan, size),
            "sales": 1000 + 50 * (np.sin(shop) + size**2 + rng.normal(0, 0.1, row_count)),
        }
    )


def write_on_disk(frame, path):
    frame.to_parquet(path, index=False)
    return OnDisk(path, chunk_bytes=500_000)


def test_file_sorted_by_target_matches_in_memory_accuracy(tmp_path):
    frame, test = make_shops(8000, 0).sort_values("sales"), make_shops(3000, 1)
    in_memory_model = TabularRegressor(**SMALL_PARAMETERS).fit(
        frame.drop(columns="sales"), frame["sales"]
    )
    source = write_on_disk(frame, tmp_path / "shops.parquet")
    model = TabularRegressor(**SMALL_PARAMETERS).fit(source, "sales")
    assert model.score(test, test["sales"]) >= in_memory_model.score(test, test["sales"]) - 0.01
    assert model.column_kinds_ == {"shop": "category", "size": "number"}
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(source), model.predict(frame))


def test_stopped_streamed_fit_resumes_exactly(tmp_path):
    source, checkpoint_path = (
        write_on_disk(make_shops(5000, 0), tmp_path / "shops.parquet"),
        tmp_path / "checkpoint",
    )
    model, test = (
        TabularRegressor(**SMALL_PARAMETERS, epochs_factor=0.5, n_jobs=1),
        make_shops(50, 1),
    )
    expected = model.fit(source, "sales").predict(test)
    model.fit(
        source, "sales", checkpoint=checkpoint_path, callback=lambda progress: progress.done > 0.1
    )
    assert not model.complete_
    np.testing.assert_array_equal(
        model.fit(source, "sales", checkpoint=checkpoint_path).predict(test), expected
    )


def test_later_file_is_read_with_the_model_column_kinds(tmp_path):
    frame = pd.DataFrame({"code": ["7", "007"] * 150})
    model = TabularRegressor(**SMALL_PARAMETERS).fit(frame, frame["code"] == "007")
    new_rows = frame.sort_values("code", ascending=False).iloc[np.r_[[0] * 300, 299]]
    new_rows.to_csv(tmp_path / "new.csv", index=False)
    np.testing.assert_array_equal(
        model.predict(OnDisk(tmp_path / "new.csv")), model.predict(new_rows)
    )


def test_single_row_class_is_kept_and_zero_weight_class_is_dropped():
    X, y, weights = np.arange(400.0)[:, None], np.repeat(["b", "d"], 200), np.ones(400)
    y[[1, 3]], weights[3] = ["a", "c"], 0
    model = TabularClassifier(**SMALL_PARAMETERS, class_weight="balanced").fit(
        OnDisk(X), y, weights
    )
    assert model.classes_.tolist() == ["a", "b", "d"]
    assert model.predict([[150.0], [350.0]]).tolist() == ["b", "d"]


@pytest.mark.parametrize("split", ["groups", "time"])
def test_groups_and_time_reject_partitioned_data(split):
    with pytest.raises(ValueError, match=f"^{split} as an array needs all the rows in memory"):
        TabularRegressor().fit(OnDisk(np.eye(30)), np.arange(30), **{split: np.arange(30)})


def test_members_trained_on_a_cluster_equal_local_members(client):
    frame, parameters = make_shops(1000, 0), {**SMALL_PARAMETERS, "n_members": 4}
    X, y = frame.drop(columns="sales"), frame["sales"]
    cluster_model = TabularRegressor(**parameters).fit(X, y, scheduler=client)
    np.testing.assert_array_equal(
        cluster_model.predict(X), TabularRegressor(**parameters).fit(X, y).predict(X)
    )


def test_sorted_partitions_match_local_accuracy(client, sorted_classes):
    dd = pytest.importorskip("dask.dataframe")
    X, y, X_test, y_test = sorted_classes
    frame = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(label=y), npartitions=4)
    local_model = TabularClassifier(**SMALL_PARAMETERS).fit(X, y)
    cluster_model = TabularClassifier(**SMALL_PARAMETERS).fit(frame, "label", scheduler=client)
    assert cluster_model.score(X_test, y_test) >= local_model.score(X_test, y_test) - 0.01
    np.testing.assert_array_equal(cluster_model.predict(frame).compute(), cluster_model.predict(X))
