"""Run the main workflows with no extras installed. It writes only in OUTPUT_DIRECTORY.

python smoke_test.py OUTPUT_DIRECTORY
"""

import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import polars as pl

import densefit
from densefit.cli import main


def run_command(*arguments, exit_code=0):
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()) as errors:
        assert main(list(map(str, arguments))) == exit_code, errors.getvalue()
    return errors.getvalue()


def get_error_message(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except (ImportError, densefit.DeviceError) as error:
        return str(error)
    raise AssertionError(f"{call} worked without its extra")


def check_workflows(output_directory):
    X = np.random.default_rng(0).normal(size=(300, 3)).round(3)
    y = X[:, 0] - X[:, 1]
    table, model = output_directory / "table.csv", output_directory / "model"
    pl.DataFrame(X, schema=["a", "b", "c"]).with_columns(y=y).write_csv(table)

    net = densefit.Network([2, 16, 1], loss="cross_entropy", seed=0)
    net.train([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    net.save(output_directory / "xor")
    assert densefit.load(output_directory / "xor").predict([[1, 0], [1, 1]]).round().tolist() == [
        [1],
        [0],
    ]

    classifier = densefit.MLPClassifier(learning_rate_init=0.02, random_state=0).fit(X, y > 0)
    assert classifier.score(X, y > 0) > 0.95

    run_command(
        "train",
        table,
        "--target",
        "y",
        "--preset",
        "fast",
        "-o",
        model,
        "--report",
        output_directory / "r",
    )
    assert "<svg" in (output_directory / "r").read_text("utf-8")
    run_command("predict", model, table, "-o", output_directory / "out.csv")
    assert np.corrcoef(pl.read_csv(output_directory / "out.csv")["prediction"], y)[0, 1] > 0.98
    run_command("export", model, "-o", output_directory / "model.h")
    run_command("tune", table, "--target", "y", "--preset", "fast", "--members", 1, "--trials", 2)

    training_arguments, unused_address = (table, "--target", "y"), "inproc://unused"
    messages_by_extra = {
        "export": [
            get_error_message(densefit.export_model, net, output_directory / "xor.onnx"),
            run_command("export", model, "-o", output_directory / "model.onnx", exit_code=1),
        ],
        "dask": [
            get_error_message(densefit.TabularRegressor().fit, X, y, scheduler=unused_address),
            get_error_message(
                densefit.tune, densefit.TabularRegressor(), X, y, scheduler=unused_address
            ),
            run_command("train", *training_arguments, "--scheduler", unused_address, exit_code=1),
            run_command("tune", *training_arguments, "--scheduler", unused_address, exit_code=1),
        ],
        "gpu": [
            get_error_message(densefit.Network, [2, 1], device="gpu"),
            get_error_message(densefit.MLPRegressor(device="gpu").fit, X, y),
            get_error_message(densefit.TabularRegressor(device="gpu").fit, X, y),
            run_command("train", *training_arguments, "--device", "gpu", exit_code=1),
            run_command(
                "predict",
                model,
                table,
                "-o",
                output_directory / "out.csv",
                "--device",
                "gpu",
                exit_code=1,
            ),
        ],
        "jax": [get_error_message(densefit.Network, [2, 1], device="jax")],
    }
    for extra, messages in messages_by_extra.items():
        for message in messages:
            assert f'pip install ".[{extra}]"' in message, message


if __name__ == "__main__":
    check_workflows(Path(sys.argv[1]))
    print(densefit.__file__)
