import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import densefit

# Root ignores file permissions unless it drops its capabilities.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
SCRIPT = """
import os, runpy, sys
assert not any(os.access(path, os.W_OK) for path in (".", "densefit", os.environ["HOME"]))
sys.modules.update(dict.fromkeys(["dask", "distributed", "jax", "onnx"]))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.posix
def test_read_only_install_without_extras_passes_smoke_test(tmp_path):
    home, smoke_test = tmp_path / "home", Path(__file__).with_name("smoke_test.py")
    shutil.copytree(Path(densefit.__file__).parent, home / "densefit")
    subprocess.run(["chmod", "-R", "a-w", home], check=True)
    prefix = UNPRIVILEGED if os.geteuid() == 0 else []
    command = [*prefix, sys.executable, "-c", SCRIPT, smoke_test, tmp_path]
    environment = {"HOME": home, "PATH": os.environ["PATH"]}
    result = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    assert Path(result.stdout.strip()).is_relative_to(home)
