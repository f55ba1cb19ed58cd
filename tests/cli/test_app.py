import subprocess
import sys
from importlib.metadata import entry_points

import pytest
from sales_table import make_sales

from densefit import Network
from densefit.cli import main


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=60)


def test_console_script_entry_point_is_main():
    assert entry_points(group="console_scripts")["densefit"].load() is main


@pytest.mark.parametrize("arguments", [[], ["--help"], ["train", "--help"]])
def test_help_imports_no_numerical_library(arguments):
    process = run_python("-X", "importtime", "-m", "densefit", *arguments)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0
    assert "Usage:" in process.stdout
    assert "typer" in imported
    assert not imported & {"llvmlite", "numpy", "pydantic", "rich", "scipy", "sklearn"}


def test_usage_error_sets_process_exit_code():
    process = run_python("-m", "densefit", "train")
    assert process.returncode == 2
    assert process.stderr.startswith("Error: ")


def test_misspelled_command_gets_a_suggestion(densefit):
    assert "Did you mean 'train'?" in densefit("trian").get_error_line(2)


@pytest.mark.parametrize("kind", ["tabular", "network"])
@pytest.mark.parametrize(
    "command",
    [
        "predict model data.csv --keep revenue",
        "evaluate model data.csv --report report.html",
        "inspect model",
        "export model -o model.h",
        "export model -o model.onnx",
    ],
)
def test_model_commands_import_no_scikit_learn(train, kind, command):
    frame = make_sales().select("price", "noise", "revenue")
    assert train(frame, "--target", "revenue", "-o", "model").exit_code == 0
    if kind == "network":
        Network([2, 4, 1], seed=0).save("model")
    assert_no_scikit_learn(command)


@pytest.mark.parametrize(
    "command", ["predict model data.csv", "evaluate model data.csv", "inspect model"]
)
def test_classifier_commands_import_no_scikit_learn(classifier_file, command):
    assert "densefit.tabular.pipeline" in assert_no_scikit_learn(command)


def assert_no_scikit_learn(command):
    """Also return the names of the modules that the command imports."""
    process = run_python("-X", "importtime", "-m", "densefit", *command.split())
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0
    assert "numpy" in imported
    assert not imported & {"pandas", "scipy", "sklearn"}
    return imported
