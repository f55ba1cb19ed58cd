"""The data and calls behind the files in format1/, in names that every release documents.

To write the files again, run this script with the source of commit 3e6fe0a on PYTHONPATH.
"""

import json
import shutil
import warnings
from contextlib import chdir, redirect_stdout
from datetime import datetime, time, timedelta
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from densefit import (
    SGD,
    AdamW,
    MLPClassifier,
    MLPRegressor,
    Network,
    OnDisk,
    TabularClassifier,
    TabularRegressor,
    huber,
    load,
)
from densefit.cli import main

DIRECTORY = Path(__file__).with_name("format1")
X = np.random.default_rng(0).normal(size=(240, 5))
# Checkpoints hold a digest of the data, and processors differ in the last bit of a sine.
TARGET = np.round(np.sin(X[:, 0]) + X[:, 1] * X[:, 2], 4)
LABELS = np.digitize(TARGET, [-0.5, 0.5])
SMALL = {"preset": "fast", "hidden_layer_sizes": (6,), "random_state": 0, "n_jobs": 1}
SMALL_OPTIONS = ("--preset", "fast", "--layers", "6", "--members", "2", "--jobs", "1")


def cancel_after(call_count):
    return partial(next, iter([False] * call_count), True)


def make_table(row_count, seed=0):
    """From 5,000 rows, these columns get every feature of a tabular model."""
    rng = np.random.default_rng(seed)
    hours, size = rng.integers(0, 24 * 900, row_count), rng.integers(0, 60, row_count)
    city, incomplete = rng.integers(0, 40, row_count), rng.normal(size=row_count)
    frame = pl.DataFrame(
        {
            "size": size,
            "gappy": np.where(incomplete > 1.2, np.nan, incomplete),
            "city": [f"city {index}" for index in city],
            "colour": rng.choice(["red", "green", "blue"], row_count),
            "is_open": rng.random(row_count) > 0.5,
            "date": [datetime(2022, 1, 1) + timedelta(hours=int(count)) for count in hours],
            "clock": [time(int(count) % 24) for count in hours],
            "key": [f"k{seed}-{index}" for index in range(row_count)],
            "constant": np.ones(row_count),
        }
    )
    signal = np.sin(size / 9) + city % 3 + np.cos(hours / 3.82)
    return frame, np.round(signal + rng.normal(size=row_count), 4)


def write_sales(path, row_count=150, seed=0):
    """A file with a unit, a decimal comma, day-first dates and a missing-value code."""
    rng = np.random.default_rng(seed)
    lines = ["order_id;day;share;weight;shop;revenue;won"]
    for index in range(row_count):
        share, weight, shop = rng.integers(1, 99), rng.uniform(1, 9), rng.integers(3)
        revenue = share / 10 + weight + 5 * shop + rng.normal()
        day = datetime(2024, 1, 13) + timedelta(days=int(rng.integers(300)))
        weight_cell = "-200" if index % 9 == 0 else f"{weight:.2f} kg"
        numbers = f"{share}%;{weight_cell};00{shop};{revenue:.2f}".replace(".", ",")
        lines.append(f"{index};{day:%d.%m.%Y};{numbers};{'+1' if revenue > 15 else '-1'}")
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_numbers(path):
    shares = [f"{value:.0f}%" for value in 50 + 10 * X[:, 0]]
    pl.DataFrame({"share": shares, "depth": X[:, 1], "y": TARGET}).write_csv(path)


def write_inputs():
    """The files that the commands and `OnDisk` read, in the working directory."""
    write_sales("sales.csv")
    write_sales("new_sales.csv", 6, seed=1)
    write_numbers("numbers.csv")


def run_command(*arguments):
    with redirect_stdout(StringIO()) as output:
        assert main(list(map(str, arguments))) == 0
    return output.getvalue()


def train_with_command(target, *options):
    options = ("--target", target, "--missing", "-200", *SMALL_OPTIONS, *options)
    return run_command("train", "sales.csv", *options)


def train_network(dtype="float64", **options):
    network = Network([5, 9, 7, 1], ["tanh", "silu"], loss=huber(0.5), seed=1, dtype=dtype)
    history = network.train(
        *(X[:200], TARGET[:200], 12, 16, AdamW(0.02)),
        l2=0.1,
        dropout=0.1,
        schedule="cosine",
        validation=(X[200:], TARGET[200:]),
        early_stopping=6,
        **options,
    )
    return network, history


def train_classic_network():
    network = Network([5, 8, 3], "sigmoid", "sigmoid", "cross_entropy", "gaussian", 2, "float64")
    return network, network.train(X, np.eye(3)[LABELS], 5, 10, SGD(0.5), l2=5.0)


def fit_mlp_classifier(**options):
    parameters = {"early_stopping": True, "learning_rate_init": 0.02, "batch_size": 32}
    model = MLPClassifier((8,), max_iter=14, dropout=0.1, random_state=0, **parameters)
    return model.fit(X, LABELS, **options)


def fit_adaptive_mlp(**options):
    parameters = {"learning_rate": "adaptive", "tol": 0.02, "n_iter_no_change": 1}
    model = MLPRegressor(solver="sgd", max_iter=14, random_state=0, **parameters)
    return model.set_params(hidden_layer_sizes=(8,)).fit(X, np.c_[TARGET, X[:, 3]], **options)


def fit_lbfgs():
    model = MLPRegressor(hidden_layer_sizes=(6,), solver="lbfgs", max_iter=8, random_state=0)
    return model.fit(X, TARGET)


def fit_ensemble(**options):
    frame, target = make_table(200)
    return TabularRegressor(n_members=3, epochs_factor=0.25, **SMALL).fit(frame, target, **options)


def train_further(model):
    """One more call of training, which depends on the saved optimizer state and counters."""
    if isinstance(model, Network):
        inputs = np.random.default_rng(3).random((20, model.sizes[0]))
        model.train(inputs, np.eye(model.sizes[-1])[np.arange(20) % model.sizes[-1]], 2, 8)
        return model.predict(inputs)
    model.set_params(warm_start=True, max_iter=2).fit(OnDisk("numbers.csv"), "y")
    return model.predict(OnDisk("numbers.csv"))


def compute_golden_results():
    """The first layer's weights and the loss curve of each `Network` and `MLP*` case."""
    results = {}
    for train in (train_network, train_classic_network):
        network, history = train()
        results[train.__name__] = [network.weights[0].tolist(), history.loss]
    for fit in (fit_mlp_classifier, fit_adaptive_mlp, fit_lbfgs):
        model = fit()
        results[fit.__name__] = [model.coefs_[0].tolist(), model.loss_curve_]
    return results


def write_models():
    frame, target = make_table(5200)
    regressor = TabularRegressor(n_members=2, epochs_factor=0.1, **SMALL).fit(frame, target)
    regressor.save("every-feature")
    classifier = TabularClassifier(n_members=1, epochs_factor=0.2, class_weight={0: 2.0}, **SMALL)
    classifier.fit(frame[:600], np.digitize(target[:600], [0, 2])).save("three-classes")
    constant = TabularRegressor(n_members=1, **SMALL).fit(frame[:40, ["constant"]], target[:40])
    constant.save("no-feature")
    TabularRegressor(n_members=1, **SMALL).fit(OnDisk("numbers.csv"), "y").save("tabular-on-disk")
    mlp = MLPRegressor(hidden_layer_sizes=(6,), max_iter=5, random_state=0)
    mlp.fit(OnDisk("numbers.csv"), "y").save("mlp-on-disk")
    train_with_command("revenue", "-o", "shell-regressor")
    train_with_command("won", "-o", "shell-classifier")
    run_command("train", "--example", "digits", "--layers", 6, "--epochs", 2, "-o", "shell-images")
    return describe_models()


def describe_models():
    """What each saved model in the working directory gives through Python and the command line."""
    new_frame, _ = make_table(6, seed=1)
    regressor = load("every-feature")
    results = {
        "every-feature": regressor.predict_interval(new_frame, 0.8),
        "every-feature outside": regressor.is_outside(new_frame, by_column=True),
        "every-feature score": [regressor.oof_score_, regressor.oof_loss_],
        "three-classes": load("three-classes").predict_proba(new_frame),
        "no-feature": load("no-feature").predict(new_frame),
        "tabular-on-disk": load("tabular-on-disk").predict(OnDisk("numbers.csv"))[:6],
        "mlp-on-disk": load("mlp-on-disk").predict(OnDisk("numbers.csv"))[:6],
        "mlp-on-disk trained": train_further(load("mlp-on-disk"))[:6],
        "shell-images trained": train_further(load("shell-images"))[:2],
    }
    results = {name: np.asarray(values, float).tolist() for name, values in results.items()}
    for name, data, options in (
        ("shell-regressor", "new_sales.csv", ["--interval", 0.8, "--outside"]),
        ("shell-classifier", "new_sales.csv", ["--probabilities"]),
        ("mlp-on-disk", "numbers.csv", []),
        ("tabular-on-disk", "numbers.csv", []),
    ):
        run_command("predict", name, data, *options, "-o", "predictions.csv")
        results[f"{name} predict"] = pl.read_csv("predictions.csv")[:6].to_dict(as_series=False)
    for name in ("shell-regressor", "shell-classifier", "shell-images", "tabular-on-disk"):
        results[f"{name} inspect"] = json.loads(run_command("inspect", name, "--json"))
    return results


def write_checkpoints():
    train_network(checkpoint="network.checkpoint", cancel=cancel_after(7))
    fit_mlp_classifier(checkpoint="mlp.checkpoint", cancel=cancel_after(5))
    fit_adaptive_mlp(checkpoint="adaptive-mlp.checkpoint", cancel=cancel_after(7))
    stopped = fit_ensemble(checkpoint="tabular.checkpoint", cancel=cancel_after(13))
    assert (stopped.n_members_, stopped.complete_) == (1, False)
    # The command line's run is stopped in its second fit, so that it has every kind of file.
    fit, cancels = TabularRegressor.fit, iter([None, cancel_after(45)])
    TabularRegressor.fit = lambda *args, **options: fit(*args, **options, cancel=next(cancels))
    train_with_command("revenue", "-o", "shell-run")
    Path("shell-run").unlink()
    return {"tabular.checkpoint": stopped.histories_[0].loss}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as scratch, chdir(scratch):
        write_inputs()
        expected = {"golden": compute_golden_results(), "models": write_models()}
        expected["checkpoints"] = write_checkpoints()
        Path("expected.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
        shutil.copytree(".", DIRECTORY, ignore=shutil.ignore_patterns("*.csv"), dirs_exist_ok=True)
