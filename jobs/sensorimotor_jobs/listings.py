"""The tables that `ls` and `run --dry-run` print."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

import click

from sensorimotor.experiment.planning import Plan
from sensorimotor.runs.search_results import describe_search
from sensorimotor.runs.stored import StoredRun, flatten_settings
from sensorimotor_jobs.output import format_cell, format_size, get_last_line, print_rows

MAX_SUMMARY_LENGTH = 100


def print_runs(runs: Sequence[StoredRun]) -> None:
    """Print a row for each of `runs`, with its status, its distinguishing settings and its first finding."""
    differences = _describe_differences(runs)
    rows = []
    for run in runs:
        start_time = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.manifest["time"]))
        summary = _summarize_run(run)[:MAX_SUMMARY_LENGTH]
        rows.append((run.name, start_time, run.status, len(run.trials), differences[run.name], summary))
    print_rows(["run", "started", "status", "trials", "settings", "finding"], rows)


def _summarize_run(run: StoredRun) -> str:
    """Return the first finding of `run`, or if it failed, the failed trials and the last line of the first error."""
    if run.status == "done" and run.search:
        return describe_search(run)[1]
    if run.status != "failed":
        return "".join(run.findings[:1])
    failures = run.failures
    first_error = next(iter(failures.values()))
    return f"trial {', '.join(map(str, failures))} failed: {get_last_line(first_error)}"


def _describe_differences(runs: Sequence[StoredRun]) -> dict[str, str]:
    """Return, by run name, the settings that a run sweeps and those that vary among the runs of its experiment."""
    settings_by_run = {}
    distinct_values = defaultdict(set)
    for run in runs:
        settings = flatten_settings(run.read_settings(0)) if run.has_config else {}
        if run.trials:
            settings |= dict.fromkeys(run.trials[0]["point"], "swept")
        settings_by_run[run.name] = settings
        for key, value in settings.items():
            distinct_values[run.manifest["name"], key].add(repr(value))
    differences = {}
    for run in runs:
        differences[run.name] = " ".join(
            f"{key}={format_cell(value)}"
            for key, value in settings_by_run[run.name].items()
            if value == "swept" or len(distinct_values[run.manifest["name"], key]) > 1
        )
    return differences


def print_plan(plan: Plan) -> None:
    """Print how many stages of each name `plan` would reuse and build, and the disk space that it needs."""
    missing_stages = plan.find_missing_stages()
    missing_counts = Counter(stage.name for stage in missing_stages)
    rows = []
    for name, stage_count in Counter(stage.name for stage in plan.stages).items():
        required_bytes = sum(stage.output_bytes for stage in missing_stages if stage.name == name)
        rows.append((name, stage_count - missing_counts[name], missing_counts[name], format_size(required_bytes)))
    print_rows(["stage", "cached", "to build", "disk"], rows)
    free_bytes = plan.get_free_disk_bytes()
    subject = "The run needs" if len(plan.trials) == 1 else f"The {len(plan.trials)} trials need"
    free_space = f", and {format_size(free_bytes)} is free" if free_bytes else ""
    click.echo(f"\n{subject} about {format_size(plan.estimate_disk_bytes())} of disk space{free_space}.")
    if plan.search and (remaining_count := plan.search.point_count - len(plan.search.record.points)) > 0:
        click.echo(f"This excludes the {remaining_count} further points that the search will propose.")
    if plan.evicts_steps:
        click.echo("Simulated steps are deleted after use, and are simulated again when needed.")
