import numpy as np

from densefit import Network, load
from densefit.scores import TrainingSummary
from densefit.serialization.contents import read_contents
from densefit.serialization.savable import set_summary


def test_summary_is_saved_until_the_parameters_change(tmp_path):
    first, second, summary = tmp_path / "first", tmp_path / "second", TrainingSummary(7)
    network = Network([2, 3, 1], seed=0)
    set_summary(network, summary)
    network.save(first)
    network = load(first)
    network.save(second)
    assert read_contents(second).summary == summary
    network.train(np.eye(2), [0, 1], epochs=1)
    network.save(second)
    assert read_contents(second).summary is None
