"""The review page's data for each episode of one trial. The keys are those that `episode_data.js` reads."""

import base64
from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sensorimotor.report import review_migration
from sensorimotor.report.review_encoding import encode_array
from sensorimotor.runs.view import RunView

MAX_EPISODE_ALARMS = 5_000
STATUS_RANKS = {"anomalous": 0, "uncertain": 1}
ALARM_COLUMNS = ("start_step", "end_step", "start_time", "end_time", "peak", "blame")

type Row = dict[str, Any]


class TrialEpisodes:
    """The episodes of `trial`, whose `timeline` table is given. `rows` has their verdicts, the most anomalous first."""

    def __init__(self, view: RunView, trial: int, timeline: pa.Table) -> None:
        self._view = view
        self._trial = trial
        self._timeline = timeline
        self._timeline_rows = _index_episode_rows(timeline)
        self._points = {name: timeline[name].to_numpy() for name in timeline.column_names if name != "source_file"}
        self._source_files = timeline["source_file"].combine_chunks().dictionary_encode()
        verdicts = view.read_table("episode_scores", trial)
        self.rows = verdicts.to_pylist() if verdicts else review_migration.derive_episode_rows(timeline)
        self.rows.sort(key=lambda row: (STATUS_RANKS.get(row["status"], len(STATUS_RANKS)), -row["score"]))
        self._labels = create_episode_labels(self.rows)
        alarms = view.read_table("alarms", trial)
        self._alarms = alarms.sort_by([("episode", "ascending"), ("start_step", "ascending")]) if alarms else None
        self._alarm_rows = _index_episode_rows(self._alarms)

    def build_summary(self, row: Row) -> Row:
        """Return the entry of the episode `row` in the table of episodes."""
        alarm_rows = self._alarm_rows.get(row["episode"], slice(0, 0))
        return {
            "episode": row["episode"],
            "label": self._labels[row["episode"]],
            "sourceFile": row["source_file"],
            "logStart": self._log_start_times.get(row["source_file"]),
            "stepCount": row["step_count"],
            "score": float(np.nan_to_num(row["score"])),
            "status": row["status"],
            "reason": row["reason"],
            "blame": row["blame"],
            "alarmCount": alarm_rows.stop - alarm_rows.start,
            "firstAlarm": self._get_alarm_start(np.arange(alarm_rows.start, alarm_rows.stop)),
            "strongestAlarm": self._get_alarm_start(self._rank_alarms(alarm_rows)),
        }

    def build_timeline(self, episode: int) -> Row | None:
        """Return the plotted points of `episode` as typed arrays, or None if the run stores none."""
        if episode not in self._timeline_rows:
            return None
        dtypes = {"step": "f8", "time": "f8", "source_row": "u4", "surprise": "f4", "concept": "u1"}
        rows = self._timeline_rows[episode]
        arrays = {name: encode_array(self._points[name][rows], dtypes[name]) for name in dtypes if name in self._points}
        files = self._source_files[rows]
        first_points = np.flatnonzero(np.diff(files.indices.to_numpy(), prepend=-1))
        return arrays | {"files": files.take(first_points).to_pylist(), "fileStarts": first_points.tolist()}

    def build_alarms(self, episode: int) -> list[Row] | None:
        """Return the alarms of `episode` in time order. If there are too many, only the strongest are returned."""
        if self._alarms is None or episode not in self._alarm_rows:
            return None
        indices = np.sort(self._rank_alarms(self._alarm_rows[episode])[:MAX_EPISODE_ALARMS])
        alarms = self._alarms.select(ALARM_COLUMNS).take(indices).to_pylist()
        return [alarm | {"peak": round(alarm["peak"], 2)} for alarm in alarms]

    def build_signal_names(self, episode: int) -> Row | None:
        """Return the signals of `episode`, the most relevant first, each with its row in `build_signal_values`."""
        if episode not in self._series_rows:
            return None
        rows = self._series_rows[episode]
        names = self._series_names["signal"][rows]
        columns = self._series_names["column"][rows]
        return {
            "names": names.tolist(),
            "columns": [None if column == name else column for column, name in zip(columns, names, strict=True)],
            "rows": np.argsort(np.argsort(names)).tolist(),
            "totalCount": self._series["signal_count"][rows.start].as_py(),
        }

    def build_signal_values(self, episode: int) -> Row | None:
        """Return the (signals, points) values of `episode`. They are sorted by name, so that trials can share them."""
        if episode not in self._series_rows:
            return None
        rows = self._series_rows[episode]
        order = np.argsort(self._series_names["signal"][rows])
        matrices = {}
        for name in ("value", "expected"):
            values = self._series[name][rows].combine_chunks().flatten().to_numpy(zero_copy_only=False)
            matrices[name] = encode_array(values.reshape(len(order), -1)[order], "f4")
        return matrices

    def build_frames(self, episode: int) -> list[Row] | None:
        """Return the stored frames of `episode` in time order, each with its heat map if it has one."""
        frames = {}
        for moment in sorted(self._moments_with_frames[episode], key=lambda moment: bool(moment.get("heat_map"))):
            frames[moment["step"]] = {
                "step": moment["step"],
                "time": moment["time"],
                "sourceFile": moment["source_file"],
                "sourceRow": moment["source_row"],
                "jpeg": base64.b64encode(moment["jpeg"]).decode(),
                "heatMap": moment.get("heat_map"),
            }
        return [frames[step] for step in sorted(frames)] or None

    def _rank_alarms(self, rows: slice) -> np.ndarray:
        """Return the indices of the alarms in `rows`, from the highest peak to the lowest."""
        peaks = self._alarms["peak"][rows].to_numpy() if self._alarms else np.zeros(0)
        return rows.start + np.argsort(-peaks, kind="stable")

    def _get_alarm_start(self, indices: np.ndarray) -> Row | None:
        """Return the step and the time at which the first of the alarms `indices` starts, or None if there is none."""
        if self._alarms is None or not len(indices):
            return None
        return {name: self._alarms[name][int(indices[0])].as_py() for name in ("start_step", "start_time")}

    @cached_property
    def _series(self) -> pa.Table:
        series = self._view.read_table("signal_series", self._trial)
        if series is None:
            series = review_migration.derive_signal_series(self._view, self._trial, self._timeline)
        return series

    @cached_property
    def _series_rows(self) -> dict[int, slice]:
        return _index_episode_rows(self._series)

    @cached_property
    def _series_names(self) -> dict[str, np.ndarray]:
        return {name: self._series[name].to_numpy() for name in ("signal", "column")}

    @cached_property
    def _moments_with_frames(self) -> dict[int, list[Row]]:
        moments = self._view.read_table("moments", self._trial)
        moments_by_episode = defaultdict(list)
        for moment in moments.to_pylist() if moments else []:
            if moment["jpeg"]:
                moments_by_episode[moment["episode"]].append(moment)
        return moments_by_episode

    @cached_property
    def _log_start_times(self) -> dict[str, float | None]:
        """The time at which the log of each source file starts, if it has a clock."""
        log_starts = self._view.read_table("log_starts", self._trial)
        if log_starts is None:
            log_starts = review_migration.derive_log_starts(self._timeline)
        return {row["source_file"]: row["start_time"] for row in log_starts.to_pylist()}


def create_episode_labels(rows: list[Row]) -> dict[int, str]:
    """Return a distinct label for each episode in `rows`: its own name, or its file, qualified where that repeats."""
    candidates = {}
    for row in rows:
        name = row["name"] or row["source_file"]
        location = name if name == row["source_file"] else f"{name} in {row['source_file']}"
        candidates[row["episode"]] = (name, location)
    name_counts = Counter(name for name, _ in candidates.values())
    location_counts = Counter(location for _, location in candidates.values())
    labels = {}
    for episode, (name, location) in candidates.items():
        if name_counts[name] == 1:
            labels[episode] = name
        else:
            labels[episode] = location if location_counts[location] == 1 else f"{name}, episode {episode}"
    return labels


def _index_episode_rows(table: pa.Table | None) -> dict[int, slice]:
    """Return the rows of each episode in `table`, in which the rows of one episode are adjacent."""
    if not table:
        return {}
    episodes, starts, counts = np.unique(table["episode"].to_numpy(), return_index=True, return_counts=True)
    bounds = zip(episodes.tolist(), starts.tolist(), counts.tolist(), strict=True)
    return {episode: slice(start, start + count) for episode, start, count in bounds}
