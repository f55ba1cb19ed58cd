"""Standard output and standard error whose reader may exit early, as `head` does."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

_BROKEN_PIPE_CODES = (errno.EPIPE, errno.EINVAL)  # Windows gives the second


class _TolerantStream:
    """A text stream that discards what it is given once its pipe has no reader."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._redirect_if_broken():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._redirect_if_broken():
            self._stream.flush()

    @contextmanager
    def _redirect_if_broken(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _BROKEN_PIPE_CODES:
                raise
            null_descriptor = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null_descriptor, self._stream.fileno())
            os.close(null_descriptor)


@contextmanager
def ignore_broken_pipes() -> Iterator[None]:
    """Let a command finish and write its files, although nobody reads its messages."""
    stdout, stderr = (stream and _TolerantStream(stream) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield
        print(end="", flush=True)
