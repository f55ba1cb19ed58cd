import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sales_table import SMALL_MODEL_FLAGS, make_dates, make_sales

import densefit as library
from densefit.data.typed_frames import convert_to_series
from densefit.estimators.tabular.base import BaseTabular

REVENUE_FLAGS = ("--target", "revenue", "--ignore", "won")


@pytest.fixture
def fit_calls(monkeypatch):
    """Each call of an estimator's `fit`: the estimator, X and the keywords."""
    calls, fit = [], BaseTabular.fit

    def record_call(estimator, X, y, **keywords):
        calls.append((estimator, pl.DataFrame(list(map(convert_to_series, X.columns))), keywords))
        return fit(estimator, X, y, **keywords)

    monkeypatch.setattr(BaseTabular, "fit", record_call)
    return calls


def test_train_prints_inferred_task_columns_and_scores(train):
    frame = make_sales().with_columns(name=pl.format("n{}", pl.row_index()), year=2024)
    frame[[3, 9], "revenue"] = None
    result = train(frame, *REVENUE_FLAGS, "-o", "model")
    for line in (
        "Rows     198, and 2 left out for having no target",
        "Task     regression",
        "2 number columns: price, noise",
        "1 category column: branch",
        "name (another value in each row), year (constant), won (--ignore)",
        "Scores on 40 rows: held out at random",
        "Trained again on all 198 rows",
    ):
        assert line in result.text
    assert "\x1b" not in result.stdout + result.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["data.csv", "model"]


def test_scores_are_computed_on_held_out_rows(train, fit_calls):
    frame = make_sales()
    evaluation = train(frame, *REVENUE_FLAGS, "-o", "model", "--json").json["evaluation"]
    (scored_model, first, _), (_, second, _) = fit_calls
    test_rows = frame.join(first, on=["price", "noise"], how="anti")
    training_rows = frame.join(first, on=["price", "noise"], how="semi")
    assert (len(first), len(test_rows), evaluation["rows"], len(second)) == (160, 40, 40, 200)
    [scores], y_true = evaluation["scores"], test_rows["revenue"].to_numpy()
    for name, y_pred in (
        ("model", scored_model.predict(test_rows)),
        ("baseline", training_rows["revenue"].mean()),
    ):
        assert scores[name]["rmse"] == pytest.approx(np.sqrt(np.mean((y_pred - y_true) ** 2)))
    assert scores["model"]["r2"] > 0.8


def test_saved_model_loads_as_an_estimator_and_exports(densefit, regressor_file):
    model = library.load("model")
    assert type(model) is library.TabularRegressor
    assert model.score(make_sales(seed=1), make_sales(seed=1)["revenue"]) > 0.8
    assert densefit("export", "model", "-o", "model.onnx").exit_code == 0


@pytest.mark.parametrize(
    ("values", "options", "classes"),
    [
        (["b", "a"], [], ["a", "b"]),
        (["+1", "-1"], [], ["+1", "-1"]),
        (["10", "2", "2.0", "1"], [], ["1", "2", "10"]),
        (["0.5", "1.5"], [], ["0.5", "1.5"]),
        (["TRUE", "FALSE", "true"], [], ["FALSE", "TRUE"]),
        (["NA", "None", "US"], [], ["NA", "None", "US"]),
        (["0.5", "1.5", "2.5"], [], []),
        (list(map(str, range(21))), [], []),
        (list(map(str, range(21))), ["--task", "classification"], list(map(str, range(21)))),
        (["1", "2", "3"], ["--task", "regression"], []),
    ],
)
def test_task_and_classes_are_inferred_from_the_target(densefit, train, values, options, classes):
    frame = make_sales(105).select("price", y=pl.Series((values * 60)[:105]))
    summary = train(frame, "--target", "y", "-o", "model", "--json", *options).json
    assert summary["classes"] == classes
    assert summary["task"] == ("classification" if classes else "regression")
    assert densefit("evaluate", "model", "data.csv", "--json").json["rows"] == 105


def test_integer_labels_load_as_integers(train):
    train(make_sales().select("price", y=pl.row_index() % 3 * 5), "--target", "y", "-o", "model")
    assert library.load("model").classes_.tolist() == [0, 5, 10]


def test_multiple_targets_are_scored_and_predicted(densefit, train):
    options = "--target", "revenue", "--target", "PRICE", "-o", "model", "--json"
    scores = train(make_sales(), *options).json["evaluation"]["scores"]
    assert [entry["target"] for entry in scores] == ["revenue", "price"]
    columns = densefit("predict", "model", "data.csv").frame.columns
    assert columns == ["prediction_revenue", "prediction_price"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("options", [[], ["--time", "day"], ["--ignore", "day"]])
def test_sorted_date_column_holds_out_the_latest_rows(train, fit_calls, order, options):
    frame = make_sales().with_columns(make_dates())
    frame[50, "day"] = None
    result = train(frame[::order], *REVENUE_FLAGS, *options)
    assert "Scores on 40 rows: the latest by day" in result.text
    [(_, X, keywords)] = fit_calls
    assert sorted(X["noise"]) == sorted(frame["noise"][:160])
    assert keywords["groups"].kind == "time"


@pytest.mark.parametrize(
    ("name", "options"),
    [("patientId", []), ("user_id", ["--ignore", "user_id"]), ("shop", ["--group", "shop"])],
)
def test_repeating_identifier_gives_a_group_split(train, fit_calls, name, options):
    frame = make_sales().with_columns((pl.row_index() % 25).alias(name))
    summary = train(frame, *REVENUE_FLAGS, *options, "--json").json
    assert summary["split"] == {"kind": "group", "column": name}
    [(_, X, keywords)] = fit_calls
    training_rows = frame.join(X, on=["price", "noise"], how="semi")
    assert (
        training_rows[name].n_unique(),
        len(training_rows),
        len(set(keywords["groups"].keys)),
    ) == (
        20,
        160,
        20,
    )


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (make_dates(), ["--random-split"]),
        (make_dates().shuffle(seed=0), []),
        (pl.Series("acid", np.arange(200) % 25), []),
    ],
)
def test_split_is_random_without_time_or_group_column(train, column, options):
    summary = train(make_sales().with_columns(column), *REVENUE_FLAGS, *options, "--json").json
    assert summary["split"]["kind"] == "random"


def test_dates_that_restart_for_each_entity_give_a_time_split(train, fit_calls):
    frame = make_sales().with_columns(pl.concat([make_dates(50)] * 4), shop_id=pl.row_index() // 50)
    assert train(frame, *REVENUE_FLAGS, "--json").json["split"] == {"kind": "time", "column": "day"}
    assert fit_calls[0][1]["day"].dt.date().max() == make_dates(40).max()


def test_serial_numbers_with_a_date_name_give_a_time_split(train):
    frame = make_sales().with_columns(OrderDate=45292 + pl.row_index() // 2)
    assert train(frame, *REVENUE_FLAGS, "--json").json["split"] == {
        "kind": "time",
        "column": "OrderDate",
    }


def test_copies_of_a_row_are_never_split(train, fit_calls):
    frequent_rows = make_sales(1, seed=1)[[0] * 100]
    train(pl.concat([make_sales(100), make_sales(100), frequent_rows]), *REVENUE_FLAGS)
    counts = fit_calls[0][1].group_by(pl.all()).len()["len"].sort()
    assert {2} <= set(counts) <= {2, 100}
    assert len(counts) == 81


def test_class_only_in_test_rows_is_scored_and_refitted(densefit, train):
    frame = make_sales().drop("revenue").with_columns(make_dates())
    frame[list(range(190, 200)), "won"] = "maybe"
    [scores] = train(frame, "--target", "won", "-o", "m", "--json").json["evaluation"]["scores"]
    assert scores["classes"][0] == {"label": "maybe", "rows": 10, "recall": 0, "baseline_recall": 0}
    assert "probability_maybe" in densefit("predict", "m", "data.csv", "--probabilities").frame


def test_test_file_replaces_the_holdout_split(densefit, train, fit_calls):
    make_sales(50, seed=1).write_csv("test.csv")
    trained = train(
        make_sales(), *REVENUE_FLAGS, "--test", "test.csv", "-o", "model", "--json"
    ).json
    evaluated = densefit("evaluate", "model", "test.csv", "--json").json
    assert [len(X) for _, X, _ in fit_calls] == [200]
    assert trained["evaluation"]["split"] == "the file test.csv"
    assert trained["evaluation"]["scores"][0]["model"] == evaluated["scores"][0]["model"]


def test_no_refit_saves_the_scored_model(train):
    assert (
        train(make_sales(), *REVENUE_FLAGS, "-o", "m", "--no-refit", "--json").json["trained_rows"]
        == 160
    )


def test_target_leakage_is_diagnosed(train):
    frame = make_sales().drop("won")
    assert train(frame, "--target", "revenue", "--json").json["notes"] == []
    leaky = frame.with_columns(tax=pl.col("revenue") * 0.2)
    assert "'tax' nearly determines 'revenue'" in train(leaky, "--target", "revenue").stderr
    assert "'revenue' nearly determines 'won'" in train(make_sales(), "--target", "won").stderr


@pytest.mark.parametrize("code", [-200, -1, 9999])
def test_missing_value_code_is_diagnosed_and_saved_with_the_model(densefit, train, code):
    frame = make_sales()
    frame[[1, 2, 3], "price"] = code
    assert f"in 'price'; if it does, pass --missing {code}" in train(frame, *REVENUE_FLAGS).stderr
    assert "may mean" not in train(frame, *REVENUE_FLAGS, "--missing", code, "-o", "model").stderr
    Path("new.csv").write_text(f"price,branch,noise\n{code},007,0\n,007,0\n")
    coded, empty = densefit("predict", "model", "new.csv").frame["prediction"]
    assert coded == empty


def test_model_depends_on_seed_and_not_on_jobs(densefit, train):
    def predictions(*options):
        train(make_sales(), *REVENUE_FLAGS, "-o", "model", *options)
        return densefit("predict", "model", "data.csv").text

    assert predictions("--jobs", 1) == predictions("--jobs", 2) != predictions("--seed", 1)


def test_spreadsheet_style_csv_gives_the_same_model_as_plain_csv(
    densefit, regressor_file, monkeypatch
):
    frame = make_sales().drop("won").rename({"price": " price "})
    text = "Sales 2024\n\n" + frame.write_csv(separator=";", decimal_comma=True) + ";;;\n"
    data = text.replace("\n", "\r\n").encode("utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert (
        densefit(
            "train", "-", "--target", "revenue", "-o", "from_stdin", *SMALL_MODEL_FLAGS
        ).exit_code
        == 0
    )
    assert densefit("predict", "from_stdin", "data.csv") == densefit("predict", "model", "data.csv")


def test_reading_options_are_passed_to_the_reader(densefit):
    rows = "".join(
        f"{n % 9 + 1}.000~{n % 3}~0{n % 9 + 1}/02/2024~{'да' if n % 2 else 'нет'}\n"
        for n in range(40)
    )
    Path("data.txt").write_text(rows, "cp1251")
    options = "--separator ~ --no-header --decimal , --date-order dmy --encoding cp1251"
    arguments = *options.split(), "--categorical", 2, "--target", 4, "-o", "model", "--json"
    summary = densefit("train", "data.txt", *arguments, *SMALL_MODEL_FLAGS).json
    assert list(summary["columns"].values()) == ["number", "category", "date"]
    assert summary["classes"] == ["да", "нет"]
    assert library.load("model").schema_.columns[0].maximum == 9000


def test_terminal_output_escapes_names_and_labels(train):
    name = '[bold]{a}:"x" :smile:'
    frame = make_sales().select(
        pl.col("price").alias(name), pl.col("won").replace("yes", "\x1b[2J[/]")
    )
    text = train(frame, "--target", "won", "--encoding", "utf-8").text
    assert name in text
    assert "Recall of \\x1b[2J[/]" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "name the column to predict with --target; there are 'price'"),
        ("--target revenu", "did you mean 'revenue'?"),
        ("--target revenue --ignore revenue", "a target cannot be ignored"),
        ("--target revenue --time revenue", "a target cannot set the split"),
        ("--target revenue --time branch", "--time needs dates or numbers"),
        ("--target revenue --group won", "--group needs at least 3 different values"),
        ("--target won --task regression", "regression needs numbers"),
        ("--target won --target branch --task classification", "takes one target"),
        ("--target revenue --task classification", "classes in 200 rows"),
        ("--target 5 --ignore 1 --ignore 2 --ignore 3 --ignore 4", "no column is left"),
        ("--target won --test absent.csv", "absent.csv: No such file"),
        ("--target won --test ./data.csv", "--test needs rows that are not trained on"),
        ("--target won -o data.csv", "it is an input"),
        ("--target won --report ./data.csv", "it is an input"),
        ("--target won -o predictions.csv", "extension .csv is reserved for tables"),
        ("--target won --report scores.XLSX", "extension .XLSX is reserved for tables"),
        ("--target won -o same --report same", "got same twice"),
        ("--target won -o absent/model", "cannot write absent/model: No such file"),
        ("--target won -o .", "it is a directory"),
        ("--target won -o model --resume", "no unfinished run to resume"),
    ],
)
def test_invalid_option_prints_one_line_error_before_training(train, fit_calls, options, message):
    assert message in train(make_sales(), *options.split()).get_error_line()
    assert not fit_calls
    assert [path.name for path in Path().iterdir()] == ["data.csv"]
    assert Path("data.csv").read_text() == make_sales().write_csv()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n" + "1,a\n2,a\n" * 5, "every row has 'a'"),
        ("x,y\n" + "1,a\n2,b\n" * 5 + "3,a,b\n", "data.csv, line 12 has 3 fields"),
        ("x,y\n1,a\n2,b\n", "at least 5 rows with a target; got 2"),
        ("x,y\n" + "1,\n2,\n" * 5, "column 'y' is empty"),
        ("x,y\n" + "".join(f"{n},c{n // 3}\n" for n in range(30_003)), "the limit is 10,000"),
    ],
    ids=["one class", "ragged", "short", "no target", "too many classes"],
)
def test_unusable_training_file_is_rejected(densefit, text, message):
    Path("data.csv").write_text(text)
    assert message in densefit("train", "data.csv", "--target", "y").get_error_line()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--epochs 3", "it is for images"),
        ("--output model", "to save the model, pass -o"),
        ("--time a --group b", "only one of"),
    ],
)
def test_inapplicable_option_is_rejected(train, options, message):
    assert message in train(make_sales(), "--target", "won", *options.split()).get_error_line(2)


def test_every_raw_table_trains_and_predicts(densefit, shared_data):
    entries = json.loads((shared_data / "raw" / "index.json").read_text())
    for entry in (entry for entry in entries if entry["rows"]):
        path, target = shared_data / "raw" / entry["file"], entry["target"]
        if isinstance(target, str):
            by_position = target.startswith("column ")
            target = (
                [] if target == "first token" else [target.split()[1] if by_position else target]
            )
        options = [f"--target={name}" for name in target]
        summary = densefit(
            "train", path, *options, *SMALL_MODEL_FLAGS, "-o", "m", "--no-refit", "--json"
        ).json
        width = sum(len(summary[key]) for key in ("columns", "ignored", "targets"))
        assert (summary["rows"], width) == (entry["rows"], entry["columns"])
        scores, loss = (
            summary["evaluation"]["scores"][0],
            "log_loss" if summary["classes"] else "rmse",
        )
        assert scores["model"][loss] < scores["baseline"][loss], path.name
        assert len(densefit("predict", "m", path).frame) == entry["rows"]


def test_totals_and_line_numbers_are_per_file_in_a_directory(densefit):
    Path("parts").mkdir()
    rows = "x,y\n" + "".join(f"{n},{2 * n}\n" for n in range(1, 31))
    for name in "ab":
        Path(f"parts/{name}.csv").write_text(rows + "465,930\n")
    result = densefit("train", "parts", "--target", "y", *SMALL_MODEL_FLAGS, "--json").json
    assert result["rows"] == 60
    assert f"dropped the totals in {Path('parts/b.csv')}, line 32" in result["notes"]
    Path("parts/b.csv").write_text(rows + "many,3\n")
    assert "b.csv, line 32" in densefit("train", "parts", "--target", "y").get_error_line()


def test_reading_option_must_apply_to_training_or_test_file(train):
    make_sales(seed=1).write_excel("test.xlsx", worksheet="May")
    options = "--target", "won", "--sheet", "May", "--separator", ","
    assert "--sheet does not apply to data.csv" in train(make_sales(), *options).get_error_line()
    assert (
        train(make_sales(), *options, "--test", "test.xlsx", "--json").json["trained_rows"] == 200
    )


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_directory_may_mix_dates_and_serial_numbers(densefit, fit_calls, file_format):
    Path("parts").mkdir()
    frame = make_sales().select("revenue", when=make_dates())
    serials = frame.with_columns(pl.col("when").cast(pl.Int32) + 25569)
    getattr(serials[:150], f"write_{file_format}")("parts/a")
    getattr(frame[150:], f"write_{file_format}")("parts/b")
    assert (
        densefit("train", "parts", "--target", 1, *SMALL_MODEL_FLAGS, "-o", "model").exit_code == 0
    )
    assert fit_calls[-1][1]["when"].dt.date().to_list() == make_dates().to_list()


def test_libsvm_query_ids_set_the_groups(densefit):
    lines = (f"{row % 3} qid:{row // 5} 1:{row % 7} 2:{row}\n" for row in range(100))
    Path("rank.txt").write_text("".join(lines))
    assert re.search(r"Split .*qid", densefit("train", "rank.txt", *SMALL_MODEL_FLAGS).text)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("telco.csv", ["--target", "Churn"]),
        ("house-train.csv", ["--target", "SalePrice"]),
        ("gistemp.csv", ["--target", "J-D"]),
        ("cdc-wonder.txt", ["--target", "Deaths"]),
        ("imdb_labelled.txt", ["--target", "2"]),
        ("mtcars-write-table.txt", ["--target", "mpg"]),
        ("credit-g.arff", ["--target", "class"]),
        ("Bike-Sharing-Dataset.zip", ["--target", "cnt", "--sheet", "day.csv"]),
        ("cars.json", ["--target", "Origin"]),
    ],
)
def test_user_file_trains_and_predicts(densefit, shared_data, name, options):
    path = shared_data / "user_files" / name
    entries = json.loads(path.with_name("index.json").read_bytes())
    assert densefit("train", path, *options, *SMALL_MODEL_FLAGS, "-o", "model", "--no-refit").text
    row_count = densefit("predict", "model", path, *options[2:]).frame.height
    assert row_count == next(entry["rows"] for entry in entries if entry["file"] == name)
