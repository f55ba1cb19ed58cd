"""Preflight checks: the inputs and the device exist, and the outputs are writable."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from densefit.network import Network
from densefit.reading.directories import list_table_files
from densefit.reading.idx import find_idx_files
from densefit.workflows.file_kinds import ResultKind, check_replaceable

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet")


def list_training_files(data: Path | None, test: Path | None) -> list[Path]:
    """Raise if a file does not exist, or is both training and test data."""
    if str(data) == str(test) == "-":
        raise ValueError("standard input can be read only once; got - twice")
    for path in (data, test):
        if path is not None and str(path) != "-":
            path.stat()
    files = [] if data is None else list_table_files(data) if data.is_dir() else [data]
    if test is not None:
        if _is_among(test, files):
            raise ValueError(f"`test` needs rows that are not trained on; got {test} as both")
        files.append(test)
    return files


def check_device(device: str) -> None:
    """Raise DeviceError if this machine lacks the device."""
    Network([1, 1], device=device)


def check_outputs(outputs: Mapping[ResultKind, Path | None], inputs: Iterable[Path | None]) -> None:
    """Reject a path that is unwritable, an input, a file of another kind, or given twice."""
    sources = [file for path in inputs if path is not None for file in _list_files(path)]
    paths = {kind: path for kind, path in outputs.items() if path is not None}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise ValueError(f"each result needs a file of its own; got {[*paths.values()][-1]} twice")
    for kind, path in paths.items():
        if _is_among(path, sources):
            raise ValueError(f"cannot write {path}: it is an input")
        if kind != "predictions" and path.suffix.lower() in _TABLE_SUFFIXES:
            raise ValueError(
                f"cannot write {path}: the extension {path.suffix} is reserved for tables"
            )
        if reason := _find_write_error(path):
            raise ValueError(f"cannot write {path}: {reason}")
        check_replaceable(path, kind)


def _is_among(path: Path, files: Iterable[Path]) -> bool:
    return path.is_file() and any(file.exists() and path.samefile(file) for file in files)


def _list_files(path: Path) -> Iterable[Path]:
    if path.is_dir():
        return find_idx_files(path).values()
    return [Path("/dev/stdin") if str(path) == "-" else path]


def _find_write_error(path: Path) -> str | None:
    if path.is_dir():
        return "it is a directory"
    if path.exists() and not os.access(path, os.W_OK):
        return "it is read-only"
    if path.exists() and not path.is_file():  # a pipe or a device, which is written in place
        return None
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        return error.strerror
    return None
