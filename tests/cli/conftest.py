import io
import json
from typing import NamedTuple

import polars as pl
import pytest
from idx_files import write_idx_directory
from sales_table import SMALL_MODEL_FLAGS, make_sales

from densefit.cli import main


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    def get_error_line(self, exit_code=1):
        """Assert that the only output is one line of error, and return it."""
        assert (self.exit_code, self.stdout) == (exit_code, "")
        [line] = self.stderr.splitlines()
        assert line.startswith("Error: ")
        return line

    @property
    def text(self):
        assert self.exit_code == 0, self.stderr
        return self.stdout

    @property
    def json(self):
        return json.loads(self.text, parse_constant=pytest.fail)

    @property
    def frame(self):
        return pl.read_csv(io.StringIO(self.text))


@pytest.fixture
def densefit(capsys, tmp_path, monkeypatch):
    """A function that runs the command in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        exit_code = main([str(argument) for argument in arguments])
        return CommandResult(exit_code, *capsys.readouterr())

    return run


@pytest.fixture
def train(densefit):
    """A function that writes a frame as data.csv, and trains a small model on it."""

    def run(frame, *options):
        frame.write_csv("data.csv")
        return densefit("train", "data.csv", *SMALL_MODEL_FLAGS, *options)

    return run


@pytest.fixture
def regressor_file(train):
    """The file `model`, which predicts the revenue of the sales in data.csv."""
    assert train(make_sales().drop("won"), "--target", "revenue", "-o", "model").exit_code == 0


@pytest.fixture
def classifier_file(train):
    """The file `model`, which predicts whether the sales in data.csv were won."""
    assert train(make_sales().drop("revenue"), "--target", "won", "-o", "model").exit_code == 0


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images").mkdir()
    write_idx_directory(tmp_path / "images")
    return tmp_path / "images"
