"""Install into empty environments. `make test-install` runs these; they need micromamba."""

import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PYTHON_VERSIONS = re.findall(r"Python :: (3\.\d+)", str(PROJECT["classifiers"]))


def run_process(*command, cwd=ROOT):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that was built from it."""
    dist_directory = tmp_path_factory.mktemp("dist")
    run_process(sys.executable, "-m", "build", "--outdir", dist_directory)
    return dist_directory


@pytest.fixture(scope="module")
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture
def run_smoke_test(tmp_path):
    def install_and_run(python, *requirements):
        environment = tmp_path / "environment"
        bin_directory, packages = environment / "bin", (f"python={python}", "pip")
        run_process("micromamba", "create", "-y", "-p", environment, "-c", "conda-forge", *packages)
        run_process(
            bin_directory / "python", "-I", "-m", "pip", "install", "--no-compile", *requirements
        )
        script = Path(__file__).with_name("smoke_test.py")
        source = run_process(
            bin_directory / "python", "-I", "-W", "error", script, tmp_path, cwd=tmp_path
        )
        assert Path(source.strip()).is_relative_to(environment)
        output = run_process(
            bin_directory / "densefit", "train", "--example", "digits", cwd=tmp_path
        )
        assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) > 95

    return install_and_run


def test_archives_contain_exactly_the_source_files(dist, wheel):
    files = set(
        run_process("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    )
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        assert {name.split("/", 1)[1] for name in sdist.getnames()} == files | {"PKG-INFO"}
    with zipfile.ZipFile(wheel) as archive:
        package = {f"src/{name}" for name in archive.namelist() if ".dist-info/" not in name}
        assert any(name.endswith("/LICENSE") for name in archive.namelist())
    assert package == {name for name in files if name.startswith("src/")}


@pytest.mark.parametrize("python", PYTHON_VERSIONS)
def test_wheel_passes_smoke_test(run_smoke_test, wheel, python):
    run_smoke_test(python, wheel)


def test_git_url_install_passes_smoke_test(run_smoke_test):
    run_smoke_test(PYTHON_VERSIONS[-1], f"git+{ROOT.as_uri()}")


def test_minimum_versions_pass_smoke_test(run_smoke_test, wheel):
    assert PROJECT["requires-python"] == f">={PYTHON_VERSIONS[0]}"
    run_smoke_test(
        PYTHON_VERSIONS[0],
        wheel,
        *(requirement.replace(">=", "==") for requirement in PROJECT["dependencies"]),
    )
