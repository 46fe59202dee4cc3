"""The data of a recording's review page, which its scripts read."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import PurePosixPath
from typing import Any

import pyarrow.compute as pc

from sensorimotor.methods.monitor.findings import list_log_findings, read_coverage
from sensorimotor.report.review_encoding import EntryStore, encode_json
from sensorimotor.report.review_episodes import Row, TrialEpisodes
from sensorimotor.runs.view import RunView, TrialGroup
from sensorimotor.sources.recordings.coverage import Coverage

MAX_REVIEWED_TRIALS = 24
MAX_TRIAL_EPISODES = 5_000
MAX_TOTAL_EPISODES = 24_000
MAX_LISTED_PROBLEMS = 1_000
RESERVED_BYTES = 100_000
"""An upper bound on the JSON of the trials' fixed keys and of the script elements."""


@dataclass(frozen=True)
class TrialReview:
    """A trial that scored a recording. `group` holds that trial alone, and `findings` are about the logs."""

    group: TrialGroup
    findings: list[str]
    coverage: Coverage

    @property
    def trial(self) -> int:
        return self.group.trials[0]

    @property
    def reading_notes(self) -> list[str]:
        return self.coverage.describe_reading()


def read_trial_reviews(view: RunView) -> list[TrialReview]:
    """Return the first MAX_REVIEWED_TRIALS trials of `view` that scored a recording, preferring first seeds.

    A search's best trial comes first, because the page opens on the first.
    """
    trials_by_seed = zip_longest(*(group.trials for group in view.groups))
    trials = [trial for seed_trials in trials_by_seed for trial in seed_trials if trial is not None]
    reviewed_trials = set(view.list_trials_with_rows("timeline"))
    best_trial = view.run.best_trial
    trials = sorted((trial for trial in trials if trial in reviewed_trials), key=lambda trial: trial != best_trial)
    reviews = []
    for trial in sorted(trials[:MAX_REVIEWED_TRIALS], key=lambda trial: (trial != best_trial, trial)):
        group = view.select_trial(trial)
        # The world model's diagnostics are shown with the model, not in the summary of the logs.
        log_metrics = {name: estimate for name, estimate in group.metrics.items() if name != "learned_little"}
        findings = list_log_findings(view, replace(group, metrics=log_metrics))
        reviews.append(TrialReview(group, findings, read_coverage(view.run, trial)))
    return reviews


def format_title(view: RunView) -> str:
    """Return the page's title, which names the logs of the run in `view`."""
    sources = [view.read_settings(group.trials[0])["source"] for group in view.groups[:MAX_REVIEWED_TRIALS]]
    paths = [source["path"] for source in sources if source["kind"] == "recording"]
    names = dict.fromkeys(PurePosixPath(path).name or path for path in paths)
    return f"Review of {', '.join(names)}"


def encode_review_data(view: RunView, reviews: Sequence[TrialReview], max_bytes: int) -> bytes:
    """Return the JSON for `reviews` in at most `max_bytes`. What does not fit has a null reference.

    Each kind of data is added for all trials and episodes, the most anomalous first, before the next kind.
    """
    store = EntryStore(max_bytes - RESERVED_BYTES)
    trial_entries = [_build_trial_entry(view, review, store) for review in reviews]
    trial_episodes = [
        TrialEpisodes(view, review.trial, view.read_table("timeline", review.trial)) for review in reviews
    ]
    max_episode_count = min(MAX_TRIAL_EPISODES, MAX_TOTAL_EPISODES // len(reviews))
    listed_episodes = []
    for rank in range(max_episode_count):
        for trial_entry, episodes in zip(trial_entries, trial_episodes, strict=True):
            if rank < len(episodes.rows):
                references = {"summary": store.add_entry(episodes.build_summary(episodes.rows[rank]))}
                if references["summary"] is not None:
                    trial_entry["episodes"].append(references)
                    listed_episodes.append((episodes, episodes.rows[rank]["episode"], references))
    for trial_entry, episodes in zip(trial_entries, trial_episodes, strict=True):
        trial_entry["episodeCount"] = len(episodes.rows)

    for builders in (
        {"alarms": TrialEpisodes.build_alarms, "timeline": TrialEpisodes.build_timeline},
        {"frames": TrialEpisodes.build_frames},
        {"signalNames": TrialEpisodes.build_signal_names, "signalValues": TrialEpisodes.build_signal_values},
    ):
        for episodes, episode, references in listed_episodes:
            for key, build_value in builders.items():
                value = build_value(episodes, episode)
                index = None if value is None else store.add_entry(value)
                if index is not None:
                    references[key] = index

    omitted_count = len(view.list_trials_with_rows("timeline")) - len(reviews)
    trials = encode_json(trial_entries)
    return f'{{"omittedTrialCount":{omitted_count},"trials":{trials},"entries":{store.to_json()}}}'.encode()


def _build_trial_entry(view: RunView, review: TrialReview, store: EntryStore) -> dict[str, Any]:
    """Return the references to what the page shows of `review` besides its episodes."""
    false_alarm_rate = review.group.metrics.get("false_alarm_rate")
    unchecked_files = [file for file in review.coverage.files if file["unchecked_row_count"] != 0]
    file_columns = ("source_file", "status", "unchecked_row_count", "reason")
    outage_columns = ("source_file", "start_time", "end_time")
    sectors = view.read_table("scan_sectors", review.trial)
    details = {
        "label": ", ".join(filter(None, [f"Trial {review.trial}", review.group.label])),
        "findings": review.findings,
        "readingNotes": review.reading_notes,
        "concepts": _list_concepts(view, review.trial),
        "uncheckedFiles": [_select_keys(file, file_columns) for file in unchecked_files[:MAX_LISTED_PROBLEMS]],
        "outages": [_select_keys(outage, outage_columns) for outage in review.coverage.outages[:MAX_LISTED_PROBLEMS]],
        "sectors": sectors.select(["column", "start_degrees", "end_degrees"]).to_pylist() if sectors else [],
    }
    return {
        "trial": review.trial,
        "threshold": -math.log10(false_alarm_rate.mean) if false_alarm_rate else None,
        "uncheckedFileCount": len(unchecked_files),
        "outageCount": len(review.coverage.outages),
        "details": {key: store.add_entry(value) for key, value in details.items()},
        "episodes": [],
    }


def _select_keys(row: Any, keys: Sequence[str]) -> Row:
    return {key: row[key] for key in keys}


def _list_concepts(view: RunView, trial: int) -> list[Row]:
    """Return each concept of `trial`, with its typical moments and the signals that distinguish it."""
    moments_by_concept = defaultdict(list)
    moments = view.read_table("moments", trial, kind="concept")
    for moment in moments.select(["number", "episode", "step", "time"]).to_pylist() if moments else []:
        moments_by_concept[moment["number"]].append(moment)
    signals_by_concept = defaultdict(list)
    if traces := view.read_table("traces", trial, kind="concept"):
        for trace in traces.group_by(["number", "signal"], use_threads=False).aggregate([]).to_pylist():
            signals_by_concept[trace["number"]].append(trace["signal"])
    mean_seconds = _compute_mean_durations(view, trial)
    concepts = view.read_table("concepts", trial)
    rows = concepts.select(["concept", "share", "mean_steps", "description"]).to_pylist() if concepts else []
    for row in rows:
        row["mean_seconds"] = mean_seconds.get(row["concept"])
        row["moments"] = moments_by_concept[row["concept"]]
        row["signals"] = signals_by_concept[row["concept"]]
    return rows


def _compute_mean_durations(view: RunView, trial: int) -> dict[int, float | None]:
    """Return the mean duration in seconds of each concept's segments in `trial`. It is None without a clock."""
    segments = view.read_table("segments", trial)
    if not segments:
        return {}
    durations = segments.append_column("seconds", pc.subtract(segments["end_time"], segments["start_time"]))
    means = durations.group_by("concept").aggregate([("seconds", "mean")])
    return {row["concept"]: row["seconds_mean"] for row in means.to_pylist()}
