"""Run-time choice between serial and parallel execution of short steps."""

import time
from collections.abc import Callable

_MIN_PROBE_INTERVAL, _MAX_PROBE_INTERVAL = 8, 256  # in multiples of a probe's step count


class ThreadCountTuner:
    """Times steps on one thread and on all threads, and uses the faster mode.

    On distant or busy cores, communication can cost more than parallelism saves, and that can
    change during a run. Both modes give identical results.

    Each cycle has three phases: the current mode for the probe interval, then the other mode to
    warm up, then the other mode to measure it. The interval grows while the current mode wins.
    """

    def __init__(self, probe_step_count: int) -> None:
        self._probe_step_count, self._probe_interval = probe_step_count, _MIN_PROBE_INTERVAL
        self._is_parallel = True
        self._step_durations: list[float] = []  # seconds per step in this cycle's finished phases
        self._phase_step_count, self._phase_seconds = 0, 0.0

    def run(self, count: int, steps_per_unit: int, run_units: Callable[[int, bool], None]) -> None:
        """Run `count` units of work through calls of `run_units(unit_count, is_parallel)`."""
        while count:
            phase = len(self._step_durations)
            phase_length = self._probe_step_count * (1 if phase else self._probe_interval)
            unit_count = min(count, -(-(phase_length - self._phase_step_count) // steps_per_unit))
            start_time = time.perf_counter()
            run_units(unit_count, self._is_parallel == (phase == 0))
            self._phase_seconds += time.perf_counter() - start_time
            self._phase_step_count += unit_count * steps_per_unit
            count -= unit_count
            if self._phase_step_count >= phase_length:
                self._end_phase()

    def _end_phase(self) -> None:
        self._step_durations.append(self._phase_seconds / self._phase_step_count)
        self._phase_step_count, self._phase_seconds = 0, 0.0
        if len(self._step_durations) == 3:
            (current_duration, _, probe_duration), self._step_durations = self._step_durations, []
            if probe_duration < current_duration:
                self._is_parallel, self._probe_interval = not self._is_parallel, _MIN_PROBE_INTERVAL
            else:
                self._probe_interval = min(4 * self._probe_interval, _MAX_PROBE_INTERVAL)
