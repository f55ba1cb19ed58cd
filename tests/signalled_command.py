"""Run a command that sends its own process a signal at a chosen moment."""

import os
import signal
import sys
import threading
from pathlib import Path

from densefit.cli import main

_FILE_EVENTS = ("open", "os.rename", "os.remove", "os.rmdir")


def watch_file_operations(on_operation):
    """Call `on_operation(event)` before each operation on a file under the current directory."""
    directory = Path.cwd()

    def audit(event, arguments):
        has_path = event in _FILE_EVENTS and isinstance(arguments[0], str | Path)
        if has_path and Path(arguments[0]).absolute().is_relative_to(directory):
            on_operation(event)

    sys.addaudithook(audit)


def list_file_operations(arguments, connection):
    events = []
    watch_file_operations(events.append)
    assert main(arguments) == 0
    connection.send(events)


def run_until_signal(arguments, signal_number, operation_index, delay):
    """The signal comes `delay` seconds after the start of that file operation."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    indices = iter(range(sys.maxsize))
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal_number))

    def send_signal_if_due(event):
        if next(indices) == operation_index:
            timer.start() if delay else signal.raise_signal(signal_number)

    watch_file_operations(send_signal_if_due)
    os._exit(main(arguments))
