"""One step of backpropagation, with numbers small enough to check on paper."""

import numpy as np

from densefit import SGD, Network

LEARNING_RATE = 0.5
x, y = np.array([1.0, -0.5]), np.array([0.8])

net = Network([2, 2, 1], activation="tanh", output="tanh", loss="squared_error", dtype="float64")
net.weights = [np.array([[0.1, -0.2], [0.4, 0.3]]), np.array([[0.5], [-0.6]])]
net.biases = [np.array([0.0, 0.1]), np.array([0.2])]

# Every activation, error and partial derivative for this row. The network is not modified.
trace = net.backpropagate(x, y)
print(trace)

# A weight's gradient is its input activation times the delta of its output unit.
weight, activation, delta = net.weights[1][0, 0], trace.activations[1][0], trace.deltas[1][0]
print("\nThe weight from the first hidden unit to the output")
print(f"  by the rule:    {weight} − {LEARNING_RATE} × {activation:.6f} × {delta:.6f}", end=" ")
print(f"= {weight - LEARNING_RATE * activation * delta:.6f}")

net.train(np.array([x]), np.array([y]), epochs=1, batch_size=1, optimizer=SGD(LEARNING_RATE))
print(f"  after training: {net.weights[1][0, 0]:.6f}")
print(f"The error falls from {trace.total_error:.6f} to {net.backpropagate(x, y).total_error:.6f}")
