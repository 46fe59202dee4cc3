"""The `summary` view: each metric's mean over seeds, with its confidence interval, for each combination of settings."""

import statistics

import pyarrow as pa

from sensorimotor.runs.stored import StoredRun
from sensorimotor.runs.tables import build_setting_column
from sensorimotor.runs.view import Estimate, RunView

SUMMARY_VIEW = "summary"
STATISTICS_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "mean": pa.float64(),
        "std": pa.float64(),
        "ci_low": pa.float64(),
        "ci_high": pa.float64(),
        "seed_count": pa.int64(),
    }
)


def has_summary(run: StoredRun) -> bool:
    """Return whether `run` has published the tables from which its summary is computed."""
    return {"trials", "metrics"} <= set(run.table_names)


def build_summary(run: StoredRun) -> pa.Table:
    """Return a row for each metric and each combination of swept settings, other than the seed, that has finished."""
    groups = RunView(run).groups
    points = [group.point for group in groups for _ in group.metrics]
    rows = [_compute_statistics(name, estimate) for group in groups for name, estimate in group.metrics.items()]
    table = pa.Table.from_pylist(rows, STATISTICS_SCHEMA)
    for index, key in enumerate(groups[0].point if groups else ()):
        table = table.add_column(index, key, build_setting_column([point[key] for point in points]))
    return table.add_column(0, "run", pa.repeat(run.name, len(table)))


def _compute_statistics(name: str, estimate: Estimate) -> dict[str, object]:
    """Return the row of STATISTICS_SCHEMA for the metric `name`. One seed has no `std` and no interval."""
    row: dict[str, object] = {"name": name, "mean": estimate.mean, "seed_count": len(estimate.values)}
    if len(estimate.values) > 1:
        row["std"] = statistics.stdev(estimate.values)
        row["ci_low"] = estimate.mean - estimate.margin
        row["ci_high"] = estimate.mean + estimate.margin
    return row
