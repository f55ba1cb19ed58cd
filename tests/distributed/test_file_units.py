"""Later files must have the training file's units, in Python and on the command line."""

from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from densefit import MLPRegressor, OnDisk, TabularRegressor, load
from densefit.cli import main
from densefit.reading.schema import ReadOptions, TableError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PERCENTAGES = np.arange(10.0, 90)


@pytest.fixture(params=["tabular", "mlp"])
def model(request):
    if request.param == "mlp":
        return MLPRegressor(max_iter=3, random_state=0)
    return TabularRegressor(preset="fast", n_members=1, random_state=0)


@pytest.fixture(autouse=True)
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, unit in (("bare", ""), ("percent", "%")):
        cells = [f"{share:g}{unit}" for share in PERCENTAGES]
        pl.DataFrame({"share": cells, "y": PERCENTAGES + 0.5}).write_csv(name)


@pytest.mark.parametrize(
    ("training_file", "scale", "other_file", "message"),
    [("bare", 1, "percent", "held bare numbers"), ("percent", 100, "bare", "holds percentages")],
)
def test_predict_rejects_changed_unit(model, capsys, training_file, scale, other_file, message):
    model.fit(OnDisk(training_file), "y").save("python")
    assert main(["train", training_file, "--target", "y", "--preset", "fast", "-o", "command"]) == 0
    for fitted_model in (model, load("python"), load("command")):
        expected = fitted_model.predict(pl.DataFrame({"share": PERCENTAGES / scale}))
        np.testing.assert_allclose(fitted_model.predict(OnDisk(training_file)), expected, 1e-5)
        with pytest.raises(TableError, match=message):
            fitted_model.predict(OnDisk(other_file))
    assert (
        main(["predict", "python", training_file]),
        main(["predict", "python", other_file]),
    ) == (0, 1)
    assert message in capsys.readouterr().err


def test_in_memory_refit_clears_file_units_and_rejects_percentages(model):
    model.fit(OnDisk("percent"), "y").fit(
        frame := pl.DataFrame({"share": PERCENTAGES}), PERCENTAGES
    )
    np.testing.assert_array_equal(model.predict(OnDisk("bare")), model.predict(frame))
    with pytest.raises(TableError, match="held bare numbers"):
        model.predict(OnDisk("percent"))


def test_warm_start_and_partial_fit_keep_file_units():
    MLPRegressor(max_iter=3, warm_start=True).fit(OnDisk("percent"), "y").save("model")
    model = load("model").partial_fit(pl.DataFrame({"share": PERCENTAGES / 100}), PERCENTAGES)
    with pytest.raises(TableError, match="holds percentages"):
        model.fit(OnDisk("bare"), "y")
    model.fit(OnDisk("percent"), "y").save("model")
    with pytest.raises(TableError, match="holds percentages"):
        load("model").predict(OnDisk("bare"))


def test_training_missing_markers_apply_to_later_files():
    model = TabularRegressor(preset="fast", n_members=1)
    model.fit(OnDisk("bare", ReadOptions(missing=["10"])), "y")
    assert model.predict(OnDisk("bare"))[0] == model.predict(pl.DataFrame({"share": [np.nan]}))[0]


@pytest.mark.parametrize(
    ("line", "later_line", "features"),
    [
        ("{n},{n}0,7.5,x{n}", "120,7.5,x0", {"column_2": 120}),  # without the target column
        ("{n},{n}/01/2024", "10/03/2024", {"column_2": datetime(2024, 3, 10)}),
        ("{n} 1:{n} 2:{n}", "0 1:5", {"feature_1": 5, "feature_2": 0}),
    ],
)
def test_later_file_is_read_with_the_training_format(capsys, line, later_line, features):
    Path("data").write_text("".join(line.format(n=n) + "\n" for n in range(1, 31)))
    Path("later").write_text(later_line + "\n")
    options = ReadOptions(ignore=["3", "4"] if "x" in line else [])
    model = TabularRegressor(preset="fast", n_members=1)
    model.fit(OnDisk("data", options), "1").save("model")
    expected = model.predict(pl.DataFrame([features]))
    assert load("model").predict(OnDisk("later")) == expected
    assert main(["predict", "model", "later"]) == 0
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(expected[0])


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.to_numpy])
def test_normalized_file_levels_match_in_memory_levels(convert):
    frame = pl.DataFrame({"work": [" Private", " State", "?"] * 9, "code": ["1", "2", "3"] * 9})
    frame.write_csv("data")
    model = TabularRegressor(preset="fast", n_members=1).fit(convert(frame), [1, 2, 3] * 9)
    np.testing.assert_array_equal(model.predict(OnDisk("data")), model.predict(convert(frame)))
