import json
import pickle
from datetime import datetime, time, timedelta
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sales_table import SMALL_MODEL_FLAGS, make_dates, make_sales
from sklearn.metrics import root_mean_squared_error

from densefit import (
    CheckpointError,
    ReadOptions,
    TabularClassifier,
    TabularRegressor,
    evaluate_model,
    load,
)
from densefit.cli import main
from densefit.serialization.savable import get_summary

SALES = make_sales().drop("won")
IS_WON = make_sales()["won"] == "yes"


def get_rmse(result):
    return result.evaluation.scores[0].model["rmse"]


@pytest.mark.parametrize(
    ("target", "flags", "keywords"),
    [
        ("revenue", "", {}),
        ("won", "--ignore revenue --seed 3", {"ignore": "revenue", "random_state": 3}),
        ("revenue", "--time day --no-refit", {"time": "day", "refit": False}),
        ("revenue", "--group branch", {"groups": "branch"}),
        ("won", "--test test.csv", {"test": Path("test.csv")}),
        ("revenue", "--categorical price", {"categorical": [0]}),
        ("won", "--stream --random-split", {"stream": True, "random_split": True}),
    ],
)
def test_path_gives_the_model_and_scores_of_the_command(train, capsys, target, flags, keywords):
    frame = make_sales().with_columns(make_dates())
    frame.write_csv("data.csv")
    frame[::3].write_csv("test.csv")
    arguments = "--target", target, "-o", "command", "--json", *flags.split(), *SMALL_MODEL_FLAGS
    assert main(["train", "data.csv", *map(str, arguments)]) == 0
    printed = json.loads(capsys.readouterr().out)
    result = train("data.csv", target, output="library", **keywords)
    assert capsys.readouterr() == ("", "")
    assert msgspec.to_builtins(result.evaluation.get_score_table()) == printed["evaluation"]
    assert result.trained_row_count == printed["trained_rows"]
    assert Path("library").read_bytes() == Path("command").read_bytes()


@pytest.mark.parametrize("target", ["revenue", "won"])
def test_frame_gives_the_model_and_scores_of_its_file(train, convert, target):
    frame = make_sales().with_columns(make_dates(), is_even=pl.row_index() % 2 == 0)
    frame.write_csv("data.csv")
    from_file, from_frame = train("data.csv", target), train(convert(frame), target)
    assert from_frame.evaluation == from_file.evaluation
    assert from_frame.table.list_facts() == from_file.table.list_facts()
    assert_array_equal(from_frame.model.predict(convert(frame)), from_file.model.predict(frame))


@pytest.mark.parametrize(
    "labels",
    [("no", "yes"), ("1", "2"), ("True", "true"), (False, True), (2, 10), (2**60, 2**60 + 1)],
    ids=str,
)
def test_model_predicts_the_original_frame_with_its_label_type(train, convert, labels):
    y = pl.Series(labels).gather(IS_WON.cast(pl.Int8))
    frame = convert(SALES.drop("revenue").with_columns(y=y))
    result = train(frame, "y")
    result.model.save("model")
    summary = get_summary(result.model)
    assert (summary.row_count, summary.scores) == (200, result.evaluation.get_score_table())
    for model in (result.model, load("model"), pickle.loads(pickle.dumps(result.model))):
        predicted = model.predict(frame).tolist()
        assert type(model) is TabularClassifier
        assert set(map(type, predicted)) == {type(labels[0])}
        assert (pl.Series(predicted) == y).mean() > 0.9
        assert get_summary(model) == summary
        accuracy = evaluate_model(model, frame).scores[0].model["accuracy"]
        assert accuracy == pytest.approx((pl.Series(predicted) == y).mean())


@pytest.mark.parametrize("labels", [[2, 10], [False, True], ["a", "b"]], ids=str)
@pytest.mark.parametrize("dtype", ["category", object])
def test_pandas_categorical_and_object_labels_keep_their_type(train, labels, dtype):
    y = pd.Series([None, *(labels[is_won] for is_won in IS_WON[1:])], dtype=object).astype(dtype)
    model = train(SALES.to_pandas().assign(y=y), "y").model
    assert [(type(label), label) for label in model.classes_.tolist()] == [
        (type(label), label) for label in labels
    ]


@pytest.mark.parametrize(
    ("target", "classes"), [("revenue", ()), ("won", ("no", "yes")), ("code", ("0", "1"))]
)
def test_rows_without_a_target_are_dropped(train, convert, target, classes):
    frame = make_sales().with_columns(code=IS_WON.cast(pl.Int64))
    frame = frame.select("price", "branch", target)
    frame[[0, 7, 199], target] = None
    result, complete = train(convert(frame), target), train(frame.drop_nulls(), target)
    assert (result.table.row_count, result.table.unlabelled_row_count) == (197, 3)
    assert result.table.class_names == classes
    assert_array_equal(result.model.predict(frame), complete.model.predict(frame), strict=True)


def test_temporal_columns_have_the_kinds_and_ranges_of_the_original_frame(train, convert):
    moments = pl.Series([datetime(2024, 1, 1) + timedelta(hours=7 * n) for n in range(200)])
    frame = SALES.with_columns(
        make_dates(),
        moment=moments.shuffle(0).dt.replace_time_zone("Asia/Tokyo"),
        clock=pl.Series([time(n % 24, 30) for n in range(200)]),
        duration=pl.Series([timedelta(minutes=n % 7) for n in range(200)]),
    )
    frame[5, "day"] = frame[6, "moment"] = None
    result = train(convert(frame), "revenue")
    assert list(result.model.column_kinds_.values())[3:] == ["date", "date", "time", "time"]
    assert (result.table.split.kind, result.table.split.column) == ("time", "day")
    assert not result.model.is_outside(convert(frame)).any()
    assert result.model.score(convert(frame), frame["revenue"]) > 0.8


def test_pandas_columns_may_have_integer_names(train):
    frame = SALES.to_pandas().set_axis([7, 0, 3, "y"], axis=1)
    result = train(frame[:150], "y", test=frame[150:])
    expected = root_mean_squared_error(frame["y"][150:], result.model.predict(frame[150:]))
    assert get_rmse(result) == pytest.approx(expected)


@pytest.mark.parametrize("is_test_a_path", [False, True])
@pytest.mark.parametrize("is_data_a_path", [False, True])
def test_test_rows_replace_the_holdout_split(train, convert, is_data_a_path, is_test_a_path):
    test = make_sales(50, seed=1)[:, ::-1]
    test[0, "revenue"] = None
    SALES.write_csv("data.csv")
    test.write_csv("test.csv")
    result = train(
        "data.csv" if is_data_a_path else convert(SALES),
        "revenue",
        test="test.csv" if is_test_a_path else convert(test),
    )
    assert (result.trained_row_count, result.evaluation.rows) == (200, 49)
    assert not result.is_refitted
    assert [message[:14] for message in result.diagnostics] == ["left out 1 row"]
    y_true = test["revenue"][1:]
    assert get_rmse(result) == pytest.approx(
        root_mean_squared_error(y_true, result.model.predict(test[1:]))
    )
    assert result.evaluation.scores[0].baseline["rmse"] == pytest.approx(
        root_mean_squared_error(y_true, [SALES["revenue"].mean()] * 49)
    )


def test_test_file_is_read_with_options_and_the_levels_and_time_zone_of_the_frame(train):
    frame = SALES.with_columns(
        pl.col("branch").replace({"007": " padded", "012": "?"}),
        day=make_dates().shuffle(0).cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"),
    )
    frame[150:].write_csv("test.txt", separator="~")
    from_file = train(frame[:150], "revenue", test="test.txt", options=ReadOptions(separator="~"))
    assert get_rmse(from_file) == get_rmse(train(frame[:150], "revenue", test=frame[150:]))


def test_multiple_targets_are_predicted_in_order(train, convert):
    result = train(convert(SALES), ["revenue", "price"])
    assert [scores.target for scores in result.evaluation.scores] == ["revenue", "price"]
    assert_allclose(result.model.predict(SALES).mean(axis=0), [60, 5], rtol=0.15)


def test_keywords_become_the_estimator_parameters(train, small_parameters):
    keywords = {"rate_factor": 0.5, "random_state": 4, "n_jobs": 1, "time_limit": 600}
    keywords |= {"class_weight": {"no": 1.0, "yes": 2.0}, "categorical": ["code"]}
    frame = make_sales().with_columns(code=pl.row_index() % 4)
    model = train(frame, "won", ignore=["revenue"], **keywords).model
    expected = TabularClassifier(**small_parameters, **keywords)
    assert model.get_params() == expected.get_params()
    expected.fit(frame.drop("won", "revenue"), frame["won"])
    assert_array_equal(model.predict_proba(frame), expected.predict_proba(frame))


def test_on_start_is_called_before_training_with_the_table_and_diagnostics(train, monkeypatch):
    events, fit = [], TabularClassifier.fit

    def record_fit(*arguments, **keywords):
        events.append("fit")
        return fit(*arguments, **keywords)

    monkeypatch.setattr(TabularClassifier, "fit", record_fit)
    result = train(make_sales(), "won", on_start=lambda *arguments: events.append(arguments))
    assert events == [(result.table, result.diagnostics), "fit", "fit"]
    assert result.diagnostics[0].endswith("leave it out with `ignore`")


@pytest.mark.parametrize("stopped_fit_index", [0, 1])
def test_stopped_run_on_a_frame_resumes_exactly(train, monkeypatch, stopped_fit_index):
    train_sales = partial(train, target="revenue", n_members=2, n_jobs=1)
    uninterrupted = train_sales(SALES)
    fit, cancels = TabularRegressor.fit, [None] * stopped_fit_index
    cancels.append(partial(next, iter([False] * 20), True))
    with monkeypatch.context() as patch:
        patch.setattr(TabularRegressor, "fit", lambda *a, **k: fit(*a, **k, cancel=cancels.pop(0)))
        stopped = train_sales(SALES, output="model")
    assert (stopped.is_complete, stopped.trained_row_count) == (False, 160)
    assert "`resume=True`" in stopped.diagnostics[-1]
    with pytest.raises(CheckpointError, match="data"):
        train_sales(SALES[1:], output="model", resume=True)
    resumed = train_sales(SALES, output="model", resume=True)
    assert (resumed.is_complete, resumed.evaluation) == (True, uninterrupted.evaluation)
    assert_array_equal(load("model").predict(SALES), uninterrupted.model.predict(SALES))
    assert [path.name for path in Path().iterdir()] == ["model"]


def test_partial_model_replaces_a_finished_one_only_with_overwrite(train):
    assert train(SALES, "revenue", output="model").model_path == Path("model")
    finished_bytes = Path("model").read_bytes()
    train_briefly = partial(
        train, SALES, "revenue", output="model", epochs_factor=1e4, time_limit=1
    )
    assert train_briefly().model_path == Path("model.checkpoint/partial-model")
    assert Path("model").read_bytes() == finished_bytes
    assert train_briefly(overwrite=True).model_path == Path("model")
    assert not load("model").complete_


def test_file_created_during_the_run_is_not_replaced(train):
    with pytest.raises(ValueError, match="it holds other data, not a model"):
        train(SALES, "revenue", output="model", on_start=lambda *_: Path("model").write_text("a"))
    assert Path("model").read_text() == "a"
    Path("model").unlink()
    assert train(SALES, "revenue", output="model", resume=True).is_complete


def test_commands_accept_a_model_trained_on_a_frame(train, capsys):
    frame = SALES.drop("revenue").with_columns(make_dates(), is_won=IS_WON)
    result = train(frame, "is_won", output="model")
    frame.write_csv("data.csv")
    assert main(["predict", "model", "data.csv", "-o", "out.csv"]) == 0
    assert_array_equal(pl.read_csv("out.csv")["prediction"], result.model.predict(frame))
    assert evaluate_model(load("model"), "data.csv").scores == (
        evaluate_model(result.model, frame).scores
    )
    assert main(["inspect", "model"]) == 0
    assert str(result.evaluation) in capsys.readouterr().out


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"data": SALES.to_numpy()}, TypeError, "pandas, Polars or Arrow table; got ndarray"),
        ({"data": SALES.to_dict()}, TypeError, "pandas, Polars or Arrow table; got dict"),
        ({"data": pd.DataFrame(np.eye(9))}, ValueError, "must have column names"),
        ({"target": None}, ValueError, "name the column to predict with `target`"),
        ({"target": "revenu"}, ValueError, "did you mean 'revenue'"),
        ({"target": 0}, TypeError, "target must be a column's name, or a list of them; got 0"),
        ({"target": SALES["revenue"]}, TypeError, "target must be a column's name"),
        ({"ignore": [2]}, TypeError, "ignore must be a column's name"),
        ({"groups": np.arange(200)}, TypeError, "groups must be a column's name; got ndarray"),
        ({"time": "price", "random_split": True}, ValueError, "only one of `time`"),
        ({"task": "ranking"}, ValueError, "task must be one of"),
        ({"stream": True}, ValueError, "`stream` needs a file"),
        ({"options": ReadOptions(sheet="May")}, ValueError, "'sheet' need a file"),
        ({"test": SALES}, ValueError, "`test` needs rows that are not trained on"),
        ({"test": SALES.drop("price")}, ValueError, "lack 'price'"),
        ({"test": SALES.with_columns(price=pl.lit("x"))}, ValueError, "'price' must hold a number"),
        ({"resume": True}, ValueError, "no unfinished run to resume"),
        ({"output": "absent/model"}, ValueError, "cannot write absent/model"),
        ({"class_weight": "balanced"}, ValueError, "`class_weight` needs a classification task"),
        ({"n_members": 0}, ValueError, "n_members"),
        ({"members": 2}, TypeError, "unexpected keyword argument 'members'"),
    ],
)
def test_invalid_argument_is_rejected_before_training(train, keywords, error, message):
    arguments = {"data": SALES, "target": "revenue", "on_start": lambda *_: pytest.fail("started")}
    with pytest.raises(error, match=message):
        train(**arguments | keywords)
    assert not list(Path().iterdir())
