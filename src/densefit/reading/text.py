"""Decoding a text file, and reading it in blocks of lines."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import chardet

from densefit.reading.schema import ReadOptions, TableError
from densefit.reading.size_limits import read_line

HEAD_BYTES = 1 << 20
_BLOCK_LENGTH = 4 << 20
# Single-byte code pages cannot be distinguished reliably, so only the most common is detected.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def resolve_encoding(path: str, file: IO[bytes], options: ReadOptions) -> str:
    if options.encoding:
        return options.encoding
    file.seek(0)
    head = file.read(HEAD_BYTES) + file.readline(HEAD_BYTES)  # so that it ends between characters
    encoding = chardet.detect(head, max_bytes=len(head) + 1, include_encodings=_ENCODINGS)[
        "encoding"
    ]
    if encoding is None:
        raise TableError(f"{path} is in no known table format; if it is text, pass `encoding`")
    if encoding == "ascii":
        return "utf-8"
    return encoding if encoding.lower().startswith("utf") else options.code_page or encoding


@contextmanager
def open_text(
    file: IO[bytes], encoding: str | None = None, errors: str = "replace"
) -> Iterator[IO[str]]:
    """Decode `file` from its start, with universal newlines, and leave it open.

    Without `encoding`, it must be Unicode that starts with an ASCII character, as JSON does.
    """
    file.seek(0)
    encoding = encoding or json.detect_encoding(file.read(4))
    file.seek(0)
    try:
        stream = io.TextIOWrapper(file, encoding, errors)
    except LookupError:
        raise TableError(f"unknown text encoding {encoding!r}") from None
    try:
        yield stream
    finally:
        if not file.closed:
            stream.detach()


def iterate_line_blocks(
    path: str, file: IO[bytes], encoding: str | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield each block's first line number, and its lines without their line breaks."""
    line_number = 1
    with open_text(file, encoding) as stream:
        while text := stream.read(_BLOCK_LENGTH) + read_line(path, stream):
            lines = text.removesuffix("\n").split("\n")
            yield line_number, lines
            line_number += len(lines)
