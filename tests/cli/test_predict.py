import csv
import io
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sales_table import SMALL_MODEL_FLAGS, make_dates, make_sales

import densefit as library
from densefit.reading import csv_blocks
from densefit.workflows import prediction

COMMAND = [sys.executable, "-m", "densefit", "predict"]


@pytest.fixture
def predict(densefit):
    def run(text, *options):
        Path("new.csv").write_bytes((text if isinstance(text, str) else text.write_csv()).encode())
        return densefit("predict", "model", "new.csv", *options)

    return run


def test_chunked_predictions_match_python_in_row_order(predict, regressor_file, monkeypatch):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 500)
    frame = make_sales(seed=1)
    predictions = predict(frame, "--keep", "noise").frame
    assert predictions.columns == ["noise", "prediction"]
    assert predictions["noise"].equals(frame["noise"])
    np.testing.assert_allclose(
        predictions["prediction"], library.load("model").predict(frame), 1e-5
    )


def test_file_columns_match_by_name(predict, regressor_file):
    frame = make_sales()
    reordered = frame.select("noise", pl.col("branch").alias("Branch "), "price", extra=1)
    assert predict(reordered) == predict(frame)
    assert "lacks the column 'price'" in predict(frame.drop("price")).get_error_line()


def test_zero_padded_code_remains_a_distinct_level(predict, regressor_file):
    padded, plain = predict("price,branch,noise\n5,007,0\n5,7,0\n").frame["prediction"]
    assert padded - plain > 15
    assert predict("price,branch,noise\n5,7,0\n").frame.item() == pytest.approx(plain)


def test_unseen_values_are_predicted_and_flagged_by_outside(predict, regressor_file):
    result = predict("price,branch,noise\n5,7,0\n5,new,0\n,7,0\n99,7,0\n", "--outside")
    frame = result.frame
    assert (
        "'branch' has 1 row with a category that training never saw, such as 'new'" in result.stderr
    )
    assert frame["outside"].to_list() == [False, True, True, True]
    assert frame["prediction"].is_finite().all()


def test_parse_error_reports_its_line_and_preserves_the_output_file(predict, regressor_file):
    Path("out.csv").write_text("earlier")
    message = predict("price,branch,noise\n5,7,0\nfive,7,0\n", "-o", "out.csv").get_error_line()
    assert "new.csv, line 3: column 'price' holds numbers, but found 'five'" in message
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    "training_dates", [make_dates(), (make_dates().cast(pl.Int32) + 25569)], ids=["text", "serial"]
)
def test_date_and_serial_number_give_the_same_prediction(train, predict, training_dates):
    train(
        make_sales().select("revenue", "price", training_dates),
        "--target",
        "revenue",
        "-o",
        "model",
    )
    serial, text = predict("price,day\n5,45292\n5,2024-01-01\n").frame["prediction"]
    assert serial == text


def test_percentage_is_rejected_if_training_had_no_unit(predict, regressor_file):
    message = predict("price,branch,noise\n5%,7,0\n").get_error_line()
    assert "line 2: column 'price' held bare numbers in training, but found '5%'" in message


def test_unseen_level_notes_are_limited(train, predict):
    copies = {f"c{n}": "branch" for n in range(30)}
    train(make_sales().select("revenue", **copies), "--target", "revenue", "-o", "model")
    notes = predict(pl.DataFrame(dict.fromkeys(copies, "new"))).stderr.splitlines()
    assert len(notes) == 6
    assert notes[-1].endswith("'c12' and 17 more too")


@pytest.mark.parametrize(
    ("cells", "row_count"),
    [
        ("1\n\n2\n", 3),
        ("\n1\n2", 3),
        ('1\n2\n""\n', 3),
        ("1\n2\n\n", 3),
        ("1\r\n\r\n2\r\n", 3),
        ("1\n", 1),
    ],
)
def test_empty_cell_in_single_column_file_keeps_its_row(train, predict, cells, row_count):
    train(make_sales().select("revenue", "price"), "--target", "revenue", "-o", "model")
    assert len(predict("price\n" + cells).frame) == row_count


def test_file_without_rows_is_rejected(predict, regressor_file):
    assert "new.csv has no data rows" in predict("price,branch,noise\n").get_error_line()


def test_training_code_page_applies_to_later_files(densefit, predict):
    frame = make_sales().select("revenue", pl.col("branch").replace({"007": "да", "012": "нет"}))
    Path("data.csv").write_text(frame.write_csv(), "cp1251")
    densefit(
        "train",
        "data.csv",
        "--target",
        1,
        "--encoding",
        "cp1251",
        "-o",
        "model",
        *SMALL_MODEL_FLAGS,
    )
    assert densefit("predict", "model", "data.csv").text == predict(frame).text


def test_headerless_file_may_omit_the_target(densefit, predict):
    frame = make_sales().select("revenue", "price", "noise")
    frame.write_csv("data.csv", include_header=False)
    densefit("train", "data.csv", "--target", 1, "-o", "model", *SMALL_MODEL_FLAGS)
    without_target = predict(frame.drop("revenue").write_csv(include_header=False))
    assert without_target.text == densefit("predict", "model", "data.csv").text


def test_probability_columns_match_predict_proba(predict, classifier_file):
    frame = predict(make_sales(), "--probabilities").frame
    expected = library.load("model").predict_proba(make_sales())
    np.testing.assert_allclose(frame["probability_no", "probability_yes"], expected)
    assert (frame["prediction"] == "yes").to_list() == (expected[:, 1] > 0.5).tolist()


def test_intervals_have_the_requested_coverage(train, predict):
    train(make_sales(1000).drop("won"), "--target", "revenue", "-o", "model")
    frame = predict(make_sales(1000, seed=1), "--interval", 0.8, "--keep", "revenue").frame
    assert 0.7 < frame["revenue"].is_between(frame["lower"], frame["upper"]).mean() < 0.9
    quantiles = predict(make_sales(1000, seed=1), "--quantile", 0.1, "--quantile", 0.9).frame
    assert quantiles["quantile_0.1"].to_list() == pytest.approx(frame["lower"].to_list())
    assert quantiles["quantile_0.9"].to_list() == pytest.approx(frame["upper"].to_list())


def test_spreadsheet_formulas_are_escaped_and_other_text_is_unchanged(train, predict):
    labels = pl.col("won").replace({"yes": "=cmd()", "no": "-1"})
    train(make_sales().select("price", labels), "--target", "won", "-o", "model")
    safe, unsafe = ["+1", "-1.5e3", "-", "a=b", "007"], ["=1+1", "@SUM(A1)", "-2+3", "+A1", "\t=1"]
    frame = pl.DataFrame({"price": [1, 9] * 5, "=note": safe + unsafe})
    header, *rows = csv.reader(io.StringIO(predict(frame, "--keep", "=note").text))
    assert header == ["'=note", "prediction"]
    assert [row[0] for row in rows] == safe + [f"'{cell}" for cell in unsafe]
    assert {row[1] for row in rows} == {"-1", "'=cmd()"}


def test_output_file_matches_standard_output(predict, regressor_file):
    assert predict(make_sales(), "--keep", "price", "-o", "out.tsv").text == ""
    assert Path("out.tsv").read_text() == predict(make_sales(), "--keep", "price").text.replace(
        ",", "\t"
    )


def test_control_characters_are_spelled_out(train, predict):
    labels = pl.col("won").replace({"yes": "\x1b]0;title\x07", "no": "\x9b2J"})
    train(make_sales().select("price", labels), "--target", "won", "-o", "model")
    frame = pl.DataFrame({"price": [1, 9], "\x1b[2J": ["a\x08", "two\nlines"]})
    result = predict(frame, "--keep", "2").frame
    assert result[:, 0].to_list() == [r"a\x08", "two\nlines"]
    assert result.columns[0] == r"\x1b[2J"
    assert set(result["prediction"]) == {r"\x1b]0;title\x07", r"\x9b2J"}


@pytest.mark.parametrize(
    ("name", "read"), [("p.parquet", pl.read_parquet), ("p.jsonl", pl.read_ndjson)]
)
def test_typed_output_has_the_csv_values(densefit, train, monkeypatch, name, read):
    frame = make_sales().select("price", won=pl.col("won").replace_strict({"yes": 1, "no": -1}))
    train(frame, "--target", "won", "-o", "model")
    frame.with_columns(id=pl.int_range(pl.len()), note=pl.lit("=1")).write_parquet("new.parquet")
    monkeypatch.setattr(prediction, "_OUTPUT_BLOCK_SIZE", 1000)
    arguments = (
        "predict",
        "model",
        "new.parquet",
        "--probabilities",
        "--keep",
        "id",
        "--keep",
        "note",
    )
    for _ in range(2):  # earlier predictions are replaced
        assert densefit(*arguments, "-o", name).text == ""
    getattr(frame, read.__name__.replace("read", "write"))(f"table_{name}")
    assert "it holds a table" in densefit(*arguments, "-o", f"table_{name}").get_error_line()
    expected = densefit(*arguments).frame.with_columns(note=pl.lit("=1"))
    assert_frame_equal(read(name).cast({pl.Float32: pl.Float64}), expected)


@pytest.mark.parametrize(
    "labels", [["null", "alternative"], ["250", "250.0"], [2**60 + 1, 2**60 + 2]]
)
def test_similar_classes_stay_distinct_from_training_to_evaluation(densefit, labels):
    frame = pl.DataFrame({"x": [0.5, 9.5] * 100, "y": labels * 100})
    frame.with_columns(pl.col("x") + pl.int_range(200) / 200).write_parquet("data.parquet")
    options = ["--categorical", "y"] * (labels[0] == "250")
    densefit("train", "data.parquet", "--target", "y", "-o", "model", *SMALL_MODEL_FLAGS, *options)
    assert densefit("predict", "model", "data.parquet").text.split()[1:3] == list(map(str, labels))
    assert re.search(
        r"(?i)accuracy +(1\.0|100)", densefit("evaluate", "model", "data.parquet").text
    )


@pytest.mark.posix
def test_output_to_dev_stdout_is_appended(predict, regressor_file):
    expected = predict(make_sales()).text
    Path("all.csv").write_text("earlier\n")
    with Path("all.csv").open("ab") as file:
        subprocess.run([*COMMAND, "model", "new.csv", "-o", "/dev/stdout"], stdout=file, check=True)
    assert Path("all.csv").read_text() == "earlier\n" + expected


@pytest.mark.posix
def test_sigterm_leaves_no_temporary_file(regressor_file, tmp_path):
    paths_before = set(tmp_path.iterdir())
    with subprocess.Popen(
        [*COMMAND, "model", "-", "-o", "out.csv"],
        stdin=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as process:
        process.stdin.write(b"1,2\n" * 100_000)  # more than a pipe holds, so the copy has begun
        process.stdin.flush()
        assert set(tmp_path.iterdir()) > paths_before
        process.terminate()
        process.stdin.close()
        assert process.wait() == 128 + signal.SIGTERM
    assert set(tmp_path.iterdir()) == paths_before


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        ("--probabilities", 1, "needs a classifier"),
        ("--interval 90", 2, "between 0 and 1; got 90"),
        ("--keep pirce", 1, "did you mean 'price'?"),
        ("--sheet one", 1, "--sheet does not apply to new.csv, which is text"),
        ("--ignore pirce", 1, "did you mean 'price'?"),
        ("--ignore price", 1, "cannot leave out what the model needs; got 'price'"),
        ("--keep prediction", 1, "a result has that name"),
        ("-o new.csv", 1, "it is an input"),
        ("-o model", 1, "it is an input"),
        ("-o out.xlsx", 2, "predictions are CSV, TSV, Parquet or JSON Lines"),
    ],
)
def test_invalid_option_prints_one_line_error(predict, regressor_file, options, exit_code, message):
    frame = make_sales().with_columns(prediction=1)
    assert message in predict(frame, *options.split()).get_error_line(exit_code)


def test_swapped_model_and_data_arguments_are_rejected(densefit, regressor_file):
    assert "not a densefit model" in densefit("predict", "data.csv", "model").get_error_line()


@pytest.mark.jax
def test_jax_predictions_match_cpu(predict, regressor_file):
    pytest.importorskip("jax")
    on_jax = predict(make_sales(), "--device", "jax").frame
    np.testing.assert_allclose(on_jax, predict(make_sales()).frame, rtol=1e-4)
