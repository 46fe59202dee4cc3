"""Division of robot evaluations into tasks, and assembly of their results."""

from types import SimpleNamespace

import pyarrow as pa

from sensorimotor.evaluation.robot.tasks import plan_tasks, run_tasks
from sensorimotor.store.progress import Progress


def test_every_driver_runs_every_trial_once():
    tasks = plan_tasks(["planner", "straight"], 12, 5)
    expected_fleets = [range(5), range(5, 10), range(10, 12)]
    assert [task.indices for task in tasks] == 2 * expected_fleets
    assert [task.driver for task in tasks] == 3 * ["planner"] + 3 * ["straight"]


def test_tables_do_not_depend_on_completion_order():
    def map_in_reverse(function, items):
        return reversed(list(enumerate(map(function, items))))

    with Progress(quiet=True).track_task("goals") as task:
        context = SimpleNamespace(engine=SimpleNamespace(map_on_actors=map_in_reverse), task=task)
        tasks = plan_tasks(["planner"], 12, 5)
        tables = run_tasks(context, lambda fleet_task: {"goals": pa.table({"goal": fleet_task.indices})}, tasks)
    assert tables["goals"]["goal"].to_pylist() == list(range(12))
