"""Progress on standard error: a bar on a terminal, and otherwise a periodic log line."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

LOG_INTERVAL_SECONDS = 15


@dataclass(frozen=True)
class TaskStatus:
    """The progress of a task: `done` of `total` units are complete."""

    done: int
    total: int
    metrics: Mapping[str, float] = field(default_factory=dict)  # During training: `loss`, and its terms.


StatusCallback = Callable[[TaskStatus], None]
Renderer = Callable[[TaskStatus, str], None]
"""Displays a status, followed by a line of details."""


@dataclass(frozen=True)
class ProgressTask:
    """The handle through which a running task reports its progress."""

    report_status: StatusCallback

    def gather_results[Result](self, results: Iterable[tuple[int, Result]], total: int) -> list[Result]:
        """Collect `total` (index, result) pairs, reporting progress for each, and return the results in index order."""
        results_by_index: dict[int, Result] = {}
        self.report_status(TaskStatus(0, total))
        for index, result in results:
            results_by_index[index] = result
            self.report_status(TaskStatus(len(results_by_index), total))
        return [results_by_index[index] for index in range(total)]


@dataclass(frozen=True)
class Progress:
    """A run's progress display. `on_metrics` receives the task's name and each status that has metrics."""

    quiet: bool = False
    on_metrics: Callable[[str, TaskStatus], None] | None = None

    def log_message(self, text: str) -> None:
        """Print `text` to standard error, unless the display is quiet."""
        if not self.quiet:
            print(text, file=sys.stderr, flush=True)

    @contextmanager
    def track_task(self, name: str) -> Iterator[ProgressTask]:
        """Display the progress of the task `name` for the duration of the block, and then log how long it took."""
        start_time = time.monotonic()
        estimator = _RemainingTimeEstimator()
        has_terminal = not self.quiet and sys.stderr.isatty()
        with _open_progress_bar(name) if has_terminal else self._open_progress_log(name) as render:

            def report_status(status: TaskStatus) -> None:
                details = [f"loss {status.metrics['loss']:.4g}"] if "loss" in status.metrics else []
                remaining_seconds = estimator.estimate_seconds(status)
                if remaining_seconds is not None:
                    details.append(f"{timedelta(seconds=remaining_seconds)} remaining")
                render(status, ", ".join(details))
                if status.metrics and self.on_metrics:
                    self.on_metrics(name, status)

            yield ProgressTask(report_status)
        self.log_message(f"{name}: done in {time.monotonic() - start_time:.1f} s")

    @contextmanager
    def _open_progress_log(self, name: str) -> Iterator[Renderer]:
        """Yield a renderer that logs the task `name` at most once every LOG_INTERVAL_SECONDS."""
        last_log_time = time.monotonic()

        def log_status(status: TaskStatus, details: str) -> None:
            nonlocal last_log_time
            if time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
                last_log_time = time.monotonic()
                self.log_message(f"{name}: {status.done:,} of {status.total:,}, {details}".removesuffix(", "))

        self.log_message(f"{name}: started")
        yield log_status


class _RemainingTimeEstimator:
    """Extrapolates the rate since the first status, which for resumed work does not start at 0."""

    def __init__(self) -> None:
        self._initial_status: TaskStatus | None = None
        self._start_time = 0.0

    def estimate_seconds(self, status: TaskStatus) -> int | None:
        """Return the seconds that remain after `status`, or None if no rate has been measured yet."""
        initial_status = self._initial_status
        if initial_status is None or status.done <= initial_status.done or status.total != initial_status.total:
            self._initial_status = status
            self._start_time = time.monotonic()
            return None
        seconds_per_unit = (time.monotonic() - self._start_time) / (status.done - initial_status.done)
        return math.ceil(seconds_per_unit * (status.total - status.done))


@contextmanager
def _open_progress_bar(name: str) -> Iterator[Renderer]:
    """Yield a renderer that draws a transient progress bar for the task `name`."""
    from rich import console, progress

    columns = (
        progress.TextColumn(name, markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as display:
        task_id = display.add_task("", total=None)

        def update_bar(status: TaskStatus, details: str) -> None:
            display.update(task_id, completed=status.done, total=status.total, description=details)

        yield update_bar
