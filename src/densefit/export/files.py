"""`export_model`: choose the format by the file's extension, and write it atomically."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from densefit.checks import check_choice
from densefit.export.c_header import CHeader, Footprint, derive_prefix
from densefit.export.model_graph import ModelGraph
from densefit.export.network_json import encode_json
from densefit.export.pipelines import build_model_graph
from densefit.files import PathLike, open_atomic
from densefit.network import Network
from densefit.ops.graph import FloatType
from densefit.serialization.savable import Savable
from densefit.tabular.adapters import get_pipeline
from densefit.tabular.pipeline import TablePipeline


def export_model(
    model: Any,
    path: PathLike,
    *,
    prefix: str | None = None,
    input_dtype: str = "float32",
    quantiles: ArrayLike | None = None,
) -> Footprint | None:
    """Write a model as ONNX, as a C99 header or as JSON.

    Args:
        model: A `Network` or a fitted estimator. An MLP estimator may be inside a scikit-learn
            `Pipeline` of scalers, or a `TransformedTargetRegressor`. JSON holds only a `Network`.
        path: The file to create or replace. Its extension, .onnx, .h or .json, is the format.
        prefix: What the names in a header start with. By default, the file's name.
        input_dtype: `"float32"` or `"float64"`: the type of the inputs and the first layer of a
            `Network` or an MLP estimator, in ONNX and C.
        quantiles: Levels of a `TabularRegressor`'s `predict_quantiles` to export too.

    Returns:
        For a header, the flash and stack that it needs.
    """
    file = Path(path)
    extension = check_choice("the file's extension", file.suffix.lower(), (".onnx", ".h", ".json"))
    is_double = check_choice("input_dtype", input_dtype, ("float32", "float64")) == "float64"
    dtype = np.float64 if is_double else np.float32
    if quantiles is not None and not isinstance(getattr(model, "ensemble_", model), TablePipeline):
        raise ValueError(f"quantiles need a fitted TabularRegressor; got {type(model).__name__}")
    if extension == ".h":
        header = CHeader(
            _build_graph(model, dtype, quantiles),
            derive_prefix(file.stem) if prefix is None else prefix,
        )
        with open_atomic(path) as stream:
            stream.writelines(f"{line}\n".encode("ascii") for line in header.generate_lines())
        return header.footprint
    if prefix is not None:
        raise ValueError(f"prefix is only for a C header (.h); got {prefix!r} for {file.name}")
    if extension == ".onnx":
        data = _encode_onnx(_build_graph(model, dtype, quantiles))
    elif isinstance(model, Network):
        data = encode_json(model)
    else:
        kind = "a tabular model" if isinstance(model, TablePipeline) else type(model).__name__
        raise ValueError(f"JSON holds only a Network; got {kind}. Export to .onnx or .h instead")
    with open_atomic(path) as stream:
        stream.write(data)
    return None


def _build_graph(model: Any, input_dtype: FloatType, quantiles: ArrayLike | None) -> ModelGraph:
    if isinstance(model, Savable | TablePipeline):
        return build_model_graph(get_pipeline(model), input_dtype, quantiles)
    from densefit.export.sklearn_pipelines import build_sklearn_graph  # slow to import

    return build_sklearn_graph(model, input_dtype)


def _encode_onnx(graph: ModelGraph) -> bytes:
    if find_spec("onnx") is None:
        raise ModuleNotFoundError(
            'writing ONNX needs the onnx package; install it with pip install ".[export]"',
            name="onnx",
        )
    from densefit.export.onnx_writer import build_onnx_model

    return bytes(build_onnx_model(graph).SerializeToString())
