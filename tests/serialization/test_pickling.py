"""A pickle names only `densefit.pickling`, so that moving any other module cannot break it."""

import copy
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from network_cases import X, Y, get_state_bytes
from numpy.testing import assert_array_equal, assert_equal

import densefit
from densefit import (
    SGD,
    Adam,
    AdamW,
    CosineDecay,
    LinearDecay,
    MLPClassifier,
    MLPRegressor,
    ModelFileError,
    Network,
    StepDecay,
    TabularClassifier,
    TabularRegressor,
    huber,
    quantile,
)
from densefit.serialization import container
from densefit.serialization.savable import KINDS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FRAME = pd.DataFrame(X, columns=list("abc"))
TABLE = FRAME.assign(colour=["red", "blue"] * 25, day=pd.date_range("2024-01-01", periods=50))
LABELS = np.array(["x", "y", "z"])[X.argmax(axis=1)]
MLP_PARAMS = {"hidden_layer_sizes": 4, "max_iter": 3, "early_stopping": True, "random_state": 0}
TABULAR_PARAMS = {"preset": "fast", "hidden_layer_sizes": [4], "n_members": 2, "random_state": 0}
ESTIMATOR_CASES = {
    "MLPClassifier": (MLPClassifier(**MLP_PARAMS, learning_rate=CosineDecay()), FRAME, LABELS),
    "MLPRegressor": (MLPRegressor(huber(2), activation=np.sin, **MLP_PARAMS), FRAME, Y),
    "TabularClassifier": (TabularClassifier(**TABULAR_PARAMS), TABLE, LABELS),
    "TabularRegressor": (TabularRegressor(**TABULAR_PARAMS), TABLE, Y[:, 0]),
}


def round_trip(value):
    """Check the modules that the pickle names, and return the unpickled value."""
    # Protocol 3 is the latest whose GLOBAL opcode holds the module's name as its argument.
    opcodes = pickletools.genops(pickle.dumps(value, 3))
    modules = {argument.split()[0] for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    assert {name for name in modules if name.startswith("densefit")} == {"densefit.pickling"}
    loaded = pickle.loads(pickle.dumps(value))
    assert type(loaded) is type(value)
    return loaded


@pytest.mark.parametrize(
    "value",
    [
        *(SGD(0.1, 0.9, True), Adam(0.1, 0.8), AdamW(weight_decay=0.5)),
        *(LinearDecay(0.1, 0.2, 7), CosineDecay(floor=0.5), StepDecay(0.5, 3)),
        *(huber(0.3), quantile(0.9)),
    ],
    ids=repr,
)
def test_optimizers_schedules_and_losses_round_trip(value):
    assert round_trip(value) == value


@pytest.mark.parametrize(
    ("activation", "loss"),
    [("relu", quantile(0.2)), (lambda z: z * np.tanh(z), lambda a, y: np.log(np.cosh(a - y)))],
    ids=["built-in", "custom"],
)
def test_network_round_trips_and_continues_training(activation, loss):
    network = Network([3, 4, 2], activation, loss=loss)
    network.note = "an attribute that the user added"
    history = network.train(X, Y, 2, optimizer=AdamW(0.01), validation=(X, Y))
    loaded, trace = round_trip(network), network.backpropagate(X[0], Y[0])
    assert (round_trip(history), loaded.note) == (history, network.note)
    assert_equal(vars(round_trip(trace)), vars(trace))
    assert loaded.train(X, Y, 2, dropout=0.2) == network.train(X, Y, 2, dropout=0.2)
    assert get_state_bytes(loaded) == get_state_bytes(network)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "Network"])
def test_estimator_round_trips_before_and_after_fit(kind, tmp_path):
    template, inputs, y = ESTIMATOR_CASES[kind]
    estimator = round_trip(template).fit(inputs, y)
    estimator.save(tmp_path / "model")
    for source in (estimator, densefit.load(tmp_path / "model", [np.sin])):
        loaded = round_trip(source)
        assert loaded.get_params() == source.get_params()
        assert_array_equal(loaded.predict(inputs), estimator.predict(inputs), strict=True)
    assert estimator.get_params() == template.get_params()


class SubclassedNetwork(Network):
    pass


class DecayingSGD(SGD):
    decay = 0.1


def test_subclass_is_pickled_under_its_own_name():
    network = SubclassedNetwork([3, 2])
    loaded = pickle.loads(pickle.dumps(network))
    assert type(loaded) is SubclassedNetwork
    assert get_state_bytes(loaded) == get_state_bytes(network)


COPIERS = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


@pytest.mark.parametrize("copier", COPIERS, ids=["deepcopy", "pickle"])
class TestCopies:
    def test_non_finite_weights_are_copied_but_not_saved(self, copier, tmp_path):
        network, estimator = Network([3, 2]), MLPRegressor(max_iter=1).fit(X, Y)
        for model, name in ((network, "weights"), (estimator, "coefs_")):
            getattr(model, name)[0][0, :2] = np.nan, np.inf
            assert_array_equal(getattr(copier(model), name)[0], getattr(model, name)[0])
            with pytest.raises(ValueError, match=r"must be finite; got nan in dense0\.weights"):
                model.save(tmp_path / "model")
        assert not (tmp_path / "model").exists()

    def test_optimizer_subclass_is_copied(self, copier):
        network = Network([3, 2])
        network.train(X, Y, 1, optimizer=DecayingSGD(0.1, 0.9))
        copied = copier(network)
        assert copied.optimizer == network.optimizer == DecayingSGD(0.1, 0.9)
        assert copied.train(X, Y, 1) == network.train(X, Y, 1)
        assert get_state_bytes(copied) == get_state_bytes(network)

    def test_results_are_copied_and_give_the_same_report(self, copier, tmp_path):
        result = densefit.train_table(TABLE.assign(y=LABELS), target="y", **TABULAR_PARAMS)
        copied = copier(result)
        assert_array_equal(copied.model.predict_proba(TABLE), result.model.predict_proba(TABLE))
        network = Network([3, 4, 1], lambda z: z * np.tanh(z), loss=huber(2))
        evaluation = densefit.evaluate_model(network, FRAME.assign(y=Y[:, 0]), "y")
        for pair in ((result.evaluation, copied.evaluation), (evaluation, copier(evaluation))):
            pages = []
            for own in pair:
                densefit.write_report(own, tmp_path / "report.html")
                pages.append((tmp_path / "report.html").read_bytes())
            assert pair[0] == pair[1]
            assert pages[0] == pages[1]


def test_file_with_non_finite_weights_is_rejected(tmp_path):
    Network([3, 2]).save(path := tmp_path / "model")
    tree = container.read_tree(path)[1]
    tree["record"]["state"]["parameters"]["dense0.biases"] = np.full(2, np.nan, np.float32)
    container.write_tree(path, tree)
    with pytest.raises(ModelFileError, match=r"must be finite; got nan in dense0\.biases"):
        densefit.load(path)


def test_pickle_of_a_later_format_version_is_rejected(monkeypatch):
    version = container.FORMAT_VERSION + 1
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", version)
        data = pickle.dumps(Network([3, 2]))
    message = f"cannot load a pickled Network: it has format version {version}.*Upgrade densefit"
    with pytest.raises(ModelFileError, match=message):
        pickle.loads(data)
