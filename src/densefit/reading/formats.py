"""Opening a table file, with its compression and format detected from its content."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Literal

from densefit.reading.arff import open_arff
from densefit.reading.delimited import open_delimited
from densefit.reading.idx import read_idx_with_labels
from densefit.reading.json_records import open_json
from densefit.reading.libsvm import open_libsvm
from densefit.reading.ndarrays import load_numpy_arrays, open_arrays
from densefit.reading.schema import ReadOptions, TableError
from densefit.reading.source import TableSource
from densefit.reading.text import open_text
from densefit.reading.unpacking import UnpackedFile, open_unpacked, peek_head

# The values appear in messages.
FileFormat = Literal[
    "text", "a workbook", "Parquet", "Arrow IPC", "JSON", "ARFF", "NumPy", "LIBSVM", "IDX"
]

_FORMATS_WITH_TEXT_CELLS: tuple[FileFormat, ...] = (
    "text",
    "a workbook",
    "Parquet",
    "Arrow IPC",
    "JSON",
    "ARFF",
    "NumPy",
)
_FORMATS_BY_OPTION: dict[str, tuple[FileFormat, ...]] = {
    "encoding": ("text", "ARFF"),
    "separator": ("text",),
    "sheet": ("a workbook",),
    "header": ("text", "a workbook"),
    "decimal": _FORMATS_WITH_TEXT_CELLS,
    "date_order": _FORMATS_WITH_TEXT_CELLS,
}
_BINARY_SIGNATURES: dict[FileFormat, bytes] = {
    "Parquet": rb"PAR1",
    "Arrow IPC": rb"ARROW1\0\0|\xff{4}",
    "IDX": rb"\0\0[\x08-\x0e][\x01-\x20]",
    "NumPy": rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{0,200}\.npy",
    "a workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
}
_LIBSVM_FEATURES = (
    r"(?:[ \t]+qid:\d+)?(?:[ \t]+\d+:[-+\d.eE]+)++(?![:,;])(?:[ \t]*(?:\n|#|\Z)|[ \t]+\d+:?\Z)"
)
_TEXT_SIGNATURES: dict[FileFormat, str] = {
    # A leading comment is invalid, but the error should be about JSON.
    "JSON": (
        r'(?:\s*//.*\n)*+(?:\s*(?:\[\s*)?\{\s*(?:"(?:[^"\\]|\\.)*+"\s*:|\})'
        r"|\s*\[\s*(?:\[|[-\d][^\]]*,|\]\s*\Z))"
    ),
    "ARFF": r"(?i)(?:%.*\n|\s)*+@relation\b",
    "LIBSVM": rf"(?:#.*\n|\s|[-+]?[\d.]+(?:[ \t]+qid:\d+)? *\n)*+[-+]?[\d.e+-]+{_LIBSVM_FEATURES}",
}
# Formats that are recognized only to be refused: their signature, and a call that reads them.
_UNSUPPORTED_FORMATS = {
    "a Stata file": (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0", "pandas.read_stata"),
    "an SPSS file": (rb"\$FL[23]@", "pandas.read_spss"),
    "a SAS file": (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "pandas.read_sas"),
    "an SQLite database": (rb"SQLite format 3\0", "pandas.read_sql"),
    "an HDF5 file": (rb"\x89HDF\r\n", "pandas.read_hdf"),
    "a MATLAB file": (rb"MATLAB \d\.\d MAT", "scipy.io.loadmat"),
    "an ORC file": (rb"ORC[\0-\x20].{0,40}\0", "pandas.read_orc"),
    "an Avro file": (rb"Obj\x01", "polars.read_avro"),
    "an R data file": (rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]", "R"),
    "a pickle": (rb"\x80[\x02-\x05]", "pandas.read_pickle, if you trust it,"),
    "HTML": (rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|table)[\s>]", "pandas.read_html"),
    "XML": (rb"(?:\xef\xbb\xbf)?\s*<\?xml ", "pandas.read_xml"),
    "a Markdown code block": (rb"(?:\xef\xbb\xbf)?\s*```", "an editor, delete the ``` lines,"),
    "a tar archive": (rb".{257}ustar[\0 ]", "tar"),
    "a 7z or RAR archive": (rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", "7-Zip"),
}
_MULTILABEL_LIBSVM = re.compile(rf"^\d+(?:,\d+)+{_LIBSVM_FEATURES}", re.MULTILINE)
_SPARSE_FEATURE_PAIR = re.compile(r"\s\d+:[-+\d.eE]+[ \t]+\d+:[-+\d.]")


@contextmanager
def open_source(
    path: str, options: ReadOptions, expected_keys: Collection[str]
) -> Iterator[TableSource]:
    """Open a file, or standard input if `path` is "-".

    `expected_keys` are the `get_name_key` keys of the columns that a model expects, if any.
    They help to detect the header.
    """
    display_path = "standard input" if path == "-" else path
    with _open_file(path, display_path, options) as file:
        if file.is_selected_member:
            options = replace(options, sheet=None)
        file_format = _detect_format(display_path, file.stream, options)
        _check_options(display_path, file_format, options)
        source = _open_format(file_format, display_path, file.stream, options, expected_keys)
        is_sequential = file_format in ("text", "LIBSVM", "ARFF")
        yield replace(source, get_progress=file.get_progress) if is_sequential else source


def _open_format(
    file_format: FileFormat,
    path: str,
    file: IO[bytes],
    options: ReadOptions,
    expected_keys: Collection[str],
) -> TableSource:
    match file_format:
        case "Parquet" | "Arrow IPC":
            from densefit.reading.arrow import open_ipc, open_parquet  # PyArrow is slow to import

            return (open_parquet if file_format == "Parquet" else open_ipc)(path, file)
        case "a workbook":
            from densefit.reading.workbook import open_workbook

            return open_workbook(path, file, options, expected_keys)
        case "IDX":
            return open_arrays(path, read_idx_with_labels(path, file))
        case "NumPy":
            return open_arrays(path, load_numpy_arrays(path, file))
        case "JSON":
            return open_json(path, file)
        case "ARFF":
            return open_arff(path, file, options)
        case "LIBSVM":
            return open_libsvm(path, file, expected_keys)
        case "text":
            return open_delimited(path, file, options, expected_keys)


@contextmanager
def _open_file(path: str, display_path: str, options: ReadOptions) -> Iterator[UnpackedFile]:
    try:
        with open_unpacked(path, display_path, options.sheet) as file:
            yield file
    except OSError as error:
        raise TableError(f"cannot read {display_path}: {error.strerror or error}") from None
    except UnicodeError as error:
        raise TableError(f"{display_path} is corrupt or truncated: {error}") from None


def _detect_format(path: str, file: IO[bytes], options: ReadOptions) -> FileFormat:
    head = peek_head(file)
    for file_format, signature in _BINARY_SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return file_format
    for name, (signature, reader) in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, head, re.DOTALL):
            raise TableError(
                f"{path} is {name}; open it with {reader} and save the table as CSV or Parquet"
            )
    with open_text(io.BytesIO(head)) as stream:
        text = stream.read()
    if options.separator is None and _MULTILABEL_LIBSVM.search(text) and _has_sparse_rows(text):
        raise TableError(
            f"{path} is multilabel LIBSVM; read it with sklearn.datasets.load_svmlight_file"
            "(multilabel=True), and fit an MLPClassifier"
        )
    for file_format, pattern in _TEXT_SIGNATURES.items():
        if re.match(pattern, text) and (options.separator is None or file_format != "LIBSVM"):
            return file_format
    return "text"


def _has_sparse_rows(text: str) -> bool:
    """Distinguishes LIBSVM from a table with a cell such as "1,5 10:30"."""
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("#")]
    return ":" in lines[0] and _SPARSE_FEATURE_PAIR.search(text) is not None


def _check_options(path: str, file_format: FileFormat, options: ReadOptions) -> None:
    """Reject an option that applies neither to this file nor to one in `options.shared_with`."""
    for name, formats in _FORMATS_BY_OPTION.items():
        if getattr(options, name) is None or file_format in formats:
            continue
        if not any(_accepts_option(other, name, options) for other in options.shared_with):
            argument = f"header={options.header}" if name == "header" else name
            raise TableError(
                f"`{argument}` does not apply to {path}, which is {file_format}; omit it"
            )


def _accepts_option(path: str, name: str, options: ReadOptions) -> bool:
    if path == "-" or not Path(path).is_file():  # a pipe can be read only once
        return False
    with _open_file(path, path, options) as file:
        if name == "sheet" and file.is_selected_member:
            return True
        return _detect_format(path, file.stream, options) in _FORMATS_BY_OPTION[name]
