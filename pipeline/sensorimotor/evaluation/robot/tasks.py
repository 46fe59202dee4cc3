"""Division of a robot evaluation into parallel tasks, and assembly of their tables.

A task runs one driver on one fleet, which is the smallest unit that is reproducible: a network's rounding depends on
its batch size, and closed-loop driving amplifies the difference. Fleet sizes are therefore constants, and the actor
pool distributes the tasks over all available cores, so that results do not depend on the number of cores.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sensorimotor.runs.tables import build_metrics_table
from sensorimotor.store.stage import StageContext, StageResult
from sensorimotor_actors.robot.arena import COLUMNS

Tables = dict[str, pa.Table]
DRAWN_TRIAL_COUNT = 4
"""The number of trials whose paths and arenas are stored for the report."""


@dataclass(frozen=True)
class FleetTask:
    """The trials `indices`, run as one fleet under `driver`. If `has_blank_frames`, some frames are black."""

    driver: str
    indices: range
    has_blank_frames: bool = False

    def __str__(self) -> str:
        return f"the evaluation of {self.driver} in trials {self.indices[0]} to {self.indices[-1]}"


def plan_tasks(
    drivers: Sequence[str], trial_count: int, fleet_size: int, has_blank_frames: bool = False
) -> list[FleetTask]:
    """Return a task for each of `drivers` and each fleet of at most `fleet_size` of the `trial_count` trials."""
    fleets = [range(start, min(start + fleet_size, trial_count)) for start in range(0, trial_count, fleet_size)]
    return [FleetTask(driver, indices, has_blank_frames) for driver in drivers for indices in fleets]


def run_tasks(context: StageContext, run_task: Callable[[FleetTask], Tables], tasks: Sequence[FleetTask]) -> Tables:
    """Apply `run_task` to `tasks` on the actor pool, and concatenate their tables by name, in task order."""
    parts = defaultdict(list)
    for tables in context.task.gather_results(context.engine.map_on_actors(run_task, tasks), len(tasks)):
        for name, table in tables.items():
            parts[name].append(table)
    return {name: pa.concat_tables(tables) for name, tables in parts.items()}


def write_results(context: StageContext, tables: Tables, metrics: Mapping[str, float]) -> StageResult:
    """Write `tables`, and `metrics` as the table `metrics`, to the stage's output directory."""
    tables = tables | {"metrics": build_metrics_table(metrics)}
    return StageResult([context.output_directory.write_table(name, table) for name, table in tables.items()])


def build_tables(rows: Mapping[str, list[dict]]) -> Tables:
    """Return a table for each non-empty list in `rows`, under the same name."""
    return {name: pa.Table.from_pylist(table_rows) for name, table_rows in rows.items() if table_rows}


def build_path_rows(labels: dict, positions: np.ndarray) -> list[dict]:
    """Return a row of `labels`, `step`, `x` and `y` for each of the (steps, 2) `positions`."""
    return [labels | {"step": step, "x": x, "y": y} for step, (x, y) in enumerate(positions.tolist())]


def build_solid_rows(labels: dict, solids: np.ndarray) -> list[dict]:
    """Return a row of `labels` and the arena's columns for each of `solids`, which may lack trailing columns."""
    return [labels | dict(zip(COLUMNS, solid, strict=False)) for solid in solids.tolist()]
