"""Real signals across a whole run lose neither the earlier model nor a finished fit."""

import multiprocessing
import random
import shutil
import signal
from pathlib import Path

import pytest
from sales_table import SMALL_MODEL_FLAGS, make_sales
from signalled_command import list_file_operations, run_until_signal

from densefit import Network, load
from densefit.training.state import TrainState

pytestmark = pytest.mark.posix


def run_process(function, *arguments):
    """Fork it from a server that has done the slow imports. Return the exit code."""
    context = multiprocessing.get_context("forkserver")
    modules = ["densefit.workflows.train_table", "densefit.cli.training_output", "filelock"]
    context.set_forkserver_preload([*modules, "densefit.backends.cpu.backend", "rich.progress"])
    process = context.Process(target=function, args=arguments)
    process.start()
    process.join(120)
    process.kill()
    return process.exitcode


@pytest.fixture(params=["table", "images"])
def arguments(request, densefit, images):
    make_sales().write_csv("data.csv")
    table = ["data.csv", "--target", "revenue", *map(str, SMALL_MODEL_FLAGS)]
    return ["train", *(table if request.param == "table" else [str(images)]), "-o", "model"]


def choose_moments(events):
    """Return a signal, an operation's index and a delay for each trial."""
    renames = [index for index, event in enumerate(events) if event == "os.rename"]
    final_save, rng = renames[-1], random.Random(0)
    moments = [(signal.SIGKILL, index, 0) for index in (*renames[1:], final_save + 1)]
    moments += [(signal.SIGINT, final_save, 0), (signal.SIGINT, final_save + 1, 0)]
    moments.append((signal.SIGTERM, final_save, 0))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        moments.append((number, rng.randrange(len(events)), 0))
        moments.append((number, rng.choice(renames[:-1]), rng.uniform(0.001, 0.1)))
    return moments, renames


def test_signal_at_any_moment_loses_no_work(densefit, arguments, monkeypatch):
    Network([2, 1], seed=0).save("model")
    earlier_bytes, (receiver, sender) = Path("model").read_bytes(), multiprocessing.Pipe(False)
    assert run_process(list_file_operations, arguments, sender) == 0
    expected_bytes, (moments, renames) = Path("model").read_bytes(), choose_moments(receiver.recv())
    ended_epochs, end_epoch = [], TrainState.end_epoch
    monkeypatch.setattr(TrainState, "end_epoch", lambda own: ended_epochs.append(end_epoch(own)))

    for moment in moments:
        number, index, delay = moment
        Path("model").write_bytes(earlier_bytes)
        shutil.rmtree("model.checkpoint", ignore_errors=True)
        exit_code = run_process(run_until_signal, arguments, *moment)
        assert delay or exit_code in (-number, 128 + number), moment
        assert Path("model").read_bytes() in (earlier_bytes, expected_bytes), moment
        if (partial_path := Path("model.checkpoint/partial-model")).exists():
            load(partial_path)
        if Path("model").read_bytes() == earlier_bytes:
            ended_epochs.clear()
            flags = ["--resume"] * (index > renames[0])
            assert densefit(*arguments, *flags).exit_code == 0, moment
            assert Path("model").read_bytes() == expected_bytes, moment
            assert index < renames[-1] or not ended_epochs, moment
            assert not Path("model.checkpoint").exists(), moment
