"""Classify handwritten digits: python examples/mnist.py DIRECTORY.

DIRECTORY contains the four IDX files of MNIST (LeCun, Cortes and Burges), gzipped or not.
"""

import sys

import numpy as np

from densefit import Adam, Network
from densefit.reading.idx import read_idx_folder

if len(sys.argv) != 2:
    sys.exit(__doc__)

train, test = read_idx_folder(sys.argv[1])
digits = np.unique(train.labels)

net = Network([train.pixels.shape[1], 256, len(digits)], loss="cross_entropy", seed=0)
net.train(
    train.pixels,
    train.one_hot(digits),
    epochs=15,
    batch_size=64,
    optimizer=Adam(),
    dropout=0.2,
    progress=True,
)
print(f"Test accuracy: {test.accuracy(net.predict(test.pixels), digits):.2%}")
