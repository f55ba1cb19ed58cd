"""Compiling and linking the exported C header."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from densefit import MLPClassifier, Network, export_model

PROGRAM = """
#include <stdio.h>
#include "left-wheel.h"
#include "left-wheel.h"
#include "other.h"

int main(void) {
    const float x[LEFT_WHEEL_INPUTS] = {0.5f, -1, 2};
    float a[LEFT_WHEEL_OUTPUTS], b[RIGHT_OUTPUTS];
    left_wheel_predict(x, a);
    right_predict(x, b);
    printf("%.9g %.9g %.9g", a[0], b[0], b[1]);
    return 0;
}
"""


@pytest.mark.parametrize("optimization", ["-O0", "-O3"])
def test_two_headers_link_in_two_translation_units(tmp_path, run_gcc, assert_close, optimization):
    left, right = Network([3, 8, 1], seed=0), Network([3, 4, 2], "tanh", "softmax", seed=1)
    export_model(left, tmp_path / "left-wheel.h")
    export_model(right, tmp_path / "other.h", prefix="right")
    (tmp_path / "main.c").write_text(PROGRAM)
    (tmp_path / "unused.c").write_text('#include "other.h"\n')
    run_gcc(
        optimization, tmp_path / "main.c", tmp_path / "unused.c", "-o", tmp_path / "main", "-lm"
    )
    outputs = np.array(subprocess.check_output(tmp_path / "main").split(), float)
    assert_close(outputs, np.concatenate([net.predict([0.5, -1, 2]) for net in (left, right)]))


@pytest.mark.linux
def test_footprint_matches_compiled_object(tmp_path, run_gcc):
    header, object_file = tmp_path / "net.h", tmp_path / "net.o"
    net = Network([50, *[200] * 5, 10], "tanh", init="gaussian", seed=0)
    footprint = export_model(net, header)
    assert footprint.flash_bytes == sum(array.nbytes for array in net.weights + net.biases)
    assert footprint.stack_bytes == 2 * 200 * 4  # independent of the layer count
    run_gcc(
        "-Os",
        "-fstack-usage",
        "-fno-stack-protector",
        "-DNET_API=",
        "-xc",
        "-c",
        header,
        "-o",
        object_file,
    )
    frame_sizes = re.findall(r"\t(\d+)\t", object_file.with_suffix(".su").read_text())
    assert 0 <= sum(map(int, frame_sizes)) - footprint.stack_bytes < 400
    section_sizes = (
        subprocess.check_output(["size", object_file], text=True).splitlines()[1].split()
    )
    text_size, *writable_sizes = map(int, section_sizes[:3])
    assert 0 < text_size - footprint.flash_bytes < 2000
    assert writable_sizes == [0, 0]
    undefined_symbols = subprocess.check_output(["nm", "-uj", object_file], text=True).split()
    assert set(undefined_symbols) <= {"tanhf", "memcpy", "_GLOBAL_OFFSET_TABLE_"}


@pytest.mark.skipif(shutil.which("avr-gcc") is None, reason="needs avr-gcc")
@pytest.mark.parametrize("language", ["c", "c++"])
def test_constants_stay_in_flash_on_avr(tmp_path, language):
    header, object_file = tmp_path / "net.h", tmp_path / "net.o"
    footprint = export_model(Network([20, 30, 3], "tanh", "softmax"), header)
    command = ["avr-gcc", "-mmcu=atmega328p", "-Os", "-Wall", "-Werror", "-DNET_API=", "-c"]
    command += ["-o", object_file, "-x", language, header]
    subprocess.run(command, check=True)
    listing = subprocess.check_output(["avr-size", "-A", object_file], text=True)
    sizes = {name: int(size) for name, size in re.findall(r"(?m)^\.(\w+)\S* +(\d+)", listing)}
    assert sizes["progmem"] == footprint.flash_bytes
    assert sizes["data"] + sizes["bss"] + sizes.get("rodata", 0) == 0
    export_model(Network([150, 150]), header)
    assert "64 KiB of flash" in subprocess.run(command, capture_output=True, text=True).stderr


def test_classifier_refuses_to_compile_without_nan_support(tmp_path, run_gcc):
    export_model(MLPClassifier(2).partial_fit([[0]], [0], classes=[0, 1]), tmp_path / "net.h")
    with pytest.raises(AssertionError, match="add -fno-finite-math-only"):
        run_gcc("-Ofast", "-fsyntax-only", tmp_path / "net.h")
    run_gcc("-Ofast", "-fno-finite-math-only", "-fsyntax-only", tmp_path / "net.h")


def test_two_models_with_one_prefix_clash(tmp_path, run_gcc):
    for seed, name in enumerate(["a-b.h", "a_b.h"]):
        export_model(Network([1, 1], seed=seed), tmp_path / name)
    with pytest.raises(AssertionError, match="redefinition"):
        run_gcc("-fsyntax-only", "-include", tmp_path / "a-b.h", tmp_path / "a_b.h")


def test_weights_are_exact_with_any_numpy_print_options(export_c):
    net = Network([1, 6])
    net.weights = [[[1 / 3, -16777215, 1e-45, 3.4028235e38, 1e16, 0.1]]]
    with np.printoptions(precision=2, legacy="1.13"):
        np.testing.assert_array_equal(export_c(net).predict([[1]]), net.weights[0])


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("2 wheels.v1.H", "model_2_wheels_v1"),
        ("温度.h", "u6e29_u5ea6"),
        ("+.h", "model"),
        ("_a.h", "a"),
    ],
)
def test_default_prefix_is_derived_from_file_name(tmp_path, name, prefix):
    export_model(Network([1, 1]), tmp_path / name)
    assert f"void {prefix}_predict(" in (tmp_path / name).read_text()


@pytest.mark.parametrize("prefix", ["", "1st", "_a", "a-b", "a\n", "é", 3])
def test_invalid_prefix_is_rejected(tmp_path, prefix):
    with pytest.raises(ValueError, match="prefix must be a letter, then"):
        export_model(Network([1, 1]), tmp_path / "net.h", prefix=prefix)
