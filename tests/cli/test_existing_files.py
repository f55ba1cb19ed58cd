"""A result replaces only a file of its own kind, and does not depend on a pipe's reader."""

import bz2
import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sales_table import SMALL_MODEL_FLAGS, make_sales

from densefit import Network, load

TRAIN = " ".join(["train data.csv --target revenue", *map(str, SMALL_MODEL_FLAGS)])
# The command that writes each kind of result, and the path that it is given.
COMMANDS = {
    "model": (f"{TRAIN} -o", "result"),
    "predictions": ("predict network data.csv --keep revenue -o", "result.csv"),
    "report": ("evaluate network data.csv --report", "result.html"),
    "onnx": ("export network -o", "result.onnx"),
    "header": ("export network -o", "result.h"),
    "json": ("export network -o", "result.json"),
}


@pytest.fixture
def inputs(densefit):
    make_sales().select("price", "noise", "revenue").write_csv("data.csv")
    Network([2, 4, 1], seed=0).save("network")


def create_foreign_contents():
    Network([1, 1]).train([[0], [1]], [0, 1], checkpoint="checkpoint", cancel=lambda: True)
    make_sales().write_parquet("data.parquet")
    table = Path("data.csv").read_bytes()
    return {
        "checkpoint": Path("checkpoint").read_bytes(),
        "table": table,
        "gzip": gzip.compress(table),
        "bzip2": bz2.compress(table),
        "parquet": Path("data.parquet").read_bytes(),
        "records": b'[{"a": 1, "b": 2},\n {"a": 3, "b": 4}]',
        "source": b"#include <stdio.h>\nint add(int, int);\n",
    }


def test_result_replaces_only_its_own_kind(densefit, inputs):
    contents = create_foreign_contents()
    for kind, (command, path) in COMMANDS.items():
        assert densefit(*command.split(), path).exit_code == 0
        contents[kind] = Path(path).read_bytes()
    for kind, (command, path) in COMMANDS.items():
        for existing_kind, data in (*contents.items(), ("empty", b"")):
            Path(path).write_bytes(data)
            result = densefit(*command.split(), path)
            if existing_kind in (kind, "empty"):
                assert (result.exit_code, Path(path).read_bytes()) == (0, contents[kind])
            else:
                assert f"cannot write {path}: it holds" in result.stderr, (kind, existing_kind)
                assert (result.exit_code, Path(path).read_bytes()) == (1, data)


@pytest.mark.parametrize(
    "command", [f"{TRAIN} --overwrite -o", f"{TRAIN} --report", "tune data.csv -o"]
)
def test_error_names_both_kinds_before_training(densefit, inputs, command):
    Path("sales.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n"))
    line = densefit(*command.split(), "sales.csv.gz").get_error_line()
    assert "cannot write sales.csv.gz: it holds binary data, not a " in line


@pytest.mark.parametrize("name", ["network-v1.densefit", "tabular-regressor-v1.densefit"])
@pytest.mark.parametrize("size", [None, 100])
def test_model_replaces_a_format1_or_truncated_model(densefit, inputs, name, size):
    Path("model").write_bytes((Path(__file__).parents[1] / "fixtures" / name).read_bytes()[:size])
    assert densefit(*TRAIN.split(), "-o", "model").exit_code == 0
    assert load("model").n_features_in_ == 2


def test_train_writes_its_files_when_its_output_has_no_reader(inputs):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "densefit", *TRAIN.split(), "-o", "model", "--report", "page"]
    with os.fdopen(write_descriptor, "wb") as pipe:
        assert subprocess.run(command, stdout=pipe, stderr=pipe, timeout=120).returncode == 0
    assert load("model").complete_
    assert "</html>" in Path("page").read_text(encoding="utf-8")
