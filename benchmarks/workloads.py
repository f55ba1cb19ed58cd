"""The training workloads on which every contender is timed."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating]

L2_PENALTY = 1e-4
"""The objective is the mean loss per row plus ½·L2_PENALTY·Σw²."""


@cache
def load_mnist(directory: Path, row_count: int) -> tuple[Matrix, Matrix]:
    """Return the pixels and one-hot labels of the first `row_count` training images."""
    from densefit.reading.idx import read_idx_folder

    images, _ = read_idx_folder(directory)
    targets = images.one_hot(np.arange(10))
    return images.pixels[:row_count].astype(np.float32), targets[:row_count].astype(np.float32)


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: tuple[int, ...]
    activation: str
    loss: Literal["cross_entropy", "squared_error"]  # with softmax or identity outputs
    optimizer: Literal["adam", "sgd"]
    batch_size: int
    steps_per_epoch: int
    _: KW_ONLY
    dropout: float = 0.0
    dtype: Literal["float32", "float64"] = "float32"
    bfloat16: bool = False  # for matrix product operands; accumulators and weights stay float32
    mnist_directory: Path | None = None  # the data is its first images, instead of random

    @property
    def row_count(self) -> int:
        return self.steps_per_epoch * self.batch_size

    @property
    def learning_rate(self) -> float:
        """Low enough that no contender diverges at any layer width."""
        return min(0.01, 0.3 / max(self.sizes)) if self.optimizer == "sgd" else 0.001

    @property
    def flops_per_step(self) -> int:
        """Counts the forward, delta and gradient products. The input layer has no delta."""
        weight_counts = [fan_in * fan_out for fan_in, fan_out in pairwise(self.sizes)]
        return 2 * self.batch_size * (3 * sum(weight_counts) - weight_counts[0])

    def compute_peak_fraction(self, step_seconds: float, float32_peak_flops: float) -> float:
        """Return achieved FLOP/s over peak FLOP/s. The float64 peak is half the float32 peak."""
        peak_flops = float32_peak_flops * 4 / np.dtype(self.dtype).itemsize
        return self.flops_per_step / step_seconds / peak_flops

    def make_data(self) -> tuple[Matrix, Matrix]:
        """Return inputs and noisy targets (one-hot for classes), so gradients never vanish."""
        if self.mnist_directory:
            return load_mnist(self.mnist_directory, self.row_count)
        rng = np.random.default_rng(0)
        input_count, output_count = self.sizes[0], self.sizes[-1]
        X = rng.standard_normal((self.row_count, input_count), dtype=self.dtype)
        teacher_weights = rng.normal(scale=input_count**-0.5, size=(input_count, output_count))
        noise = rng.normal(scale=0.3, size=(self.row_count, output_count))
        scores = np.tanh(X @ teacher_weights) + noise
        if self.loss == "squared_error":
            return X, scores.astype(self.dtype)
        return X, np.eye(output_count, dtype=self.dtype)[scores.argmax(axis=1)]

    def make_weights(self) -> list[Matrix]:
        """Return Glorot-uniform weights of shape (fan_in, fan_out), for peers that lack them."""
        rng = np.random.default_rng(0)
        return [
            (rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))).astype(self.dtype)
            for shape in pairwise(self.sizes)
        ]


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("online", (21, 32, 3), "tanh", "squared_error", "sgd", 1, 4000),
        Workload("digits30", (784, 30, 10), "sigmoid", "cross_entropy", "sgd", 10, 1000),
        Workload("digits100", (784, 100, 10), "sigmoid", "cross_entropy", "sgd", 10, 1000),
        Workload("small", (16, 32, 32, 1), "tanh", "squared_error", "adam", 32, 500),
        Workload("default", (54, 100, 7), "relu", "cross_entropy", "adam", 200, 100),
        Workload("deep", (64, 256, 256, 256, 1), "relu", "squared_error", "adam", 256, 40),
        Workload("wide", (784, 1024, 1024, 10), "relu", "cross_entropy", "adam", 256, 16),
    ]
}


def create_mnist_workloads(directory: Path) -> dict[str, Workload]:
    """Return the 784-input workloads on real images, a fifth of whose pixels are not zero."""
    base_names = {"mnist30": "digits30", "mnist100": "digits100", "mnist-wide": "wide"}
    return {
        name: replace(WORKLOADS[base_name], name=name, mnist_directory=directory)
        for name, base_name in base_names.items()
    }
