"""The changelog's migration of pickles: save them with the old release, and load the files."""

import os
import shutil
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import densefit

pytestmark = pytest.mark.install

RELEASE_COMMIT = "3e6fe0a"
X = np.random.default_rng(0).normal(size=(120, 3))
WRITE_PICKLES = """
import pickle
import numpy as np
import densefit
from densefit import *

assert "release" in densefit.__file__
X = np.load("X.npy")
y, labels = X[:, 0] - X[:, 1], np.where(X[:, 0] > 0, "yes", "no")
network = Network([3, 8, 1], seed=0)
network.train(X, y, epochs=5)
tabular = {"preset": "fast", "n_members": 2, "random_state": 0}
for model in (
    network,
    MLPClassifier(max_iter=20, random_state=0).fit(X, labels),
    MLPRegressor(max_iter=20, random_state=0).fit(X, y),
    TabularClassifier(**tabular).fit(X, labels),
    TabularRegressor(**tabular).fit(X, y),
):
    kind = type(model).__name__
    np.save(kind, getattr(model, "predict_proba", model.predict)(X))
    with open(f"{kind}.pickle", "wb") as file:
        pickle.dump(model, file)
"""
MIGRATE_PICKLES = """
import pickle
from pathlib import Path

for path in Path().glob("*.pickle"):
    with path.open("rb") as file:
        pickle.load(file).save(path.with_suffix(".densefit"))
"""


@pytest.fixture(scope="module")
def migrated_directory(tmp_path_factory):
    directory, root = tmp_path_factory.mktemp("migration"), Path(__file__).parents[2]
    if shutil.which("git") is None:
        pytest.skip("needs git")
    archive = subprocess.run(
        ["git", "archive", RELEASE_COMMIT, "src"], cwd=root, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"needs a git checkout that has commit {RELEASE_COMMIT}")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as tar:
        tar.extractall(directory / "release")
    np.save(directory / "X.npy", X)
    environment = os.environ | {"PYTHONPATH": str(directory / "release" / "src")}
    for script in (WRITE_PICKLES, MIGRATE_PICKLES):
        subprocess.run([sys.executable, "-c", script], cwd=directory, env=environment, check=True)
    return directory


@pytest.mark.parametrize(
    "kind", ["Network", "MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor"]
)
def test_migrated_pickle_predicts_as_before(migrated_directory, kind):
    model = densefit.load(migrated_directory / f"{kind}.densefit")
    assert type(model) is getattr(densefit, kind)
    outputs = getattr(model, "predict_proba", model.predict)(X)
    assert_allclose(outputs, np.load(migrated_directory / f"{kind}.npy"), rtol=1e-6, atol=1e-7)
    if kind.endswith("Classifier"):
        assert model.classes_.tolist() == ["no", "yes"]
