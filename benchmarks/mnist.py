"""Two MNIST networks from chapter 3 of Michael Nielsen's "Neural Networks and Deep Learning".

Like the book, this reports the best epoch's test accuracy, which is slightly optimistic.
"""

import argparse
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from densefit import SGD, Network
from densefit.reading.idx import LabelledImages, read_idx_folder

TRAINING_ROW_COUNT = 50_000
DIGITS = np.arange(10)


class MnistConfig(NamedTuple):
    hidden_size: int
    learning_rate: float
    epochs: int


CONFIGS = [
    MnistConfig(30, 0.5, 30),
    MnistConfig(100, 0.1, 60),
]


def train_and_report(
    config: MnistConfig, train: LabelledImages, test: LabelledImages, seed: int
) -> None:
    X, Y = train.pixels[:TRAINING_ROW_COUNT], train.one_hot(DIGITS)[:TRAINING_ROW_COUNT]
    accuracies: list[float] = []
    start = perf_counter()
    net = Network(
        [784, config.hidden_size, 10],
        activation="sigmoid",
        output="sigmoid",
        loss="cross_entropy",
        init="gaussian",
        seed=seed,
    )
    net.train(
        X,
        Y,
        epochs=config.epochs,
        batch_size=10,
        optimizer=SGD(config.learning_rate),
        l2=5.0,
        progress=True,
        callback=lambda _: accuracies.append(test.accuracy(net.predict(test.pixels), DIGITS)),
    )
    print(
        f"784-{config.hidden_size}-10, rate {config.learning_rate}: {max(accuracies):.2%} at epoch "
        f"{np.argmax(accuracies) + 1} of {config.epochs}; "
        f"{perf_counter() - start:.1f} s with testing"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the directory of MNIST's four IDX files")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    train, test = read_idx_folder(args.directory)
    for config in CONFIGS:
        train_and_report(config, train, test, args.seed)


if __name__ == "__main__":
    main()
