"""Fixtures that run exported models, in ONNX Runtime or as compiled C, with an estimator's API."""

import ctypes
import os
import shutil
import subprocess
from itertools import count

import numpy as np
import pytest

from densefit import export_model

STRICT_FLAGS = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion")


class OnnxModel:
    def __init__(self, path):
        onnx = pytest.importorskip("onnx")
        onnxruntime = pytest.importorskip("onnxruntime")
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)

    def run_session(self, X):
        inputs = self.session.get_inputs()
        dtypes = {"tensor(float)": np.float32, "tensor(double)": float, "tensor(string)": object}
        columns = X if isinstance(X, dict) else {"X": X}
        feed = {spec.name: np.asarray(columns[spec.name], dtypes[spec.type]) for spec in inputs}
        return self.session.run(None, feed)

    def predict(self, X):
        return self.run_session(X)[0]

    def predict_proba(self, X):
        return self.run_session(X)[1]


class CModel:
    def __init__(self, path, run_gcc):
        self.header, library = path.read_text("ascii"), path.with_suffix(".so")
        run_gcc("-O1", "-shared", "-fPIC", "-DMODEL_API=", "-xc", path, "-o", library, "-lm")
        self.library = ctypes.CDLL(library)
        self.output_count = int(self.header.split("#define MODEL_OUTPUTS ")[1].split()[0])
        self.input_dtype = np.float64 if "predict(const double" in self.header else np.float32

    def get_string(self, table_name, index):
        function = getattr(self.library, f"model_{table_name}")
        function.restype = ctypes.c_char_p
        text = function(ctypes.c_long(index))
        return None if text is None else text.decode()

    def _convert_rows(self, X):
        return np.ascontiguousarray(X, self.input_dtype)

    def _call_for_each_row(self, name, X):
        c_type = self.header.split(f"model_{name}(")[1].split(", ")[1].split()[0]
        dtype = {"float": np.float32, "double": np.float64, "int": np.intc}[c_type]
        results = np.empty((len(X), self.output_count), dtype)
        for row, result in zip(self._convert_rows(X), results, strict=True):
            getattr(self.library, f"model_{name}")(row.ctypes, result.ctypes)
        return results

    def predict(self, X):
        """Return an array of shape (rows, outputs), or each row's class index."""
        if "long model_predict(" not in self.header:
            return self._call_for_each_row("predict", X)
        self.library.model_predict.restype = ctypes.c_long
        return np.array([self.library.model_predict(row.ctypes) for row in self._convert_rows(X)])

    def predict_proba(self, X):
        return self._call_for_each_row("predict_proba", X)


@pytest.fixture(scope="session")
def run_gcc():
    if shutil.which("gcc") is None or os.name != "posix":
        pytest.skip("needs gcc and POSIX shared libraries to compile the exported header")

    def compile_strictly(*arguments):
        result = subprocess.run(["gcc", *STRICT_FLAGS, *arguments], capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, ""), result.stderr

    return compile_strictly


@pytest.fixture
def export_onnx(tmp_path):
    pytest.importorskip("onnx")

    def export_and_open(model, **options):
        export_model(model, tmp_path / "model.onnx", **options)
        return OnnxModel(tmp_path / "model.onnx")

    return export_and_open


@pytest.fixture
def export_c(tmp_path, run_gcc):
    file_numbers = count()  # the dynamic loader caches libraries by path

    def export_and_open(model, **options):
        path = tmp_path / f"{next(file_numbers)}.h"
        export_model(model, path, prefix="model", **options)
        return CModel(path, run_gcc)

    return export_and_open


@pytest.fixture(params=["export_onnx", "export_c"])
def export_and_load(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def assert_close():
    def assert_within_tolerance(actual, expected):
        """Assert the documented tolerance: 1e-4 of the largest output's magnitude."""
        assert actual.shape == expected.shape
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * abs(expected).max())

    return assert_within_tolerance


@pytest.fixture(scope="session")
def special_strings():
    return [
        'say "hi"',
        "*/ int injected; /*",
        "what??/",
        "??=??(",
        "two\nlines\r",
        "back\\slash\\",
        "naïve 温度 🌡7",
        "%s%n\t\x01a",
        "predict",
        "t0",
    ]
