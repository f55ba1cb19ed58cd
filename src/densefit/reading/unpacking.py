"""Opening a file as a seekable stream, without its compression or its zip archive."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Buffer, Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from densefit.formatting import format_list
from densefit.reading.schema import TableError, match_name
from densefit.reading.size_limits import check_compression_ratio, check_memory, get_memory_budget

ZIP_MAGIC = b"PK\x03\x04"
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18", zstd.open),
}
_DECOMPRESSION_ERRORS = (
    *(EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile),
    RuntimeError,  # zipfile's, for a password or an unknown method
)
# A decompressor starts again for each seek backwards, so these formats are unpacked to disk.
_RANDOM_ACCESS_MAGICS = (ZIP_MAGIC, b"PAR1", b"ARROW1")
_DOCUMENTATION = re.compile(
    r"readme|licen[cs]e|^metadata_|\.(?:md|pdf|names|html?|docx?|rtf|png|jpe?g)$", re.IGNORECASE
)
_MAX_NESTING_DEPTH = 3


@dataclass(frozen=True)
class UnpackedFile:
    """`get_progress` returns the fraction of the file on disk that has been read."""

    stream: IO[bytes]
    get_progress: Callable[[], float]
    is_selected_member: bool


@contextmanager
def open_unpacked(
    path: str, display_path: str, member: str | None = None
) -> Iterator[UnpackedFile]:
    """Open a file, or standard input if `path` is "-". `member` selects a zip archive's file."""
    with ExitStack() as stack:
        packed = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        if path == "-" or not packed.seekable():
            packed = _copy_to_temporary_file(packed, stack)
        size, stream, is_selected = max(packed.seek(0, io.SEEK_END), 1), packed, False
        for _ in range(_MAX_NESTING_DEPTH):
            head = peek_head(stream)
            name = next((n for n, own in _COMPRESSIONS.items() if re.match(own[0], head)), "zip")
            if name != "zip":
                unpacked = _COMPRESSIONS[name][1](_ShortReads(stream))
            elif head.startswith(ZIP_MAGIC):
                with _wrap_decompression_errors(display_path, name):
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    if _is_one_document(archive):
                        _check_document_size(display_path, archive, size)
                        break
                    member_name, is_selected = _select_member(display_path, archive, member)
                    unpacked = archive.open(member_name)
            else:
                break
            checked = _CheckedStream(display_path, name, stack.enter_context(unpacked), packed)
            stream = io.BufferedReader(checked, 1 << 16)
            if peek_head(stream).startswith(_RANDOM_ACCESS_MAGICS):
                stream = _copy_to_temporary_file(stream, stack)
        stream.seek(0)
        yield UnpackedFile(stream, lambda: packed.tell() / size, is_selected)


def peek_head(file: IO[bytes]) -> bytes:
    file.seek(0)
    head = file.read(1 << 16)
    file.seek(0)
    return head


def is_on_disk(stream: object) -> bool:
    """Return whether `stream` reads a file as it is stored, so that seeking is cheap."""
    return isinstance(getattr(stream, "raw", None), io.FileIO)


class _ShortReads:
    """Limits a decompressor's read-ahead, which would understate the compression ratio."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.seek, self.seekable = stream, stream.seek, stream.seekable

    def read(self, byte_count: int) -> bytes:
        return self._stream.read(min(byte_count, 1 << 14))


class _CheckedStream(io.RawIOBase):
    """A decompressor that raises `TableError` on corrupt data and past the compression limit."""

    def __init__(self, path: str, compression: str, unpacked: Any, packed: IO[bytes]) -> None:
        self._path, self._compression = path, compression
        self._unpacked, self._packed = unpacked, packed

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _wrap_decompression_errors(self._path, self._compression):
            return int(self._unpacked.seek(offset, whence))

    def readinto(self, buffer: Buffer) -> int:
        with _wrap_decompression_errors(self._path, self._compression):
            count = self._unpacked.readinto(memoryview(buffer)[: 1 << 20])
        check_compression_ratio(self._path, self._unpacked.tell(), self._packed.tell())
        return int(count)


@contextmanager
def _wrap_decompression_errors(path: str, compression: str) -> Iterator[None]:
    try:
        yield
    except _DECOMPRESSION_ERRORS as error:
        if "password" in str(error):
            raise TableError(f"{path} is password-protected; unpack it first") from None
        raise TableError(f"{path} is a truncated or corrupt {compression} file: {error}") from None


def _is_one_document(archive: zipfile.ZipFile) -> bool:
    """Return whether the archive is itself a workbook or an `.npz` file."""
    names = archive.namelist()
    is_npz = all(name.endswith(".npy") for name in names)
    return is_npz or "[Content_Types].xml" in names or "META-INF/manifest.xml" in names


def _check_document_size(path: str, archive: zipfile.ZipFile, packed_bytes: int) -> None:
    byte_count = sum(member.file_size for member in archive.infolist())
    check_compression_ratio(path, byte_count, packed_bytes)
    check_memory(path, byte_count, get_memory_budget())


def _select_member(path: str, archive: zipfile.ZipFile, query: str | None) -> tuple[str, bool]:
    """Return the name of the archive's table, and whether `query` selected it."""
    paths = [PurePosixPath(member.filename) for member in archive.infolist() if not member.is_dir()]
    paths = [own for own in paths if not own.name.startswith(".")]
    for names in ([own.name for own in paths], [str(own) for own in paths]):
        if query and (name := match_name(names, query)) and names.count(name) == 1:
            return str(paths[names.index(name)]), True
    tables = [str(own) for own in paths if not _DOCUMENTATION.search(own.name)]
    if not tables:
        raise TableError(f"{path} is a zip archive with no table")
    if len(tables) > 1:
        raise TableError(
            f"{path} is a zip archive with several tables, {format_list(tables)}; "
            "select one with `sheet`"
        )
    return tables[0], False


def _copy_to_temporary_file(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """Return a seekable copy, which the system deletes even if the process is killed."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy
