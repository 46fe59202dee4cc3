"""Write a run's losses and metrics as TensorBoard event files while it runs, in one directory for each trial."""

import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sensorimotor.store.files import StoragePath
from sensorimotor.store.lazy import import_lazily
from sensorimotor.store.progress import TaskStatus

if TYPE_CHECKING:
    from tensorboardX import event_file_writer, summary
    from tensorboardX.proto import event_pb2
else:
    event_file_writer = import_lazily("tensorboardX.event_file_writer")
    event_pb2 = import_lazily("tensorboardX.proto.event_pb2")
    summary = import_lazily("tensorboardX.summary")


class TensorBoardLogger:
    """Writes to `tensorboard/trial-N` under `run_directory`."""

    def __init__(self, run_directory: StoragePath) -> None:
        self._log_directory = run_directory / "tensorboard"
        self._staging_directory = None if run_directory.is_local else tempfile.TemporaryDirectory()
        self._writers: dict[int, Any] = {}

    def log_status(self, trial: int, stage_name: str, status: TaskStatus) -> None:
        """Log each metric in `status` as the scalar `stage_name`/NAME of `trial`."""
        scalars = [summary.scalar(f"{stage_name}/{name}", value) for name, value in status.metrics.items()]
        self._write_events(trial, status.done, scalars)

    def log_results(self, trial: int, settings: Mapping[str, Any], metrics: Mapping[str, float]) -> None:
        """Log the swept `settings` and the final `metrics` of `trial`, for TensorBoard's HParams view."""
        hyperparameters = {
            key: value if isinstance(value, int | float | str) else json.dumps(value) for key, value in settings.items()
        }
        metrics_by_tag = {f"scores/{name.replace(':', '/')}": value for name, value in metrics.items()}
        scalars = [summary.scalar(tag, value) for tag, value in metrics_by_tag.items()]
        self._write_events(trial, 0, [*summary.hparams(hyperparameters, metrics_by_tag), *scalars])

    def close_trial(self, trial: int) -> None:
        """Close the event file of `trial`, if it has one."""
        if trial in self._writers:
            self._writers.pop(trial).close()

    def _write_events(self, trial: int, step: int, summaries: list[Any]) -> None:
        """Append `summaries` to the event file of `trial`. S3 cannot append, so the file is uploaded each time."""
        trial_directory = self._log_directory / f"trial-{trial}"
        if self._staging_directory:
            local_directory = Path(self._staging_directory.name, trial_directory.name)
        else:
            local_directory = Path(trial_directory.location)
        if trial not in self._writers:
            local_directory.mkdir(parents=True, exist_ok=True)
            self._writers[trial] = event_file_writer.EventsWriter(str(local_directory / "events"))
        writer = self._writers[trial]
        for event_summary in summaries:
            writer.write_event(event_pb2.Event(step=step, wall_time=time.time(), summary=event_summary))
        writer.flush()
        if self._staging_directory:
            for file in local_directory.iterdir():
                trial_directory.write_file(file.name, file.read_bytes())
