"""The model file of a tabular estimator."""

import json
import pickle
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import densefit
from densefit import ModelFileError
from densefit.serialization.container import read_tree, write_tree

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_regressor_round_trips_through_file_and_pickle(fitted_regressor, make_sales, tmp_path):
    X, _ = make_sales(seed=1)
    fitted_regressor.save(tmp_path / "model")
    for model in (densefit.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted_regressor))):
        assert model.get_params() == fitted_regressor.get_params()
        assert (model.column_kinds_, model.histories_) == (
            fitted_regressor.column_kinds_,
            fitted_regressor.histories_,
        )
        assert_array_equal(model.predict_interval(X), fitted_regressor.predict_interval(X))
        assert_array_equal(model.is_outside(X), fitted_regressor.is_outside(X))


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1]])
def test_classifier_round_trip_preserves_label_types(make_classifier, make_sales, tmp_path, labels):
    X, y = make_sales(100)
    saved = make_classifier(class_weight={labels[0]: 2.0}, categorical=["stock", 0])
    saved.fit(X, np.take(labels, y > 1)).save(tmp_path / "model")
    model = densefit.load(tmp_path / "model")
    assert model.get_params() == saved.get_params()
    assert_array_equal(model.predict(X), saved.predict(X), strict=True)
    assert_array_equal(model.predict_proba(X), saved.predict_proba(X))


@pytest.mark.parametrize("kind", ["classifier", "regressor"])
def test_format1_file_loads_and_predicts(kind):
    model = densefit.load(FIXTURES / f"tabular-{kind}-v1.densefit")
    expected = json.loads((FIXTURES / f"tabular-{kind}-v1.json").read_text())
    X = pd.DataFrame(expected["X"]).astype({"when": "datetime64[s]"})
    outputs = model.predict_proba(X) if kind == "classifier" else model.predict(X)
    assert_allclose(outputs, expected["outputs"], rtol=1e-4, atol=1e-5)


def iterate_key_paths(tree, key_path=()):
    yield key_path
    items = tree.items() if isinstance(tree, dict) else ()
    for key, item in enumerate(tree[:2]) if isinstance(tree, list) else items:
        yield from iterate_key_paths(item, (*key_path, key))


ARRAYS = [np.zeros(0), np.ones(3), np.ones((2, 2), "f4"), np.array(1.0), np.full(1, np.nan)]


@pytest.fixture(scope="module", params=[1, 2], ids=["format 1", "format 2"])
def model_files(request, tmp_path_factory):
    paths = {kind: FIXTURES / f"tabular-{kind}-v1.densefit" for kind in ("classifier", "regressor")}
    if request.param == 2:
        for kind, path in paths.items():
            paths[kind] = tmp_path_factory.mktemp("format2") / kind
            densefit.load(path).save(paths[kind])
    return paths


def load_tree(version, tree, path):
    """Only the current format can be written, so an older tree replaces the file reader's."""
    if version == 2:
        write_tree(path, tree)
        return densefit.load(path)
    with patch("densefit.serialization.contents.read_tree", return_value=(version, tree)):
        return densefit.load(path)


@settings(max_examples=300)
@given(data=st.data(), kind=st.sampled_from(["classifier", "regressor"]))
def test_mutated_record_is_rejected_or_predicts_finite_values(
    tmp_path_factory, model_files, make_sales, data, kind
):
    version, contents = read_tree(model_files[kind])
    *parent_keys, last_key = data.draw(
        st.sampled_from(list(iterate_key_paths(contents["record"]))[1:])
    )
    tree = contents["record"]
    for key in parent_keys:
        tree = tree[key]
    tree[last_key] = data.draw(st.sampled_from([None, -1, 0, 3, 10**12, np.nan, True, [], *ARRAYS]))
    try:
        model = load_tree(version, contents, tmp_path_factory.getbasetemp() / "altered")
    except ModelFileError:
        return
    X, _ = make_sales(3)
    assert np.isfinite(model.predict_proba(X) if kind == "classifier" else model.predict(X)).all()
