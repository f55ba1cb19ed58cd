from pathlib import Path

import pytest
from sales_table import SMALL_MODEL_FLAGS, make_sales

import densefit as library
from densefit.estimators.tabular.base import BaseTabular
from densefit.tabular.members import train_member
from densefit.training.progress import ProgressCallback

OPTIONS = ("--target", "revenue", "--members", 2, "--jobs", 1)


@pytest.fixture
def stop_fit(monkeypatch):
    """A function that makes the next run's first or second fit stop, and then raise `error`."""
    fit = BaseTabular.fit

    def schedule_stop(fit_number, error=KeyboardInterrupt):
        fit_numbers, poll_counts = iter(range(1, 9)), iter(range(10_000))

        def fit_and_stop(estimator, *data, **keywords):
            if next(fit_numbers) != fit_number:
                return fit(estimator, *data, **keywords)
            fit(estimator, *data, **keywords | {"cancel": lambda: next(poll_counts) > 20})
            if error:
                raise error
            return estimator

        monkeypatch.setattr(BaseTabular, "fit", fit_and_stop)

    return schedule_stop


@pytest.mark.parametrize("fit_number", [1, 2])
@pytest.mark.parametrize(("error", "exit_code"), [(KeyboardInterrupt, 130), (None, 0)])
def test_stopped_run_saves_a_partial_model_and_resumes_exactly(
    densefit, train, stop_fit, fit_number, error, exit_code
):
    uninterrupted = train(make_sales(), *OPTIONS, "-o", "uninterrupted", "--json").json
    stop_fit(fit_number, error)
    stopped = train(make_sales(), *OPTIONS, "-o", "model")
    assert stopped.exit_code == exit_code
    assert "--resume" in stopped.stderr
    assert library.load("model").complete_ == (fit_number == 2)
    assert (
        "its random_state was 0"
        in train(make_sales(), *OPTIONS, "-o", "model", "--resume", "--seed", 1).stderr
    )
    resumed = train(make_sales(), *OPTIONS, "-o", "model", "--resume", "--json").json
    assert resumed["evaluation"] == uninterrupted["evaluation"]
    assert densefit("predict", "model", "data.csv") == densefit(
        "predict", "uninterrupted", "data.csv"
    )
    assert not Path("model.checkpoint").exists()


def test_interrupt_preserves_existing_model_file(train, regressor_file, stop_fit):
    original_bytes = Path("model").read_bytes()
    stop_fit(1)
    partial_path = Path("model.checkpoint/partial-model")
    assert str(partial_path) in train(make_sales(), *OPTIONS, "-o", "model").stderr
    assert Path("model").read_bytes() == original_bytes
    assert not library.load("model.checkpoint/partial-model").complete_


def test_interrupt_between_fits_saves_the_first_model(train, regressor_file, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("densefit.workflows.table_run.predict_labelled", interrupt)
    assert train(make_sales(), *OPTIONS, "-o", "model").exit_code == 130
    assert library.load("model.checkpoint/partial-model").complete_


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("fit_number", [1, 2])
def test_time_limit_preserves_existing_model_file(train, regressor_file, stop_fit, fit_number):
    original_bytes = Path("model").read_bytes()
    stop_fit(fit_number, None)
    stopped = train(make_sales(), *OPTIONS, "-o", "model", "--json")
    assert (stopped.json["complete"], Path("model").read_bytes()) == (False, original_bytes)
    assert Path(stopped.json["model"]) == Path("model.checkpoint/partial-model")
    assert "kept the earlier model in model" in stopped.stderr
    assert library.load(stopped.json["model"]).n_members_ <= 2
    assert train(make_sales(), *OPTIONS, "-o", "model", "--resume", "--json").json["complete"]
    assert library.load("model").n_members_ == 2
    assert not Path("model.checkpoint").exists()


def test_time_limit_preserves_existing_image_model(densefit, images):
    densefit("train", images, "-o", "model")
    original_bytes = Path("model").read_bytes()
    stopped = densefit("train", images, "-o", "model", "--epochs", 10**7, "--time-limit", 0.1)
    assert f"Saved as {Path('model.checkpoint/partial-model')}" in stopped.text
    assert Path("model").read_bytes() == original_bytes


def test_overwrite_lets_a_partial_model_replace_a_finished_one(train, regressor_file, stop_fit):
    stop_fit(1, None)
    assert train(make_sales(), *OPTIONS, "-o", "model", "--overwrite").exit_code == 0
    assert not library.load("model").complete_


@pytest.mark.parametrize("is_replaced_by_user", [False, True])
def test_partial_model_replaces_only_its_own_predecessor(train, stop_fit, is_replaced_by_user):
    stop_fit(1)
    train(make_sales(), *OPTIONS, "-o", "model")
    if is_replaced_by_user:
        library.Network([2, 1]).save("model")
    previous_bytes = Path("model").read_bytes()
    stop_fit(2, None)
    assert train(make_sales(), *OPTIONS, "-o", "model", "--resume").exit_code == 0
    assert (Path("model").read_bytes() == previous_bytes) == is_replaced_by_user
    assert Path("model.checkpoint/partial-model").exists() == is_replaced_by_user


def test_same_command_without_resume_continues_the_run(train, stop_fit, monkeypatch):
    train(make_sales(), *OPTIONS, "-o", "uninterrupted")
    stop_fit(2)
    train(make_sales(), *OPTIONS, "-o", "model")
    start_step_counts = []

    def record_start(job, *arguments):
        start_step_counts.append(job.start.counters.step_count)
        return train_member(job, *arguments)

    monkeypatch.setattr("densefit.tabular.fitting.train_member", record_start)
    assert "resumed the unfinished run" in train(make_sales(), *OPTIONS, "-o", "model").stderr
    assert len(start_step_counts) <= 2, "the first fit was repeated"
    assert start_step_counts[0] > 0
    assert Path("model").read_bytes() == Path("uninterrupted").read_bytes()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train data.csv --seed 1", "its random_state was 0; got 1"),
        ("train other.csv", "its data fingerprint was"),
        ("train data.csv --no-refit", "in its second fit; got --no-refit"),
        ("train data.csv --stream", "holds an unfinished run"),
        ("tune data.csv --trials 1", "holds an unfinished run"),
    ],
)
def test_other_run_needs_overwrite_to_discard_a_checkpoint(
    densefit, train, stop_fit, command, message
):
    make_sales(seed=1).write_csv("other.csv")
    stop_fit(2)
    train(make_sales(), *OPTIONS, "-o", "model")
    files, arguments = read_files(), [*command.split(), *SMALL_MODEL_FLAGS, *OPTIONS, "-o", "model"]
    refused = densefit(*arguments)
    assert (refused.exit_code, read_files()) == (1, files)
    assert message in refused.stderr
    assert "pass --overwrite" in refused.stderr
    assert densefit(*arguments, "--overwrite", "--target", "absent").exit_code == 1
    assert read_files() == files
    assert densefit(*arguments, "--overwrite", "--json").json["complete"]
    assert not Path("model.checkpoint").exists()


def test_partial_model_of_a_search_is_not_discarded(densefit, regressor_file, stop_fit):
    arguments = ("tune", "data.csv", *SMALL_MODEL_FLAGS, *OPTIONS, "--trials", 1, "-o", "model")
    stop_fit(1, None)
    assert "model.checkpoint" in densefit(*arguments, "--json").json["model"]
    files = read_files()
    assert "holds a stopped run's partial-model" in densefit(*arguments).stderr
    assert read_files() == files


def test_run_that_took_no_step_does_not_block_the_next(train):
    assert train(make_sales(), *OPTIONS, "-o", "model", "--time-limit", 0).exit_code == 1
    assert train(make_sales(seed=1), *OPTIONS, "-o", "model", "--json").json["complete"]


def test_diverged_run_leaves_no_checkpoint(densefit, images):
    options = ("--optimizer", "sgd", "--loss", "squared_error", "--rate", 1e6)
    assert "diverged" in densefit("train", images, "-o", "model", *options).stderr
    assert not Path("model.checkpoint").exists()


def test_damaged_checkpoint_is_kept(train, stop_fit):
    stop_fit(1)
    train(make_sales(), *OPTIONS, "-o", "model")
    Path("model.checkpoint/first-fit").write_bytes(b"damaged")
    files = read_files()
    assert "pass --overwrite" in train(make_sales(), *OPTIONS, "-o", "model").stderr
    assert read_files() == files


def test_file_with_the_run_directory_name_is_kept(train):
    Path("model.checkpoint").write_text("notes")
    assert "which is a file" in train(make_sales(), *OPTIONS, "-o", "model").get_error_line()
    assert Path("model.checkpoint").read_text() == "notes"


@pytest.mark.parametrize("flags", [(), ("--resume",), ("--overwrite",)])
def test_second_run_with_the_same_output_is_refused(densefit, train, monkeypatch, flags):
    results, fit = [], BaseTabular.fit

    def fit_and_start_second_run(estimator, *data, **keywords):
        fit(estimator, *data, **keywords)
        files = read_files()
        results.append(densefit("train", "data.csv", *OPTIONS, "-o", Path.cwd() / "model", *flags))
        assert read_files() == files

    monkeypatch.setattr(BaseTabular, "fit", fit_and_start_second_run)
    assert train(make_sales(), *OPTIONS, "-o", "model").exit_code == 0
    assert [result.exit_code for result in results] == [1, 1]
    assert all("another run is using" in result.stderr for result in results)
    assert library.load("model").complete_


def test_time_limit_before_first_step_is_an_error(train):
    result = train(make_sales(), *OPTIONS, "-o", "model", "--time-limit", 0)
    assert result.exit_code == 1
    assert "ended before the first step" in result.stderr
    assert not Path("model").exists()


def test_images_resume_exactly(densefit, images, monkeypatch):
    def interrupt(callback, state):
        if len(state.history.loss) == 2:
            raise KeyboardInterrupt

    densefit("train", images, "-o", "uninterrupted")
    with monkeypatch.context() as patch:
        patch.setattr(ProgressCallback, "on_epoch_end", interrupt)
        assert densefit("train", images, "-o", "model").exit_code == 130
    assert library.load("model").counters.epoch_count < 30
    assert densefit("train", images, "-o", "model", "--resume").exit_code == 0
    assert (library.load("model").weights[0] == library.load("uninterrupted").weights[0]).all()
    assert not Path("model.checkpoint").exists()
