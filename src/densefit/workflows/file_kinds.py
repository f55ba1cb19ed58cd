"""What an existing file holds, so that a result replaces only an earlier result of its kind."""

import re
from pathlib import Path
from typing import Literal

from densefit.errors import ModelFileError
from densefit.serialization.contents import read_contents

type ResultKind = Literal[
    "a model", "predictions", "a report", "an ONNX model", "a C export", "a network in JSON"
]

EXPORT_KINDS: dict[str, ResultKind] = {
    ".onnx": "an ONNX model",
    ".h": "a C export",
    ".json": "a network in JSON",
}
_HEAD_SIZE = 1 << 20  # the header of predictions can list many kept columns first
# Of a file's first bytes. The first that matches decides.
_SIGNATURES = {
    "a model": rb'(?s:.{8})\{"__metadata__":\{"densefit"',
    "an ONNX model": rb"\x08[\x01-\x7f]\x12",
    "a report": rb"(?i:\s*<(?:!doctype )?html)",
    "a C export": rb"/\* Exported by densefit",
    "a network in JSON": rb'\s*\{\s*"(?:sizes|weights|biases|cost|activations|loss)"\s*:\s*[\["]',
    "predictions": rb'(?:\{|.*[,\t])?"?prediction(?:_|":|"?[,\t\r\n])',
    "binary data": rb"[^\0]*\0|\x1f\x8b|BZh[1-9]1AY|\x28\xb5\x2f\xfd",
    "a table or other text": rb".*\n+.",
}
# A file that matches no signature is what its extension says.
_KINDS_BY_EXTENSION = {
    ".csv": "predictions",
    ".tsv": "predictions",
    ".html": "a report",
    ".onnx": "an ONNX model",
    ".densefit": "a model",
}
_DESCRIPTOR_DIRECTORIES = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


def is_stream(path: Path) -> bool:
    """Return whether it is a pipe, a device or a descriptor such as /dev/stdout."""
    return path.exists() and (not path.is_file() or path.parent in _DESCRIPTOR_DIRECTORIES)


def check_replaceable(path: Path, kind: ResultKind) -> None:
    """Raise ValueError if writing a result of this kind would replace a file of another."""
    if not path.exists() or is_stream(path) or not path.stat().st_size:
        return
    if (existing_kind := _detect_kind(path)) != kind:
        raise ValueError(
            f"cannot write {path}: it holds {existing_kind}, not {kind}. Choose another path, or "
            "delete the file"
        )


def _detect_kind(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(_HEAD_SIZE)
    if head.startswith(b"PAR1"):
        head = _read_parquet_header(path) or head
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head):
            return "a checkpoint" if kind == "a model" and _is_checkpoint(path) else kind
    return _KINDS_BY_EXTENSION.get(path.suffix.lower(), "other data")


def _is_checkpoint(path: Path) -> bool:
    try:
        return read_contents(path).checkpoint is not None
    except ModelFileError:  # a damaged model can be replaced
        return False


def _read_parquet_header(path: Path) -> bytes | None:
    """Return the column names as the first lines of a text table, or None if it is damaged."""
    import pyarrow as pa  # slow to import
    import pyarrow.parquet as pq

    try:
        return ",".join(pq.read_schema(path).names).encode() + b"\n..."
    except pa.ArrowException, OSError:
        return None
