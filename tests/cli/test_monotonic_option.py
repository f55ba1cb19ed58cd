"""`--monotonic`."""

import numpy as np
import pytest
from sales_table import SMALL_MODEL_FLAGS, make_sales

from densefit import load

TABLE = make_sales().drop("won")


@pytest.mark.parametrize("command", [["train"], ["tune", "--trials", "1"]], ids=["train", "tune"])
def test_saved_model_has_the_constraints(densefit, command):
    TABLE.write_csv("data.csv")
    options = "--target", "revenue", "--monotonic", "Price=-1", "--monotonic", "noise=+1"
    result = densefit(*command, "data.csv", *SMALL_MODEL_FLAGS, *options, "-o", "model")
    assert result.exit_code == 0, result.stderr
    model, row = load("model"), TABLE.row(0, named=True)
    assert model.monotonic_cst == {"price": -1, "noise": 1}
    predictions = model.predict([row | {"price": price} for price in np.linspace(-50, 200, 99)])
    assert np.diff(predictions).max() < 1e-4


@pytest.mark.parametrize(
    ("value", "exit_code", "message"),
    [
        ("prize=1", 1, "--monotonic must name columns, but there is no column 'prize'"),
        ("branch=1", 1, "--monotonic needs columns whose values have an order; got 'branch'"),
        ("revenue=1", 1, "--monotonic must name input columns"),
        ("price", 2, "expected COLUMN=1 or COLUMN=-1, once for each column; got 'price'"),
        ("price=2", 2, "got 'price=2'"),
    ],
)
def test_invalid_constraint_is_rejected(train, tmp_path, value, exit_code, message):
    result = train(TABLE, "--target", "revenue", "--monotonic", value, "-o", "model")
    assert result.exit_code == exit_code
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]
