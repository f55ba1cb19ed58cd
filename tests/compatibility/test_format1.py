"""Results, models and checkpoints of commit 3e6fe0a, whose files have format version 1.

Processors with other vector widths round differently, so numbers are compared with a tolerance.
"""

import json
import shutil
from pathlib import Path

import pytest
from compatibility import format1_cases as cases

from densefit import CheckpointError, load
from densefit.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

EXPECTED = json.loads((cases.DIRECTORY / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(cases.DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    cases.write_inputs()


def assert_matches(actual, expected, tolerance, path=()):
    """Later releases may add keys to a dictionary."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(actual[key], value, tolerance, (*path, key))
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_matches(*pair, tolerance, (*path, index))
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance), path
    else:
        assert actual == expected, path


def test_training_gives_the_golden_weights_and_loss_curves():
    assert_matches(cases.compute_golden_results(), EXPECTED["golden"], 1e-8)


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_models_predict_and_train_as_before(is_saved_again):
    for path in Path().glob("*-*") if is_saved_again else ():
        if not path.suffix:
            load(path).save(path)
    results = cases.describe_models()
    assert_matches(results, EXPECTED["models"], 1e-4)


def test_network_checkpoint_resumes():
    epoch_counts = []
    network, history = cases.train_network(
        checkpoint="network.checkpoint",
        callback=lambda partial_history: epoch_counts.append(len(partial_history.loss)),
    )
    assert epoch_counts[0] > 1
    results = [network.weights[0].tolist(), history.loss]
    assert_matches(results, EXPECTED["golden"]["train_network"], 1e-8)


@pytest.mark.parametrize(
    ("fit", "path"),
    [
        (cases.fit_mlp_classifier, "mlp.checkpoint"),
        (cases.fit_adaptive_mlp, "adaptive-mlp.checkpoint"),
    ],
)
def test_mlp_checkpoint_resumes(fit, path):
    saved_epoch_count = load(path).n_iter_
    assert fit(checkpoint=path, cancel=lambda: True).n_iter_ == saved_epoch_count > 0
    model = fit(checkpoint=path)
    results = [model.coefs_[0].tolist(), model.loss_curve_]
    assert_matches(results, EXPECTED["golden"][fit.__name__], 1e-8)


def test_tabular_checkpoint_is_refused_and_kept():
    saved = Path("tabular.checkpoint").read_bytes()
    with pytest.raises(CheckpointError, match=r"Finish that run with 0\.1\.0"):
        cases.fit_ensemble(checkpoint="tabular.checkpoint")
    assert Path("tabular.checkpoint").read_bytes() == saved


@pytest.mark.parametrize("flags", [["--resume"], []])
def test_command_line_run_is_refused_and_kept(capsys, flags):
    def read_files():
        return {path.name: path.read_bytes() for path in Path("shell-run.checkpoint").iterdir()}

    saved, options = read_files(), ["--target", "revenue", "--missing", "-200", *flags]
    assert main(["train", "sales.csv", "-o", "shell-run", *options, *cases.SMALL_OPTIONS]) != 0
    assert "Finish that run with 0.1.0" in " ".join(capsys.readouterr().err.split())
    assert read_files() == saved
    assert load("shell-run.checkpoint/first-model").complete_
