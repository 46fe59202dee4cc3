"""The sentences that state the outcome of a search."""

import json
from collections import Counter

from sensorimotor.runs.stored import StoredRun


def describe_search(run: StoredRun) -> list[str]:
    """Return how many points `run` searched, and its best trial with its settings. Other runs give an empty list."""
    search = run.search
    if search is None:
        return []
    status_counts = Counter(point.status for point in search.points)
    outcomes = f"{status_counts['done']} finished, {status_counts['stopped']} stopped early"
    if status_counts["failed"]:
        outcomes += f", {status_counts['failed']} failed"
    point_count = f"{len(search.points)} points" if len(search.points) > 1 else "1 point"
    sentences = [f"The search tried {point_count}: {outcomes}."]
    best_point = search.best_point
    if best_point is None:
        return [*sentences, f"There is no best trial, because no point finished with a value of {search.metric}."]
    point = run.trials[best_point.trials[0]]["point"]
    settings = " ".join(f"{key}={_format_setting(value)}" for key, value in point.items() if key != "seed")
    extreme = "highest" if search.mode == "max" else "lowest"
    seed_count = len(best_point.trials)
    averaging = f", as the mean over {seed_count} seeds" if seed_count > 1 else ""
    sentences.append(f"The best trial is {search.best_trial}, with {settings}.")
    sentences.append(f"These settings have the {extreme} {search.metric}: {best_point.objective:.4g}{averaging}.")
    return sentences


def _format_setting(value: object) -> str:
    """Return `value` as it is written in a KEY=VALUE override."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ": "), ensure_ascii=False)
