"""Defer signal handlers, such as Ctrl-C's, while a model is half updated."""

import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType

type _Handler = Callable[[int, FrameType | None], object]

# Those that programs commonly handle by raising an exception, or by saving the model.
_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_SIGNALS = [int(number) for number in signal.Signals if number.name in _SIGNAL_NAMES]

# `signal.signal` also replaces the C handler, which may be another library's, such as Polars'.
if sys.platform == "win32":
    _get_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
        ("PyOS_getsig", ctypes.pythonapi)
    )
    _set_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
        ("PyOS_setsig", ctypes.pythonapi)
    )
else:  # PyOS_setsig would drop the handler's flags and mask
    _sigaction = ctypes.PyDLL(None).sigaction
    _SigactionStruct = ctypes.c_uint64 * 32  # opaque; glibc's has 19 words, and macOS's has 2

    def _get_c_handler(number: int) -> object:
        _sigaction(number, None, action := _SigactionStruct())
        return action

    def _set_c_handler(number: int, action: object) -> None:
        _sigaction(number, action, None)


def _set_python_handler(number: int, handler: _Handler) -> None:
    c_handler = _get_c_handler(number)
    try:
        signal.signal(number, handler)
    finally:
        _set_c_handler(number, c_handler)


class SignalDeferral:
    """Within this context, handlers wait from setting `is_deferring` until `resume`."""

    def __init__(self) -> None:
        self.is_deferring = False
        self._pending: list[int] = []
        self._handlers: dict[int, _Handler] = {}

    def __enter__(self) -> SignalDeferral:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    _set_python_handler(number, self._receive)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._receive:  # unless a callback has set another
                _set_python_handler(number, handler)
        self.resume()

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self.is_deferring:
            self._pending.append(number)
        else:
            self._handlers[number](number, frame)

    def run_pending(self) -> None:
        while self._pending:
            number = self._pending.pop(0)
            self._handlers[number](number, None)

    def resume(self) -> None:
        self.is_deferring = False
        if self._pending:
            self.run_pending()
