"""The directory beside a model's file that holds its unfinished run."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, Self, get_args

from densefit.errors import CheckpointError, DivergenceError, ModelFileError
from densefit.serialization.checkpoint_file import RetainedPath
from densefit.serialization.container import wrap_load_errors
from densefit.serialization.contents import read_contents
from densefit.serialization.network import NetworkRecord
from densefit.serialization.savable import Savable
from densefit.tabular.checkpoint import EnsembleCheckpoint
from densefit.workflows.file_kinds import check_replaceable, is_stream

Checkpoint = Literal["first-fit", "refit"]
# Only release 0.1.0 writes "first-model". "output-digest" identifies a partial model in `output`.
RunFile = Literal[Checkpoint, "first-model", "partial-model", "output-digest"]


class RunDirectory:
    """A context that locks the run of `output`, and deletes its files once they are not needed.

    A run whose `output` is None or a stream has no directory.
    """

    def __init__(self, output: Path | None, resume: bool = False, overwrite: bool = False) -> None:
        self._output, self._resume, self._overwrite = output, resume, overwrite
        self._path: Path | None = None
        if output is not None and not is_stream(output):
            self._path = output.with_name(f"{output.name}.checkpoint")
        self._cleanup, self._is_finished = ExitStack(), False
        self.diagnostics: list[str] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self._path is not None:
                stack.enter_context(_lock_directory(self._path))
            if self._resume and not self._is_resumable:
                location = f"in {self._path}" if self._path else "without a file as `output`"
                raise ValueError(f"there is no unfinished run to resume {location}")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def get_path(self, name: RunFile) -> Path | None:
        """A checkpoint stays after its fit has finished, until the model is saved."""
        return None if self._path is None else RetainedPath(self._path, name)

    def has_file(self, name: RunFile) -> bool:
        return self._path is not None and (self._path / name).exists()

    def has_progress(self, name: Checkpoint) -> bool:
        path = self.get_path(name)
        return path is not None and path.exists() and _has_training_steps(path)

    @contextmanager
    def start_run(
        self, get_partial_model: Callable[[], Savable | None], can_verify_data: bool = True
    ) -> Iterator[None]:
        """Train and save in this context. On KeyboardInterrupt, it saves the partial model.

        An earlier run continues without `resume` only if `can_verify_data`, which means that a
        checkpoint of any other data would be rejected.
        """
        if not self._resume:
            self._handle_earlier_run(can_verify_data)
        try:
            yield
        except KeyboardInterrupt as interrupt:
            if self._is_finished:
                self._delete_files()
            elif self._path is not None and (model := get_partial_model()) is not None:
                path = self._save_partial_model(model, overwrite=False)
                interrupt.add_note(f"interrupted; saved the partial model as {path}")
            for hint in self._get_resume_hints():
                interrupt.add_note(hint)
            raise
        except DivergenceError:  # a resumed run would diverge at the same step
            self._delete_files("first-fit", "refit", "first-model")
            raise
        except (CheckpointError, ModelFileError) as error:
            raise type(error)(f"{error}. {self._describe_overwrite()}") from None

    def save_model(self, model: Savable, is_complete: bool) -> Path | None:
        """End the run, and return the model's path. A partial model's may not be `output`."""
        path = self._output
        if path is not None and self._path is not None and not is_complete:
            path = self._save_partial_model(model, self._overwrite)
        elif path is not None:
            check_replaceable(path, "a model")  # again, because a run can take hours
            model.save(path)
            self._is_finished = True
            self._delete_files()
        if not is_complete:
            self.diagnostics.append("`time_limit` stopped the training")
            if path != self._output:
                self.diagnostics.append(
                    f"kept the earlier model in {self._output}, and saved the partial model as "
                    f"{path}; `overwrite=True` lets a partial model replace it"
                )
            self.diagnostics += self._get_resume_hints()
        return path

    @property
    def _is_resumable(self) -> bool:
        return any(map(self.has_file, get_args(Checkpoint)))

    def _handle_earlier_run(self, can_verify_data: bool) -> None:
        has_progress = not self._overwrite and any(map(self.has_progress, get_args(Checkpoint)))
        if self._overwrite or not (has_progress or self.has_file("partial-model")):
            self._delete_files()
        elif has_progress and can_verify_data:
            self.diagnostics.append(f"resumed the unfinished run in {self._path}")
        else:
            content = "an unfinished run" if has_progress else "a stopped run's partial-model"
            hint = " `densefit train` continues it with `resume=True`." * has_progress
            raise CheckpointError(
                f"{self._path} holds {content}.{hint} {self._describe_overwrite()}"
            )

    def _describe_overwrite(self) -> str:
        suffix = " in place of `resume=True`" * self._resume
        return f"To discard {self._path} and start a new run, pass `overwrite=True`{suffix}"

    def _get_resume_hints(self) -> list[str]:
        message = f"to continue, repeat the run with `resume=True`, which reads {self._path}"
        return [message] if self._is_resumable else []

    def _save_partial_model(self, model: Savable, overwrite: bool) -> Path:
        """Without `overwrite`, the only model that it replaces is this run's own partial model."""
        assert self._output is not None
        assert self._path is not None
        output, digest_path = self._output, self._path / "output-digest"
        if output.exists() and output.stat().st_size:
            is_own = digest_path.exists() and digest_path.read_bytes() == _compute_digest(output)
            if not (is_own or overwrite):
                model.save(path := self._path / "partial-model")
                return path
        check_replaceable(output, "a model")
        model.save(output)
        self._delete_files("partial-model")
        if self._is_resumable:
            digest_path.write_bytes(_compute_digest(output))
        return output

    def _delete_files(self, *names: RunFile) -> None:
        """By default, all of them. Other files in the directory are the user's, and stay."""
        if self._path is not None:
            for name in names or get_args(RunFile):
                (self._path / name).unlink(missing_ok=True)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Create it if it is absent, and remove it afterwards if it is empty."""
    from filelock import FileLock, Timeout  # slow to import, and only a saved run needs it

    if directory.exists() and not directory.is_dir():
        raise ValueError(
            f"the unfinished run of `output` needs the directory {directory}, which is a file; "
            "move it, or choose another path"
        )
    lock_path = directory / "lock"
    lock = FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(
            f"another run is using {directory}; wait for it to end, or pass another `output`"
        ) from None
    try:
        for path in directory.glob(".densefit-*.tmp"):  # left by a kill during a write
            path.unlink()
        yield
    finally:
        # Before the release, so that it cannot remove a file that the next run has locked.
        with suppress(OSError):  # Windows removes it on release
            lock_path.unlink()
        lock.release()
        with suppress(OSError):  # it is not empty
            directory.rmdir()


def _has_training_steps(checkpoint_path: Path) -> bool:
    """A fit writes its first checkpoint before any step. An unreadable file may hold steps."""
    try:
        contents = read_contents(checkpoint_path)
        with wrap_load_errors(checkpoint_path):
            if contents.kind == "Network":
                return contents.convert_record(NetworkRecord).state.counters.step_count > 0
            checkpoint = contents.convert_record(EnsembleCheckpoint)
    except ModelFileError:
        return True
    return any(checkpoint.finished) or any(checkpoint.running)


def _compute_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
