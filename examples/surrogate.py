"""Replace a simulator with a small network: fit it, differentiate it, and compile it as C.

The simulator gives the range of a ball that is thrown through air. The last step needs `cc`.
"""

import ctypes
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from scipy.stats import qmc
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from densefit import MLPRegressor, export_model

NAMES = ["speed (m/s)", "angle (degrees)", "drag (1/m)"]
LOWEST, HIGHEST = [10, 15, 0.001], [50, 75, 0.02]
GRAVITY = 9.81


def simulate_range(speed, angle, drag):
    def compute_derivatives(time, state):
        *_, vx, vy = state
        friction = drag * np.hypot(vx, vy)
        return vx, vy, -friction * vx, -friction * vy - GRAVITY

    def get_height(time, state):
        return state[1]

    get_height.terminal, get_height.direction = True, -1
    start = 0, 0, speed * np.cos(np.radians(angle)), speed * np.sin(np.radians(angle))
    return solve_ivp(compute_derivatives, (0, 60), start, events=get_height, rtol=1e-6).y[0, -1]


# A Sobol sequence covers the ranges, corners included, more evenly than random points do.
X_train = qmc.scale(qmc.Sobol(3, rng=0).random(1024), LOWEST, HIGHEST)
X_test = np.random.default_rng(0).uniform(LOWEST, HIGHEST, (300, 3))
y_train, y_test = (np.array([simulate_range(*row) for row in X]) for X in (X_train, X_test))

# Targets without noise need a smooth activation, no penalty, and a rate that decays to zero.
network = MLPRegressor(
    hidden_layer_sizes=(32, 32),
    activation="gelu",
    alpha=0,
    batch_size=32,
    learning_rate="cosine",
    learning_rate_init=0.01,
    max_iter=1500,
    n_iter_no_change=1500,
    random_state=0,
)
warnings.simplefilter("ignore", ConvergenceWarning)  # the schedule is meant to run to its end
model = TransformedTargetRegressor(
    make_pipeline(StandardScaler(), network), transformer=StandardScaler()
).fit(X_train, y_train)
rmse = np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
print(f"Test error: {rmse:.3f} m, or {rmse / y_test.std():.2%} of the standard deviation")

# By the chain rule, a derivative in the data's units is the network's times the scales' ratio.
point, (scaler, fitted) = np.array([30, 35, 0.01]), model.regressor_
gradient = fitted.input_gradient(scaler.transform([point]))[0, 0]
gradient = gradient * model.transformer_.scale_ / scaler.scale_
for name, derivative, step in zip(NAMES, gradient, np.diag(point / 100), strict=True):
    difference = simulate_range(*point + step) - simulate_range(*point - step)
    print(f"d range / d {name}: {derivative:.4g}; simulator: {difference / 2 / step.sum():.4g}")

with tempfile.TemporaryDirectory() as directory:
    header, library = Path(directory, "ball.h"), Path(directory, "ball.so")
    print(f"ball.h needs {export_model(model, header)}")
    flags = ["-O2", "-shared", "-fPIC", "-DBALL_API=", "-x", "c"]
    subprocess.run(["cc", *flags, header, "-o", library, "-lm"], check=True)
    result = np.empty(1)
    ctypes.CDLL(library).ball_predict(point.ctypes, result.ctypes)
print(f"Range in C: {result[0]:.2f} m; simulator: {simulate_range(*point):.2f} m")
