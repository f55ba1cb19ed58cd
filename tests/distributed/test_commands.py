import json
import socket

import polars as pl
import pytest
from sales_table import SMALL_MODEL_FLAGS, make_dates, make_sales

from densefit import load
from densefit.cli import main
from densefit.data import file_sampler
from densefit.distributed import factory


@pytest.fixture
def densefit(capsys, tmp_path, monkeypatch):
    """A function that runs a command in an empty directory, and returns its output or error."""
    monkeypatch.chdir(tmp_path)
    make_sales().drop("won").write_csv("sales.csv")

    def run(*arguments, exit_code=0):
        actual_exit_code = main([*map(str, arguments), *map(str, SMALL_MODEL_FLAGS)])
        output, errors = capsys.readouterr()
        assert actual_exit_code == exit_code, errors
        return errors.splitlines()[-1] if exit_code else output

    return run


@pytest.fixture
def low_memory(monkeypatch):
    monkeypatch.setattr(file_sampler, "get_available_memory", lambda: 40_000)
    monkeypatch.setattr(file_sampler, "_SAMPLE_CELL_COUNT", 1)


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_sorted_directory_larger_than_memory_is_streamed(
    densefit, low_memory, tmp_path, file_format
):
    frame = make_sales(5000).drop("revenue").sort("won")
    frame[3001, "won"], frame[7, "won"] = "void", None
    (tmp_path / "parts").mkdir()
    for index, partition in enumerate(frame.iter_slices(2000)):
        getattr(partition, f"write_{file_format}")(f"parts/{index}")
    result = json.loads(densefit("train", "parts", "--target", "won", "-o", "model", "--json"))
    assert result["streamed"]
    assert (result["rows"], result["rows_without_target"]) == (4999, 1)
    assert result["trained_rows"] + result["evaluation"]["rows"] == 4999
    assert result["classes"] == load("model").classes_.tolist() == ["no", "void", "yes"]
    test = make_sales(1000, seed=1)
    assert load("model").score(test, test["won"]) > 0.93


def test_directory_is_read_as_one_table(densefit, tmp_path):
    (tmp_path / "parts").mkdir()
    frame = make_sales().drop("won")
    frame[:120].write_csv("parts/a.csv")
    frame[120:, ::-1].write_csv("parts/b.csv")
    from_directory, from_file = (
        json.loads(densefit("train", data, "--target", "revenue", "--json"))
        for data in ("parts", "sales.csv")
    )
    assert from_directory["evaluation"] == from_file["evaluation"]
    frame.drop("noise").write_csv("parts/c.csv")
    assert "differ in 'noise'" in densefit("train", "parts", "--target", "revenue", exit_code=1)


def test_streaming_rejects_unsupported_options(densefit, low_memory):
    pl.read_csv("sales.csv").with_columns(make_dates()).write_csv("dated.csv")
    command = "sales.csv", "--target", "revenue"
    dated = "train", "dated.csv", *command[1:], "--ignore", "day"
    assert "split by time, on day" in densefit(*dated, exit_code=1)
    assert "--scheduler needs" in densefit("train", *command, "--scheduler", "x", exit_code=1)
    assert "tune needs a table that fits" in densefit("tune", *command, exit_code=1)


def test_tune_prints_a_leaderboard_and_saves_the_best(densefit):
    command = "tune", "sales.csv", "--target", "revenue", "--trials", 5, "--jobs", 1
    text = densefit(*command)
    assert "5 candidates" in text
    assert "1.00x    1.00x   1.00x  the defaults" in text
    result = json.loads(densefit(*command, "-o", "model", "--json"))
    assert load("model").rate_factor == result["leaderboard"][0]["settings"]["rate_factor"]
    assert result["trained_rows"] == 200


def test_search_progress_completes_when_trials_end_it(densefit, capsys):
    assert (
        main(
            [
                "tune",
                "sales.csv",
                "--target",
                "revenue",
                "--trials",
                "2",
                *map(str, SMALL_MODEL_FLAGS),
            ]
        )
        == 0
    )
    assert "100%" in capsys.readouterr().err


def test_scores_are_independent_of_scheduler(densefit, client):
    command = "train", "sales.csv", "--target", "revenue", "--json"
    cluster_result = json.loads(densefit(*command, "--scheduler", client.scheduler.address))
    assert cluster_result["evaluation"] == json.loads(densefit(*command))["evaluation"]


def test_missing_scheduler_or_dask_prints_one_line_error(densefit, monkeypatch):
    pytest.importorskip("dask.distributed")
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistened_socket.getsockname()[1]}"
        command = "tune", "sales.csv", "--target", "revenue", "--scheduler", address
        assert f"no Dask scheduler answered at {address}" in densefit(*command, exit_code=1)
        monkeypatch.setattr(factory, "find_spec", lambda name: None)
        assert densefit(*command, exit_code=1).endswith('pip install ".[dask]"')
