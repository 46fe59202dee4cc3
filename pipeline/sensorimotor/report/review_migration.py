"""All support for runs of release 0.5.0, which lack the tables `episode_scores`, `signal_series` and `log_starts`."""

from typing import Any

import numpy as np
import pyarrow as pa

from sensorimotor.runs.view import RunView

SERIES_COLUMNS = ("episode", "signal", "column", "signal_count", "value", "expected")


def derive_episode_rows(timeline: pa.Table) -> list[dict[str, Any]]:
    """Return rows like those of `episode_scores` from `timeline`. They have no status, and the score is the peak."""
    totals = timeline.group_by(["episode", "source_file"]).aggregate([("step", "max"), ("surprise", "max")])
    return [
        {
            "episode": row["episode"],
            "name": None,
            "source_file": row["source_file"],
            "step_count": row["step_max"] + 1,
            "score": row["surprise_max"],
            "status": None,
            "blame": [],
            "reason": "This model gives no verdict on a whole episode, so its score is its highest surprise.",
        }
        for row in totals.to_pylist()
    ]


def derive_log_starts(timeline: pa.Table) -> pa.Table:
    """Return a `log_starts` table with the earliest time of each file in `timeline`."""
    earliest_times = timeline.group_by("source_file").aggregate([("time", "min")])
    return earliest_times.rename_columns({"time_min": "start_time"})


def derive_signal_series(view: RunView, trial: int, timeline: pa.Table) -> pa.Table | None:
    """Return a `signal_series` table with the values of `traces` at the steps of `timeline`, or None if it has none.

    A value is null outside the excerpts that `traces` holds, and `signal_count` is null to say so.
    """
    traces = view.read_table("traces", trial)
    moments = view.read_table("moments", trial)
    if not traces or not moments:
        return None
    excerpt_episodes: dict[tuple[str, int], list[tuple[int, int]]] = {}
    for moment in moments.select(["kind", "number", "episode", "step"]).to_pylist():
        excerpt_episodes.setdefault((moment["kind"], moment["number"]), []).append((moment["episode"], moment["step"]))

    columns = [(name, "list") for name in ("step", "value", "expected")]
    excerpts = traces.group_by(["kind", "number", "signal"], use_threads=False).aggregate(columns).to_pylist()
    series: dict[tuple[int, str], np.ndarray] = {}
    # Alarms come last, because only they have expected values, and a later excerpt overwrites an earlier one.
    for excerpt in sorted(excerpts, key=lambda excerpt: excerpt["kind"] == "alarm"):
        trace_steps = excerpt["step_list"]
        locations = excerpt_episodes[excerpt["kind"], excerpt["number"]]
        episodes = {episode for episode, step in locations if trace_steps[0] <= step <= trace_steps[-1]}
        if len(episodes) != 1:
            continue  # The table does not record which of several episodes a concept's trace is from.
        episode = episodes.pop()
        steps = timeline["step"].to_numpy()[timeline["episode"].to_numpy() == episode]
        is_covered = (steps >= trace_steps[0]) & (steps <= trace_steps[-1])
        points = np.searchsorted(trace_steps, steps[is_covered])
        values = series.setdefault((episode, excerpt["signal"]), np.full((2, len(steps)), np.nan, np.float32))
        values[:, is_covered] = np.array([excerpt["value_list"], excerpt["expected_list"]], float)[:, points]
    rows = [
        dict(zip(SERIES_COLUMNS, (episode, signal, signal, None, *values), strict=True))
        for (episode, signal), values in sorted(series.items(), key=lambda item: item[0][0])
    ]
    return pa.Table.from_pylist(rows) if rows else None
