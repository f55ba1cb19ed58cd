import subprocess
import sys

import numpy as np
import pytest

from densefit import Network, load_json
from densefit.cli import main


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = Network([3, 4, 2], init="gaussian", seed=0)
    network.save("net.densefit")
    return network


def test_command_writes_each_format_and_accepts_json_input(net, tmp_path, capsys):
    assert main(["export", "net.densefit", "-o", "net.json"]) == 0
    assert main(["export", "net.json", "-o", "net.h", "--prefix", "tiny"]) == 0
    assert main(["export", "net.densefit", "--output", "NET.ONNX"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "Wrote net.json",
        "Wrote net.h: 104 bytes of constants in flash, 32 bytes of arrays on the stack",
        "Wrote NET.ONNX",
    ]
    np.testing.assert_array_equal(load_json("net.json").weights[0], net.weights[0])
    assert "void tiny_predict(" in (tmp_path / "net.h").read_text()


def test_model_from_train_command_exports_to_onnx(tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    rows = (
        f"{n % 7 + n / 100},{'red' if n % 2 else 'blue'},{'odd' if n % 2 else 'even'}"
        for n in range(60)
    )
    (tmp_path / "data.csv").write_text("\n".join(["size,colour,parity", *rows]))
    train_command = "train data.csv --target parity --preset fast --members 1 -o model.densefit"
    assert main(train_command.split()) == 0
    assert main(["export", "model.densefit", "-o", "model.onnx"]) == 0
    feed = {"size": np.array([7.0, np.nan]), "colour": np.array(["red", "blue"], object)}
    labels, _ = onnxruntime.InferenceSession("model.onnx").run(None, feed)
    assert labels.tolist() == ["odd", "even"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.densefit -o net.c", "extension must be one of '.onnx', '.h', '.json'; got '.c'"),
        ("net.densefit -o net.json --prefix a", "prefix is only for a C header"),
        ("net.densefit -o ./net.densefit", "would overwrite the model"),
        ("net.densefit -o nowhere/net.h", "nowhere/net.h: No such file"),
        ("absent -o net.h", "absent: No such file"),
        ("net.densefit", "Missing option"),
    ],
)
def test_invalid_arguments_print_one_line_and_write_nothing(
    net, tmp_path, capsys, arguments, message
):
    assert main(["export", *arguments.split()]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert [file.name for file in tmp_path.iterdir()] == ["net.densefit"]


def test_network_export_needs_no_sklearn_and_only_onnx_needs_the_extra(net):
    script = """
import sys
sys.modules["onnx"] = sys.modules["sklearn"] = None
from densefit.cli import main
print([main(["export", "net.densefit", "-o", name]) for name in ("a.h", "a.json", "a.onnx")])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.splitlines()[-1] == "[0, 0, 1]"
    [line] = result.stderr.splitlines()
    assert 'pip install ".[export]"' in line
