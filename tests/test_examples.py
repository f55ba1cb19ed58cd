"""The examples in examples/, the README and the manual all run."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from idx_files import write_idx_directory

from densefit.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
GPU = 'device="gpu"'


@pytest.fixture
def run_example(capsys, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_xor(run_example):
    outputs = [float(line.split()[-1]) for line in run_example("xor.py").splitlines()]
    assert outputs == pytest.approx([0, 1, 1, 0], abs=0.05)


def test_one_step_matches_update_rule(run_example):
    output = run_example("one_step.py")
    by_rule = re.search(r"by the rule: .* = (\S+)", output)[1]
    assert by_rule == re.search(r"after training: (\S+)", output)[1]
    assert float(by_rule) != 0.5


def test_mnist(run_example, tmp_path):
    write_idx_directory(tmp_path)
    assert run_example("mnist.py", tmp_path) == "Test accuracy: 100.00%\n"


@pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler")
@pytest.mark.posix
def test_surrogate(run_example):
    output = run_example("surrogate.py")
    assert float(re.search(r"([\d.]+)% of the standard deviation", output)[1]) <= 0.3
    pairs = re.findall(r": ([-\d.e+]+)(?: m)?; simulator: ([-\d.e+]+)", output)
    actual, expected = zip(*((float(a), float(b)) for a, b in pairs), strict=True)
    assert len(actual) == 4
    assert actual == pytest.approx(expected, rel=0.05)


def iterate_steps(page):
    """Each Python block, and the arguments of each `densefit` command of a shell block."""
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            # Blank lines in front give a traceback the page's own line numbers.
            yield "\n" * text.count("\n", 0, block.start(2)) + code
        else:
            lines = code.replace("\\\n", "").splitlines()
            commands = [line for line in lines if line.startswith("densefit ")]
            yield from (shlex.split(command, comments=True)[1:] for command in commands)


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Run a page's steps in order, in one namespace and an empty directory."""
    monkeypatch.chdir(tmp_path)
    device = f"device={os.environ.get('DENSEFIT_TEST_DEVICE', 'jax')!r}"

    def run(page):
        namespace = {"__name__": "__main__"}
        for step in iterate_steps(page):
            if isinstance(step, str):
                if "import torch" in step and find_spec("torch") is None:
                    continue  # it is in the benchmark extra only
                exec(compile(step.replace(GPU, device), page, "exec"), namespace)
            else:
                assert main(step) == 0, f"densefit {shlex.join(step)}"

    return run


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, id=page.name, marks=[pytest.mark.jax] * (GPU in str([*iterate_steps(page)]))
        )
        for page in PAGES
        if any(iterate_steps(page))
    ],
)
def test_page(run_page, page):
    if page.name == "README.md":  # which reads the reader's own files
        rows = "".join(f"{n % 9},{'AB'[n % 2]},{n % 9 * 2.5 + n % 2 + n / 99}\n" for n in range(99))
        for name in ("sales.csv", "new.csv"):
            Path(name).write_text(f"price,shop,revenue\n{rows}")
    run_page(page)


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("command-line", "export", "files", "model-file")),
        *(f"docs/{name}.md" for name in ("network", "scaling", "scikit-learn", "tabular")),
        pytest.param("docs/gpu.md", marks=pytest.mark.jax),
    ],
)
def test_released_page(run_page, tmp_path, name):
    released = subprocess.run(["git", "show", f"3e6fe0a:{name}"], cwd=ROOT, capture_output=True)
    if released.returncode:
        pytest.skip("needs the git history, with commit 3e6fe0a")
    (tmp_path / "page.md").write_bytes(released.stdout)
    run_page(tmp_path / "page.md")


@pytest.mark.parametrize(
    "block", ["python\nassert answer == 2", "sh\ndensefit inspect \\\n  absent  # comment"]
)
def test_broken_example_fails(run_page, tmp_path, block):
    (tmp_path / "page.md").write_text(f"```python\nanswer = 1\n```\n\n```{block}\n```\n")
    with pytest.raises(AssertionError):
        run_page(tmp_path / "page.md")
