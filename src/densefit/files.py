"""Write a file so that a kill or a full disk leaves the previous one intact."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

type PathLike = str | os.PathLike[str]


@contextmanager
def open_atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block ends without an exception."""
    path = Path(path)
    if (descriptor := _find_inherited_descriptor(path)) is not None:
        with os.fdopen(os.dup(descriptor), "wb") as stream:
            yield stream
        return
    if path.exists() and not path.is_file():  # a pipe or a device is written in place
        with path.open("wb") as stream:
            yield stream
        return
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    target = path.resolve()  # write through a link, as `open` does
    temporary_path = target.with_name(f".densefit-{os.urandom(8).hex()}.tmp")
    try:
        with temporary_path.open("xb") as stream:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        _replace_file(temporary_path, target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def _replace_file(source: Path, target: Path) -> None:
    """Windows cannot replace a file while a reader or a virus scanner has it open, so retry."""
    for _ in range(100 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.02)
    source.replace(target)


def _find_inherited_descriptor(path: Path) -> int | None:
    """Return the descriptor behind a path such as /dev/stdout, which the shell may append to."""
    is_descriptor_path = path.parent.name == "fd" and path.name.isdecimal()
    for descriptor in [int(path.name)] if is_descriptor_path else [1, 2]:
        with suppress(OSError):
            if (status := path.stat()).st_ino and os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None
