"""One shard's rows of the tables `annotations`, `alarms`, `segments` and `episode_scores`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sensorimotor.methods.monitor.results import ScoredEpisode
from sensorimotor.methods.monitor.segmentation.summaries import find_segments
from sensorimotor_actors.episodes import Spec, to_table

ANNOTATION_COLUMNS = ("z", "s", "surprise", "predicted_action", "concept")
BLAME_TYPE = pa.list_(pa.string())


class ShardTables:
    """Builds the tables of a shard whose rows have `keys`, and whose episodes have `spans` and are `scored`."""

    def __init__(self, spec: Spec, keys: pa.Table, spans: np.ndarray, scored: Sequence[ScoredEpisode]) -> None:
        self.columns = {
            name: np.concatenate([episode.columns[name] for episode in scored]) for name in scored[0].columns
        }
        self._spec = spec
        self._keys = keys
        self._spans = spans
        self._scored = scored
        self._times = keys["time"].to_numpy() if "time" in keys.column_names else np.full(len(keys), np.nan)

    def build_annotations(self, key_columns: pa.Table) -> pa.Table:
        """Return `key_columns`, which has a row for each step, followed by the model's columns."""
        model_columns = to_table({name: self.columns[name] for name in ANNOTATION_COLUMNS if name in self.columns})
        table = pa.table(
            key_columns.columns + model_columns.columns, key_columns.column_names + model_columns.column_names
        )
        alarm = pa.array(self.columns["alarm"]) if "alarm" in self.columns else pa.nulls(len(table), pa.bool_())
        table = table.append_column("alarm", alarm)
        if self._spec.action.kind == "named" and "predicted_action" in self.columns:
            predicted_names = pa.array(self._spec.action.names).take(self.columns["predicted_action"])
            table = table.append_column("predicted_name", predicted_names)
        return table

    def build_segments(self) -> pa.Table:
        """Return a row for each run of steps with one concept."""
        bounds = find_segments(self.columns["concept"], self._spans)
        return self._build_intervals(bounds).add_column(1, "concept", [self.columns["concept"][bounds[:, 0]]])

    def build_alarms(self) -> pa.Table:
        """Return a row for each alarm."""
        located_alarms = [
            (first_row, alarm)
            for first_row, episode in zip(self._spans[:, 0], self._scored, strict=True)
            for alarm in episode.alarms
        ]
        bounds = [(first_row + alarm.start_step, first_row + alarm.end_step) for first_row, alarm in located_alarms]
        table = self._build_intervals(np.array(bounds, int).reshape(-1, 2))
        table = table.add_column(5, "peak", pa.array([alarm.peak for _, alarm in located_alarms], pa.float32()))
        return table.add_column(6, "blame", pa.array([alarm.blame for _, alarm in located_alarms], BLAME_TYPE))

    def build_episode_scores(self) -> pa.Table:
        """Return a row for each episode, without its name."""
        first_rows = self._spans[:, 0]
        results = [episode.result for episode in self._scored if episode.result]
        first_alarm_times = [
            self._times[first_row + episode.alarms[0].start_step] if episode.alarms else np.nan
            for first_row, episode in zip(first_rows, self._scored, strict=True)
        ]
        has_files = "source_file" in self._keys.column_names
        source_files = self._keys["source_file"].take(first_rows) if has_files else pa.nulls(len(results), pa.string())
        return pa.table(
            {
                "episode": self._keys["episode"].take(first_rows),
                "source_file": source_files,
                "step_count": np.diff(self._spans)[:, 0],
                "score": pa.array([result.score for result in results], pa.float64()),
                "status": [result.status for result in results],
                "first_alarm_time": pa.array(first_alarm_times, pa.float64(), from_pandas=True),
                "blame": pa.array([result.blame for result in results], BLAME_TYPE),
                "reason": [result.reason for result in results],
            }
        )

    def _build_intervals(self, bounds: np.ndarray) -> pa.Table:
        """Return the episode, steps, times and file of each interval in `bounds`, of shape (intervals, 2) in rows.

        An interval ends at the time of the next step or, at the end of an episode, one sampling period later.
        """
        starts = bounds[:, 0]
        last_rows = bounds[:, 1] - 1
        steps = self._keys["step"].to_numpy().astype(np.int64)
        episode_ends = self._spans[:, 1] - 1
        next_times = np.roll(self._times, -1)
        next_times[episode_ends] = self._times[episode_ends] + (1 / self._spec.rate if self._spec.rate else 0)
        columns = {
            "episode": self._keys["episode"].take(starts),
            "start_step": steps[starts],
            "end_step": steps[last_rows] + 1,
            "start_time": pa.array(self._times[starts], from_pandas=True),
            "end_time": pa.array(next_times[last_rows], from_pandas=True),
        }
        if "source_file" in self._keys.column_names:
            columns["source_file"] = self._keys["source_file"].take(starts)
        return pa.table(columns)
