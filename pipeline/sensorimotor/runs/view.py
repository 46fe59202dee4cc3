"""A run's tables as the report reads them: trials grouped by their settings, with confidence intervals over seeds."""

import functools
import json
import math
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.runs.stored import StoredRun
from sensorimotor.store.lazy import import_lazily

if TYPE_CHECKING:
    from scipy import special
else:
    special = import_lazily("scipy.special")

MIN_INTERVAL_SEEDS = 5
"""With fewer seeds, a confidence interval is too wide to inform, so the values themselves are shown."""
MAX_PANELS = 8
TITLE_WIDTH = 26


@dataclass(frozen=True)
class Estimate:
    """The `mean` of a metric's `values`, one for each seed."""

    mean: float
    values: tuple[float, ...]

    @classmethod
    def from_values(cls, values: list[float]) -> Estimate:
        """Return the estimate from `values`."""
        return cls(float(np.mean(values)), tuple(values))

    @property
    def margin(self) -> float:
        """The half-width of the 95% Student's t interval of the mean, or NaN if there is only one value."""
        count = len(self.values)
        if count == 1:
            return math.nan
        return float(special.stdtrit(count - 1, 0.975) * np.std(self.values, ddof=1) / math.sqrt(count))

    def format_value(self, scale: float = 1, unit: str = "") -> str:
        """Return the mean, multiplied by `scale` and followed by `unit`, and how much the seeds differ if they do.

        With fewer than MIN_INTERVAL_SEEDS seeds, that is their values. Otherwise, it is the confidence interval.
        """
        mean_text = format_number(self.mean * scale) + unit
        value_texts = [format_number(value * scale) + unit for value in self.values]
        if len(set(value_texts)) == 1:
            return mean_text
        if len(self.values) < MIN_INTERVAL_SEEDS:
            return f"{mean_text} (mean of {', '.join(value_texts[:-1])} and {value_texts[-1]})"
        return f"{mean_text} ± {format_number(self.margin * scale, 2)}{unit} (95% CI, {len(self.values)} seeds)"

    def format_percent(self) -> str:
        """Return this estimate of a fraction as a percentage."""
        return self.format_value(100, "%")


@dataclass(frozen=True)
class TrialGroup:
    """The finished `trials` that have the swept settings `point`, and so differ only in their seed."""

    point: dict[str, Any]
    trials: list[int]
    metrics: dict[str, Estimate]

    @property
    def label(self) -> str:
        return format_sweep_point(self.point)

    @property
    def caption_suffix(self) -> str:
        """A sentence that names this group, for the caption of a figure that shows no other."""
        return f" Shown for {self.label}." if self.point else ""

    @property
    def title(self) -> str:
        """The label, wrapped to fit above a small subplot."""
        return textwrap.fill(self.label, TITLE_WIDTH)


def format_number(value: float, digit_count: int = 3) -> str:
    """Return `value` with `digit_count` significant digits, or as an integer if it has more digits than that."""
    return f"{value:,.0f}" if abs(value) >= 10**digit_count - 0.5 else f"{value:.{digit_count}g}"


def format_sweep_point(point: Mapping[str, Any]) -> str:
    """Return the swept settings `point` as text, without their section names: `p_obj 0.1, alpha 0.01`."""
    values = {key: format(value, "g") if isinstance(value, float) else value for key, value in point.items()}
    return ", ".join(f"{key.partition('.')[2]} {value}" for key, value in values.items())


def is_unix_time(time: float) -> bool:
    """Return whether `time`, in seconds, is plausible as a Unix timestamp: between the years 1973 and 2286."""
    return 1e8 < time < 1e10


def format_timestamp(time: float, step: int) -> str:
    """Return `time` in seconds, or as a UTC date if it is a Unix timestamp. If it is missing, return `step`."""
    if time is None or math.isnan(time):
        return f"step {step:,}"
    if not is_unix_time(time):
        return f"{time:,.2f} s"
    timestamp = datetime.fromtimestamp(time, UTC)
    return f"{timestamp:%Y-%m-%d %H:%M:%S}.{timestamp.microsecond // 10_000:02d} UTC"


class RunView:
    """The trial `groups` of `run`, and cached access to its settings and its small tables."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self._metrics_by_trial = defaultdict[int, dict[str, float]](dict)
        for row in run.read_table("metrics").to_pylist():
            self._metrics_by_trial[row["trial"]][row["name"]] = row["value"]
        self.groups = [self._create_group(point, trials) for point, trials in _group_trials(run)]
        self.read_settings = functools.cache(run.read_settings)
        self._read_whole_table = functools.cache(run.read_table)
        self._table_names = set(run.table_names)

    def _create_group(self, point: dict[str, Any], trials: list[int]) -> TrialGroup:
        values_by_metric = defaultdict(list)
        for trial in trials:
            for name, value in self._metrics_by_trial[trial].items():
                values_by_metric[name].append(value)
        metrics = {name: Estimate.from_values(values) for name, values in values_by_metric.items()}
        return TrialGroup(point, trials, metrics)

    def select_trial(self, trial: int) -> TrialGroup:
        """Return a group that holds only the finished `trial`."""
        return self._create_group(next(group.point for group in self.groups if trial in group.trials), [trial])

    def list_varied_settings(self) -> list[str]:
        """Return the dotted keys of the settings that differ between the groups."""
        keys = self.groups[0].point if self.groups else {}
        return [key for key in keys if len({group.point[key] for group in self.groups}) > 1]

    def list_trials_with_rows(self, table_name: str) -> list[int]:
        """Return the trials that have rows in the table `table_name`."""
        if table_name not in self._table_names:
            return []
        return self._read_whole_table(table_name)["trial"].unique().to_pylist()

    def read_table(self, table_name: str, trial: int, **filters: Any) -> pa.Table | None:
        """Return the rows of `trial` whose columns equal `filters`, or None if the run has no such table."""
        if table_name not in self._table_names:
            return None
        rows = self._read_whole_table(table_name)
        for name, value in {"trial": trial, **filters}.items():
            rows = rows.filter(pc.equal(rows[name], value))
        return rows

    def read_columns(self, table_name: str, trial: int, **filters: Any) -> dict[str, np.ndarray]:
        """Return by column the rows of `trial` whose columns equal `filters`. The result is empty if none match."""
        rows = self.read_table(table_name, trial, **filters)
        return {name: rows[name].to_numpy() for name in rows.column_names} if rows else {}

    def select_groups(self, table_name: str) -> list[TrialGroup]:
        """Return up to MAX_PANELS evenly spaced groups whose first trial has rows in the table `table_name`."""
        trials = set(self.list_trials_with_rows(table_name))
        groups = [group for group in self.groups if group.trials[0] in trials]
        return groups[:: math.ceil(len(groups) / MAX_PANELS)] if groups else []


def _group_trials(run: StoredRun) -> list[tuple[dict[str, Any], list[int]]]:
    """Return each combination of swept settings other than the seed, with the finished trials of `run` that have it."""
    groups: dict[str, tuple[dict[str, Any], list[int]]] = {}
    for row in _expand_swept_sections(run.read_table("trials").to_pylist()):
        if row["status"] == "done":
            point = {key: value for key, value in row.items() if "." in key}
            _, trials = groups.setdefault(repr(point), (point, []))
            trials.append(row["trial"])
    return list(groups.values())


def _expand_swept_sections(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the `trials` table's `rows`, with a column for each setting that varies within a section swept whole."""
    for section in sorted({"source", "method"} & set(rows[0])):
        section_settings = [json.loads(row[section]) for row in rows]
        for name in dict.fromkeys(name for settings in section_settings for name in settings):
            values = [settings.get(name) for settings in section_settings]
            values = [str(value) if isinstance(value, list | dict) else value for value in values]
            if len(set(values)) > 1:
                rows = [row | {f"{section}.{name}": value} for row, value in zip(rows, values, strict=True)]
    return rows
