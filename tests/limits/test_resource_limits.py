"""64-bit indexing, and memory use over many fits. `benchmarks/limits.py` has the timings."""

import mmap
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from densefit import SGD, Network

pytestmark = pytest.mark.linux

REPEATED_FITS_SCRIPT = """
import ctypes, gc, numpy as np, psutil
from densefit import SGD, Network
from densefit.backends.cpu.codegen.compiler import get_machine_code

for index in range(1, 1001):
    sizes = [200 + index, 17 + index % 8, 1]
    activation = "relu" if index % 2 else lambda z: z * (1 + index / 1000)  # forces a compile
    X = np.ones((24, sizes[0]), np.float32)
    Network(sizes, activation).train(X, X[:, 0], 1, 24, SGD(0))
    if index in (600, 1000):
        # Count only live heap: not garbage, free pages that malloc keeps, or mapped files.
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        memory = psutil.Process().memory_info()
        print((memory.rss - memory.shared) / 1e6, get_machine_code.cache_info().misses)
"""


def test_input_with_more_than_2_to_the_31_elements():
    """Only the last rows are non-zero. Unwritten pages read as zeros and use no memory."""
    row_count, column_count, last_rows = 2**19 + 77, 4096, slice(-70, None)
    pages = mmap.mmap(-1, 4 * row_count * column_count, mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_HUGEPAGE)
    X = np.frombuffer(pages, np.float32).reshape(row_count, column_count)
    Y = np.zeros((row_count, 1), np.float32)
    X[last_rows], Y[last_rows] = np.random.default_rng(0).normal(size=(70, column_count)), 1
    assert X[: last_rows.start].size > 2**31

    network = Network([column_count, 1], seed=0)
    initial_weights = network.weights[0].copy()
    outputs = network.predict(X)
    assert not outputs[: last_rows.start].any()
    assert_allclose(outputs[last_rows], X[last_rows] @ initial_weights, atol=1e-4)

    network.train(X, Y, 1, row_count, SGD(1.0))
    gradient = X[last_rows].T @ (outputs[last_rows] - 1) / row_count
    assert_allclose(initial_weights - network.weights[0], gradient, rtol=1e-3, atol=1e-8)


def test_repeated_fits_do_not_leak_memory_or_machine_code():
    output = subprocess.check_output([sys.executable, "-c", REPEATED_FITS_SCRIPT])
    rss_growth_megabytes, compile_count = np.diff(np.loadtxt(output.splitlines()), axis=0)[0]
    assert compile_count >= 200
    assert rss_growth_megabytes < 10
