"""Encoded rows in chunks, each of which is a random sample of the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any

from densefit.backends.interface import Dataset, ShouldStop

CHUNK_BYTES = 32 << 20


class Chunks(ABC):
    """A round is `parallelism` consecutive chunks, which train side by side."""

    sizes: list[int]
    parallelism: int

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def round_count(self) -> int:
        return len(self.sizes) // self.parallelism

    def get_indices(self, round_index: int) -> range:
        return range(round_index * self.parallelism, (round_index + 1) * self.parallelism)

    def count_rows(self, round_index: int) -> int:
        return sum(self.sizes[index] for index in self.get_indices(round_index))

    @abstractmethod
    def iterate_rounds(self, rounds: Sequence[int]) -> Generator[tuple[int, Sequence[Any]]]:
        """Yield each round's index, and the handles by which `run_tasks` finds its chunks."""

    @abstractmethod
    def run_tasks[Result](
        self,
        tasks: Sequence[Callable[[Dataset, ShouldStop], Result]],
        handles: Sequence[Any],
        should_stop: ShouldStop,
    ) -> list[Result]:
        """Run a task on each chunk of a round. Raise TaskCancelledError if stopped."""
