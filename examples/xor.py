"""Learn XOR, the smallest problem that needs a hidden layer."""

import numpy as np

from densefit import Adam, Network

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
Y = np.array([[0], [1], [1], [0]])

net = Network([2, 8, 1], activation="tanh", loss="cross_entropy", seed=0)
net.train(X, Y, epochs=500, batch_size=4, optimizer=Adam(0.05))

for (a, b), (probability,) in zip(X, net.predict(X), strict=True):
    print(f"{a} xor {b} = {probability:.2f}")
