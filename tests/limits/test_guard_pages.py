"""Native code makes no out-of-bounds accesses. Each check runs in a subprocess that may crash."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.linux

CASE_COUNT = 21  # each kind of case at each vector width
OUT_OF_BOUNDS_READ_SCRIPT = """
import ctypes, sys
import guard_page_allocator, numpy as np
from densefit import Network

guard_page_allocator.install_allocator().value, byte_offset = map(int, sys.argv[1:])
undersized = np.zeros(9 * 5 - 1, np.float32)
rows = (ctypes.c_float * 5 * 9).from_address(undersized.ctypes.data + byte_offset)
Network([5, 3]).model.predict(np.asarray(rows))  # skips validation; only native code reads it
"""


def run_python(*args):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)


def test_ragged_shapes_stay_in_bounds():
    result = run_python("ragged_shapes.py", 1, CASE_COUNT)
    cases = result.stdout.splitlines()
    assert (result.returncode, len(cases)) == (0, CASE_COUNT), [*cases[-1:], result.stderr]


@pytest.mark.parametrize(("at_end", "byte_offset"), [(1, 0), (0, -4)], ids=["after", "before"])
def test_guard_pages_detect_off_by_one_read(at_end, byte_offset):
    assert (
        run_python("-c", OUT_OF_BOUNDS_READ_SCRIPT, at_end, byte_offset).returncode
        == -signal.SIGSEGV
    )
    assert run_python("-c", OUT_OF_BOUNDS_READ_SCRIPT, 1 - at_end, byte_offset).returncode == 0
