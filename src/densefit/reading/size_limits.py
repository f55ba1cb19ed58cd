"""The limits on a file's size, which turn a crash or a long wait into an error."""

from typing import IO

from densefit.limits import get_available_memory
from densefit.reading.schema import TableError

MAX_LINE_LENGTH = 16 << 20
_MAX_COMPRESSION_RATIO, _MAX_UNCHECKED_BYTES = 500, 32 << 20


def get_memory_budget() -> int:
    """Return the bytes that one table may take. Converting it needs as many again."""
    return get_available_memory() // 2


def check_memory(path: str, byte_count: float, budget: int) -> None:
    if byte_count > budget:
        raise TableError(
            f"{path} needs over {budget >> 20:,} MB, half of the memory that is available"
        )


def check_compression_ratio(path: str, unpacked_bytes: int, packed_bytes: int) -> None:
    if unpacked_bytes > max(_MAX_UNCHECKED_BYTES, packed_bytes * _MAX_COMPRESSION_RATIO):
        raise TableError(
            f"{path} unpacks to over {_MAX_COMPRESSION_RATIO} times its size, which is the limit; "
            "if it is a table, unpack it first"
        )


def read_line[T: (str, bytes)](path: str, stream: IO[T]) -> T:
    line = stream.readline(MAX_LINE_LENGTH + 1)
    if len(line) > MAX_LINE_LENGTH:
        raise TableError(
            f"{path} has a line of over {MAX_LINE_LENGTH >> 20} MB, which is the limit"
        )
    return line


def read_whole_file(path: str, file: IO[bytes], expansion: int) -> bytes:
    """Read `file`, whose content takes `expansion` times its size in memory once it is parsed."""
    file.seek(0)
    data, budget = bytearray(), get_memory_budget()
    while block := file.read(1 << 24):
        data += block
        check_memory(path, len(data) * expansion, budget)
    return bytes(data)
