"""Heavy libraries are imported only by the interfaces that need them."""

import subprocess
import sys


def test_network_imports_no_file_or_table_library():
    script = """
import sys, densefit
densefit.Network([2, 1]).train([[0, 1]], [1], epochs=1)
print(*sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    modules = set(process.stdout.split())
    assert "densefit.network" in modules, process.stderr
    assert not modules & {"msgspec", "safetensors", "polars", "scipy", "sklearn"}
