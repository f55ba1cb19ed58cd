"""Frames and files go through one type inference, and give one model."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from densefit import OnDisk, ReadOptions, export_model, load, train_table
from densefit.data.column_data import read_column
from densefit.data.identifiers import is_row_identifier

SMALL_PARAMETERS = {"preset": "fast", "hidden_layer_sizes": (16,), "n_members": 2}


def make_orders(row_count=300, seed=0):
    """Return a table of strings and integers, as `pandas.read_csv` might."""
    rng = np.random.default_rng(seed)
    amount, days = rng.random(row_count) * 5000, rng.integers(700, size=row_count)
    dates = pd.Timestamp("2022") + pd.to_timedelta(days, "D")
    return pd.DataFrame(
        {
            "order_id": np.arange(row_count),
            "amount": [" " if row == 7 else f"{own:.2f}" for row, own in enumerate(amount)],
            "price": [f"${own:,.2f}" for own in amount[::-1]],
            "ordered": dates.strftime("%Y-%m-%d"),
            "shipped": dates.strftime("%d/%m/%Y"),
            "due_date": 45_000 + days,
            "share": rng.random(row_count),
            "finish": rng.choice(["None", " matt", "gloss", "", "?"], row_count),
            "country": rng.choice(["NA", "US", "DE"], row_count),
            "constant": 3,
            "total": amount / 1000 + days / 200 + rng.normal(0, 0.1, row_count),
        }
    )


@pytest.fixture(scope="module")
def orders_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("orders") / "orders.csv"
    make_orders().to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def file_model(orders_path):
    return train_table(orders_path, "total", **SMALL_PARAMETERS).model


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv, lambda _: make_orders()])
def test_frame_and_file_give_one_model(make_regressor, orders_path, file_model, read_csv):
    frame, expected = read_csv(orders_path), file_model.predict(OnDisk(orders_path))
    model = make_regressor(n_members=2).fit(frame[list(frame.columns[:-1])], frame["total"])
    assert model.ignored_columns_ == ["order_id", "constant"]
    assert list(file_model.column_kinds_.values()) == [
        *["number"] * 2,
        *["date"] * 3,
        "number",
        *["category"] * 2,
    ]
    assert file_model.column_kinds_.items() <= model.column_kinds_.items()
    from_frame = train_table(frame, "total", **SMALL_PARAMETERS).model
    for own in (model, from_frame, file_model):
        assert_allclose(own.predict(frame), expected, rtol=1e-6)
        assert_allclose(own.predict(OnDisk(orders_path)), expected, rtol=1e-6)


def test_strings_and_parsed_values_predict_alike(file_model):
    frame = make_orders(600, seed=1)
    dates = pd.to_datetime(frame["ordered"])
    parsed = frame.assign(
        amount=pd.to_numeric(frame["amount"], errors="coerce"),
        ordered=dates,
        shipped=dates,
        due_date=pd.Timestamp("1899-12-30") + pd.to_timedelta(frame["due_date"], "D"),
    )
    expected = file_model.predict(parsed)
    assert_array_equal(file_model.predict(frame), expected)
    rows = [file_model.predict(frame[row : row + 1]) for row in range(10)]
    assert_allclose(np.concatenate(rows), expected[:10], rtol=1e-12)


@pytest.mark.parametrize("marker", ["?", " "])
def test_marker_among_floats_is_a_missing_value(make_regressor, marker):
    x = np.random.default_rng(0).random(100)
    X = pd.DataFrame({"x": [marker, *x[1:]]})
    expected = make_regressor().fit(pd.DataFrame({"x": [np.nan, *x[1:]]}), x)
    assert_array_equal(make_regressor().fit(X, x).predict(X), expected.predict(X))


def test_word_among_numbers_is_an_error(make_regressor):
    X = pd.DataFrame({"x": ["1.5", "2", "oops", *map(str, range(97))]})
    with pytest.raises(ValueError, match=r"'x' must hold a number; got 'oops' in row 2.*categ"):
        make_regressor().fit(X, np.arange(100))


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ([False, True], [0, 1]),
        ([0, 1], [False, True]),
        (np.array([0.1, 0.7], "f4"), [0.1, 0.7]),
        ([0.1, 0.7], np.array([0.1, 0.7], "f4")),
        (["007", "010"], [7, 10]),
        (["2020-01-31", "2021-02-01"], pd.to_datetime(["2020-01-31", "2021-02-01"])),
    ],
)
def test_levels_match_across_dtypes(make_regressor, trained, given):
    X = pd.DataFrame({"code": np.tile(trained, 20)})
    model = make_regressor(categorical=["code"], n_members=1).fit(X, np.arange(40) % 2)
    assert_array_equal(model.predict(pd.DataFrame({"code": given})), model.predict(X[:2]))
    assert not model.is_outside(pd.DataFrame({"code": given})).any()


@pytest.mark.parametrize("row_count", [1, 100])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, lambda frame: frame.astype(str)])
def test_local_times_are_rejected_after_training_on_zoned_times(make_regressor, convert, row_count):
    times = pd.date_range("2024", periods=100, freq="h", tz="America/New_York")
    model = make_regressor(n_members=1).fit(convert(pd.DataFrame({"at": times})), times.hour)
    zoned = pd.DataFrame({"at": times[:row_count]})
    in_utc = pd.DataFrame({"at": times[:row_count].tz_convert("UTC")})
    assert_array_equal(model.predict(convert(in_utc)), model.predict(zoned))
    with pytest.raises(ValueError, match=r"column 'at' .*with (a time zone|an offset)"):
        model.predict(convert(pd.DataFrame({"at": times[:row_count].tz_localize(None)})))


def test_record_batch_matches_by_name(fitted_regressor, make_sales):
    X, _ = make_sales(20)
    batch = pa.RecordBatch.from_pandas(X[X.columns[::-1]])
    assert_array_equal(fitted_regressor.predict(batch), fitted_regressor.predict(X))


def test_list_in_a_cell_is_located(make_regressor):
    with pytest.raises(TypeError, match="got the type list in column 'tags', row 2"):
        make_regressor().fit(pd.DataFrame({"tags": ["a", "b", ["c"], "a"]}), np.arange(4))


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("order_id", "{0}", True),
        ("guid", "any {0} text", True),
        ("ticket", "INV-{0:05}", True),
        ("hash", "{1:032x}", True),
        ("key", "{1:08x}-0a1b-4c2d-8e3f-{0:012x}", True),
        ("address", "{0} High Street", False),
        ("email", "user{0}@example.org", False),
        ("review", "I would give it {0}", False),
    ],
)
def test_row_identifier_needs_the_name_or_the_form_of_one(name, template, expected):
    hashes = np.random.default_rng(0).integers(2**62, size=100).tolist()
    cells = np.array([template.format(*pair) for pair in enumerate(hashes)], object)
    assert is_row_identifier(read_column(name, cells)) == expected
    assert not is_row_identifier(read_column(name, cells[np.arange(100) % 60]))


def test_rare_levels_are_in_no_file(make_regressor, tmp_path):
    rng = np.random.default_rng(0)
    emails = [f"person{number}@example.org" for number in [*range(490), *[0] * 3, *[1] * 7]]
    teams = ["lone wolf", *rng.choice(["red", "blue"], 499)]
    X, y = pd.DataFrame({"email": emails, "team": teams}), rng.random(500)
    rows = np.r_[:500, 0, 0, 0, 0, 5, 5, 5, 5]  # copies count once
    model = make_regressor().fit(X.iloc[rows], y[rows])
    levels = [column.levels for column in model.schema_.columns]
    assert levels == [["person1@example.org"], ["blue", "red"]]
    model.save(tmp_path / "model")
    export_model(model, tmp_path / "model.onnx")
    for path in tmp_path.iterdir():
        assert path.read_bytes().count(b"@example") == 1
        assert b"lone wolf" not in path.read_bytes()
    new = pd.DataFrame({"email": "new@example.org", "team": ["red", "green"]})
    assert model.is_outside(new).tolist() == [False, True]


def test_missing_value_code_applies_after_loading(tmp_path):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(100) < 0.2, -200, rng.random(100))
    frame = pd.DataFrame({"x": x, "y": rng.random(100) + (x < 0)})
    frame.to_csv(tmp_path / "data.csv", index=False)
    for data in (tmp_path / "data.csv", frame):
        options, path = ReadOptions(missing=["-200"]), tmp_path / "model"
        train_table(data, "y", options=options, refit=False, **SMALL_PARAMETERS).model.save(path)
        coded, missing, low = load(path).predict(pd.DataFrame({"x": [-200, np.nan, -199]}))
        assert coded == missing != low
