"""The JAX back end against the CPU back end. Set DENSEFIT_TEST_DEVICE=gpu to test a real GPU.

JAX is imported only inside tests, which run last: once it is initialized, it warns at every fork.
"""

import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from network_cases import cancel_after
from scipy import sparse

import densefit
from densefit import SGD, Adam, AdamW, DeviceError, DivergenceError, Network
from densefit.backends import registry
from densefit.backends.interface import Dataset, never_stop
from densefit.backends.storage import allocate_aligned
from densefit.ops.activations import HIDDEN_ACTIVATIONS
from densefit.training.config import TrainingConfig

pytestmark = pytest.mark.jax

DEVICE = os.environ.get("DENSEFIT_TEST_DEVICE", "jax")
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(150, 9)), np.eye(3)[RNG.integers(0, 3, 150)]
SAMPLE_WEIGHTS = RNG.integers(0, 3, 150)
OPTIONS = {"batch_size": 16, "optimizer": Adam(0.01), "dropout": 0.2, "l2": 0.5}


def create_network(device=DEVICE, sizes=(9, 20, 17, 3), **options):
    options = {"activation": "tanh", "loss": "cross_entropy"} | options
    return Network(sizes, seed=0, device=device, **options)


def assert_close(jax_model, cpu_model, tolerance=1e-4):
    actual = jax_model.model.copy_parameters()
    for name, expected in cpu_model.model.copy_parameters().items():
        np.testing.assert_allclose(actual[name], expected, rtol=tolerance, atol=tolerance)


EVERY_ACTIVATION = {
    "sizes": [9, *[6] * len(HIDDEN_ACTIVATIONS), 3],
    "activation": HIDDEN_ACTIVATIONS,
}
CASES = {
    "dropout and Adam": ({}, OPTIONS),
    "float64": ({"dtype": "float64"}, OPTIONS | {"optimizer": AdamW(0.01), "schedule": "cosine"}),
    "every activation": (EVERY_ACTIVATION, {"optimizer": SGD(0.05, 0.9, nesterov=True)}),
    "weighted rows": (
        {"loss": "poisson"},
        {"optimizer": SGD(0.05), "sample_weight": SAMPLE_WEIGHTS},
    ),
    "tweedie": ({"loss": "tweedie"}, {"optimizer": SGD(0.05)}),
    "custom functions": (
        {"activation": lambda z: np.sin(z), "loss": lambda a, y: np.log(np.cosh(a - y))},
        {"optimizer": SGD(0.01), "batch_size": 1},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_short_run_matches_cpu_backend(case):
    network_options, options = CASES[case]
    tolerance = 1e-10 if case == "float64" else 1e-4
    pair = jax_model, cpu_model = [
        create_network(device, **network_options) for device in (DEVICE, "cpu")
    ]
    for _ in range(2):  # the second call continues with the first call's moments
        actual, expected = (
            network.train(X, Y, 2, validation=(X, Y), **options) for network in pair
        )
    for name in ("loss", "penalty", "validation_loss"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol=tolerance)
    assert_close(jax_model, cpu_model, tolerance)
    assert (
        abs(jax_model.weights[0] - create_network("cpu", **network_options).weights[0]).max() > 1e-3
    )
    assert jax_model.predict(X).dtype == cpu_model.predict(X).dtype
    np.testing.assert_allclose(jax_model.predict(X), cpu_model.predict(X), atol=tolerance)


def test_rows_are_predicted_and_scored_in_blocks():
    jax_model, cpu_model = create_network(), create_network("cpu")
    jax_model.model.backend.block_size = 64
    x, labels = X.astype("f4"), Y.argmax(axis=1).astype("i4")
    for rows in (x, x[:1]):
        actual, expected = (
            network.model.predict(rows, logits=True) for network in (jax_model, cpu_model)
        )
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    dataset = Dataset(x[:149], labels[:149], SAMPLE_WEIGHTS[:149].astype("f4"))
    actual, expected = (
        network.model.backend.compute_gradient(dataset, never_stop)
        for network in (jax_model, cpu_model)
    )
    assert actual[0] == pytest.approx(expected[0], rel=1e-5)
    for name, reference in expected[1].items():
        np.testing.assert_allclose(actual[1][name], reference, atol=1e-4)
    assert jax_model.model.backend.compute_error(dataset, cancel_after(1)) is None
    del dataset
    gc.collect()
    assert not jax_model.model.backend._datasets


def test_float32_matmul_has_full_precision_under_any_jax_configuration():
    import jax

    jax_model, exact = (
        Network([512, 512], device=DEVICE, seed=0),
        Network([512, 512], dtype="float64"),
    )
    exact.weights = jax_model.weights
    x = RNG.normal(size=(256, 512)).astype("f4")
    with (
        jax.default_matmul_precision("bfloat16"),
        jax.enable_x64(True),
        jax.numpy_rank_promotion("raise"),
    ):
        actual = jax_model.predict(x)
        assert jax.config.jax_default_matmul_precision == "bfloat16"
    assert np.linalg.norm(actual - exact.predict(x)) < 3e-6 * np.linalg.norm(actual)
    assert jax_model.model.backend.placement.precision == "highest"


def test_float64_training_does_not_change_jax_configuration():
    import jax

    before, in_callback = dict(jax.config.values), []
    network_options, options = CASES["float64"]
    create_network(**network_options).train(
        X, Y, 1, callback=lambda _: in_callback.append(dict(jax.config.values)), **options
    )
    assert in_callback == [before] == [dict(jax.config.values)]


def test_views_stay_live_between_calls_and_in_callbacks():
    def train_with_edits(network):
        view, observations = network.weights[0], []

        def prune(history):
            observations.append(view.copy())
            view[len(observations)] = 0

        network.train(X, Y, 3, callback=prune, **OPTIONS)
        view *= 0.5
        network.train(X, Y, 1, **OPTIONS)
        return [*observations, view]

    np.testing.assert_allclose(
        train_with_edits(create_network()), train_with_edits(create_network("cpu")), atol=1e-4
    )


def test_weights_are_not_copied_to_the_host_until_read():
    network, observations = create_network(), []
    view, first = network.weights[0], network.weights[0].copy()

    def compare_view():
        observations.append((view == first).all())

    network.train(X, Y, 4, validation=(X, Y), cancel=compare_view, **OPTIONS)
    assert len(observations) > 4
    assert all(observations)
    assert (view != first).any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_callback_that_edits_the_rows_does_not_change_training(dtype):
    """On JAX's CPU back end, an upload without a copy would share an aligned array's memory."""
    x, y = (allocate_aligned(own.size, np.dtype(dtype)).reshape(own.shape) for own in (X, Y))

    def zero_rows(*arguments):
        x[...] = y[...] = 0

    def train_both(callback):
        network = create_network(dtype=dtype)
        x[...], y[...] = X, Y
        history = network.train(x, y, 3, validation=(x, y), callback=callback, **OPTIONS)
        estimator = densefit.MLPRegressor(max_iter=3, random_state=0, device=DEVICE)
        x[...], y[...] = X, Y
        return history, estimator.fit(x, y, cancel=callback).loss_curve_

    assert train_both(zero_rows) == train_both(None)
    assert x.any()


def test_overflow_raises_divergence_error_under_jax_debug_settings():
    import jax

    network = create_network(activation="relu", loss="squared_error")
    with jax.debug_infs(True), jax.debug_nans(True):
        with pytest.raises(DivergenceError):
            network.train(X, Y, 5, optimizer=SGD(1e6))
        # The stack's state starts with infinite lowest errors.
        options = {"preset": "fast", "hidden_layer_sizes": [4], "n_members": 2, "device": DEVICE}
        assert densefit.TabularRegressor(**options).fit(X[:, :2], X[:, 0]).complete_


def test_predict_uploads_the_weights_only_after_they_change(monkeypatch):
    import jax

    uploads, device_put = [], jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda x: uploads.append(x) or device_put(x))
    network = create_network()
    first = network.predict(X)
    np.testing.assert_array_equal(network.predict(X), first)
    assert len(uploads) == 1
    network.weights[0][0] = 0
    assert (network.predict(X) != first).any()
    assert len(uploads) == 2
    network.train(X, Y, 1, optimizer=SGD())
    network.predict(X)
    assert len(uploads) == 2


@pytest.mark.parametrize(("user_value", "expected"), [(None, False), ("true", True)])
def test_gpu_memory_is_not_preallocated_unless_requested(user_value, expected, monkeypatch):
    import jax
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    name, options, local_devices = "XLA_PYTHON_CLIENT_PREALLOCATE", [], jax.local_devices

    def list_devices(backend):  # the first call of which gives these options to the CUDA plug-in
        options.append(generate_pjrt_gpu_plugin_options())
        return local_devices(backend=backend)

    monkeypatch.setattr(jax, "local_devices", list_devices)
    monkeypatch.delenv(name, raising=False)
    if user_value:
        monkeypatch.setenv(name, user_value)
    create_network()
    assert [own["preallocate"] for own in options] == [expected]
    assert os.environ.get(name) == user_value


def test_importing_the_backend_does_not_initialize_a_device():
    script = "import densefit.backends.jax.factory, jax._src.xla_bridge as bridge\n"
    script += "assert not bridge.backends_are_initialized()"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_other_threads_can_read_and_predict_during_a_run(short_calls):
    network, reference = create_network(), create_network()
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(network.train, X, Y, 30, **OPTIONS)
        while not training.done():
            network.predict(X), network.weights, pickle.dumps(network)
    assert training.result() == reference.train(X, Y, 30, **OPTIONS)
    assert_close(network, reference, 0)


def test_cancelled_run_resumes_from_checkpoint_without_recompiling(short_calls, tmp_path):
    from densefit.backends.jax import programs

    uninterrupted, cpu_model, path = create_network(), create_network("cpu"), tmp_path / "run"
    expected = uninterrupted.train(X, Y, 3, **OPTIONS)
    cpu_model.train(X, Y, 3, **OPTIONS)
    step_config = TrainingConfig(3, **OPTIONS).step_config
    program = programs.get_program(
        programs.take_steps, uninterrupted.model.architecture, step_config
    )
    compile_count, stopped, resumed = program._cache_size(), create_network(), create_network()
    assert stopped.train(X, Y, 3, cancel=cancel_after(6), checkpoint=path, **OPTIONS).cancelled
    assert stopped.counters.row_offset == 6 * 16
    history = resumed.train(X, Y, 3, checkpoint=path, **OPTIONS)
    np.testing.assert_allclose(history.loss, expected.loss, rtol=1e-12)
    assert_close(resumed, uninterrupted, 0)
    assert_close(resumed, cpu_model)
    assert program._cache_size() == compile_count > 0


def test_early_stopping_restores_the_best_epoch():
    pair = create_network(), create_network("cpu")
    options = OPTIONS | {"validation": (X[::-1], Y), "early_stopping": 2}
    actual, expected = (network.train(X, Y, 50, **options) for network in pair)
    assert actual.stopped_early
    assert actual.best_epoch == expected.best_epoch
    assert_close(*pair)


def test_divergence_and_interrupt_leave_a_consistent_model():
    network, cpu_model = (
        create_network(device, activation="relu", loss="squared_error")
        for device in (DEVICE, "cpu")
    )
    with pytest.raises(DivergenceError):
        network.train(X, Y, 5, optimizer=SGD(1e6))
    assert_close(network, cpu_model, 0)

    def interrupt():
        if network.counters.epoch_count:
            raise KeyboardInterrupt

    view = network.weights[0]
    with pytest.raises(KeyboardInterrupt):
        network.train(X, Y, 5, optimizer=SGD(0.01), cancel=interrupt)
    cpu_model.train(X, Y, 1, optimizer=SGD(0.01))
    np.testing.assert_allclose(view, cpu_model.weights[0], atol=1e-5)


def test_sparse_input_and_float64_tf32_are_rejected():
    network = create_network()
    for call in (network.predict, partial(network.train, Y=Y)):
        with pytest.raises(ValueError, match="needs dense input; got a sparse matrix"):
            call(sparse.csr_array(X))
    with pytest.raises(ValueError, match='"gpu-tf32" needs float32; got float64'):
        create_network("gpu-tf32", dtype="float64")


def test_missing_gpu_raises_device_error():
    import jax

    if jax.default_backend() == "gpu":
        pytest.skip("this machine has a GPU")
    network = create_network("cpu")
    with pytest.raises(DeviceError, match=r'"gpu" was requested, but .* pip install "\.\[gpu]"'):
        network.device = "gpu"
    assert network.device == "cpu"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"solver": "lbfgs"}, {"early_stopping": True}])
def test_mlp_estimator_matches_cpu_backend(options):
    options = {"hidden_layer_sizes": (7,), "max_iter": 4, "random_state": 0} | options
    jax_model, cpu_model = (
        densefit.MLPClassifier(device=device, **options).fit(X, Y.argmax(axis=1))
        for device in (DEVICE, "cpu")
    )
    np.testing.assert_allclose(jax_model.loss_curve_, cpu_model.loss_curve_, rtol=1e-8)
    np.testing.assert_allclose(jax_model.predict_proba(X), cpu_model.predict_proba(X), atol=1e-8)


def test_tabular_ensemble_trains_as_one_stack_with_unequal_groups(monkeypatch):
    member_counts = []

    def create_stack(device, job, state):
        member_counts.append(len(job.members))
        return registry.create_stack(device, job, state)

    monkeypatch.setattr("densefit.training.stacked.create_stack", create_stack)
    groups, y = np.sqrt(np.arange(150)).astype(int), X[:, 0] + X[:, 1] > 0
    options = {"preset": "fast", "hidden_layer_sizes": [8], "n_members": 3, "random_state": 0}
    jax_model, cpu_model = (
        densefit.TabularClassifier(device=device, **options).fit(X[:, :3], y, groups=groups)
        for device in (DEVICE, "cpu")
    )
    assert member_counts == [3]
    for actual, expected in zip(jax_model.histories_, cpu_model.histories_, strict=True):
        # Only the first epochs: at this learning rate, rounding errors grow quickly.
        np.testing.assert_allclose(actual.validation_loss[:3], expected.validation_loss[:3], 1e-4)
    assert jax_model.score(X[:, :3], y) > 0.9


WITHOUT_JAX_SCRIPT = """
import pickle, sys
sys.modules["jax"] = None
import numpy as np, pytest, densefit
X, Y, expected = np.load("rows.npz").values()
for network in (densefit.load("model"), pickle.load(open("pickle", "rb"))):
    np.testing.assert_allclose(network.predict(X), expected, atol=1e-5)
    with pytest.raises(densefit.DeviceError, match=r'needs JAX.* pip install "[.].(jax|gpu)]"'):
        network.train(X, Y, 1)
    network.device = "cpu"
    assert len(network.train(X, Y, 1).loss) == 1
"""


def test_saved_model_predicts_without_jax(tmp_path):
    network = create_network()
    network.train(X, Y, 1, **OPTIONS)
    network.save(tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps(network))
    np.savez(tmp_path / "rows.npz", X, Y, network.predict(X))
    subprocess.run([sys.executable, "-c", WITHOUT_JAX_SCRIPT], cwd=tmp_path, check=True)
    assert (
        pickle.loads(pickle.dumps(network)).model.backend.placement
        == network.model.backend.placement
    )
