import re

import pytest
from idx_files import MNIST_NAMES, write_idx_directory

import densefit as library


def parse_accuracy(result):
    assert result.exit_code == 0, result.stderr
    return float(re.search(r"^Test accuracy: ([\d.]+)%", result.stdout, re.MULTILINE)[1])


def test_digits_example_exceeds_95_percent_accuracy(densefit):
    result = densefit("train", "--example", "digits")
    assert parse_accuracy(result) > 95
    assert "64-100-10 network on 1,347 images" in result.stdout
    assert len(result.stdout.splitlines()) == 2  # the progress bar is on standard error


def test_one_mnist_epoch_exceeds_93_percent_accuracy(densefit, shared_data):
    assert parse_accuracy(densefit("train", shared_data / "mnist", "--epochs", 1)) > 93


def test_non_contiguous_labels_are_accepted(densefit, tmp_path):
    write_idx_directory(tmp_path, classes=(1, 5, 26))
    result = densefit("train", tmp_path)
    assert parse_accuracy(result) == 100
    assert "12-100-3 network" in result.stdout


@pytest.fixture
def train_weights(densefit, images, monkeypatch):
    """A function that runs the command with some options, and returns the first layer's weights."""
    networks = []
    train = library.Network.train

    def record_call(network, *arguments, **options):
        networks.append(network)
        return train(network, *arguments, **options)

    monkeypatch.setattr(library.Network, "train", record_call)

    def run(*options):
        assert densefit("train", images, "--layers", "5,4", "--epochs", 2, *options).exit_code == 0
        return networks[-1].weights[0].tolist()

    return run


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("--layers", ["5", "6", "5, 4"]),
        ("--activation", ["relu", "tanh", "relu,tanh"]),
        ("--output", ["softmax", "sigmoid"]),
        ("--loss", ["cross_entropy", "squared_error"]),
        ("--init", ["gaussian", "glorot", "he"]),
        ("--optimizer", ["adam", "adamw", "sgd"]),
        ("--rate", [0.01, 0.02]),
        ("--l2", [0, 5]),
        ("--batch", [10, 20]),
        ("--epochs", [1, 2]),
        ("--seed", [0, 1]),
    ],
)
def test_each_option_changes_the_model(train_weights, option, values):
    assert len({str(train_weights(option, value)) for value in values}) == len(values)


def test_weights_are_independent_of_thread_count(train_weights):
    assert train_weights("--jobs", 1) == train_weights("--jobs", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either DATA or --example digits"),
        ("directory --example digits", "either DATA or --example digits"),
        ("--example iris", "digits"),
        ("directory --epoch 3", "--epochs"),
        ("directory --epochs 0", "--epochs"),
        ("directory --batch many", "valid integer"),
        ("directory --optimizer lion", "adamw"),
        ("directory --layers 30,0", "got '30,0'"),
        ("directory --layers 30x20", "got '30x20'"),
        ("directory --l2 -1", "--l2"),
    ],
)
def test_invalid_usage_prints_one_line_error(densefit, arguments, message):
    assert message in densefit("train", *arguments.split()).get_error_line(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--activation rleu", "rleu"),
        ("--output [bold]", "[bold]"),
        ("--loss hinge", "hinge"),
        ("--rate -1", "-1"),
        ("--rate nan", "nan"),
        ("--layers 10000000,10000000", "memory"),
    ],
)
def test_invalid_setting_prints_one_line_error(densefit, images, options, message):
    assert message in densefit("train", images, *options.split()).get_error_line(1)


def test_missing_directory_is_rejected(densefit, tmp_path):
    assert "absent: No such file" in densefit("train", tmp_path / "absent").get_error_line(1)


def test_directory_without_images_is_rejected(densefit, tmp_path):
    assert "lacks train-images-idx3-ubyte" in (
        message := densefit("train", tmp_path).get_error_line(1)
    )
    assert "--target" in message


def test_truncated_image_file_is_rejected(densefit, images):
    file = images / MNIST_NAMES[0]
    file.write_bytes(file.read_bytes()[:100])
    assert f"{file} is truncated" in densefit("train", images).get_error_line(1)


def test_single_class_is_rejected(densefit, tmp_path):
    write_idx_directory(tmp_path, classes=[4])
    assert "every label is 4" in densefit("train", tmp_path).get_error_line(1)


def test_divergence_prints_an_error_and_no_accuracy(densefit, images):
    options = "--loss squared_error --activation identity --optimizer sgd --rate 1000"
    result = densefit("train", images, *options.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert "diverge" in result.stderr.splitlines()[-1].lower()


def test_keyboard_interrupt_exits_130_without_output(densefit, images, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(library.Network, "train", interrupt)
    assert densefit("train", images) == (130, "", "")
