"""The summary of a monitored log, in sentences. It is computed from a run's small tables alone."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.features.backbone.reporting import describe_embedded_frames
from sensorimotor.runs.stored import StoredRun
from sensorimotor.runs.view import RunView, TrialGroup, format_timestamp
from sensorimotor.sources.recordings.coverage import Coverage

MAX_LISTED_COLUMNS = 10
MAX_BLAMED_COLUMNS = 3

Columns = dict[str, np.ndarray]


def read_coverage(run: StoredRun, trial: int) -> Coverage:
    """Return how much of the recording of `trial` was read."""

    def read_trial_table(name: str) -> pa.Table | None:
        if name not in run.table_names:
            return None
        table = run.read_table(name)
        return table.filter(pc.equal(table["trial"], trial))

    return Coverage.from_tables(read_trial_table)


def list_log_findings(view: RunView, group: TrialGroup) -> list[str]:
    """Return the findings of the first trial of `group`. The first sentence says what was not checked, if anything."""
    trial = group.trials[0]
    metrics = {name: estimate.values[0] for name, estimate in group.metrics.items()}
    alarms = view.read_columns("alarms", trial)
    episode_scores = view.read_columns("episode_scores", trial)
    coverage_problems = read_coverage(view.run, trial).describe_problems()

    sentences = [f"{coverage_problems} {_describe_verdict(episode_scores, metrics, coverage_problems)}".strip()]
    if episode_scores:
        sentences += _describe_episodes(episode_scores, alarms)
    elif alarms:
        sentences.append(_describe_strongest_alarm(alarms, np.arange(len(alarms["peak"]))))
    sentences += describe_embedded_frames(metrics)
    far_values = view.read_columns("far_values", trial)
    if far_values:
        sentences.append(describe_far_values(far_values["column"].tolist(), far_values["share"].tolist()))
    sentences.append(_describe_concepts(view.read_columns("concepts", trial), metrics))
    method = view.run.read_settings(trial)["method"]
    if method["kind"] == "apply":
        trial_note = "" if method.get("trial") is None else f", trial {method['trial']}"
        sentences.append(f"The model is that of the run {method['run']}{trial_note}.")
    if metrics.get("learned_little"):
        sentences.append(
            "The world model learned little: on held-out steps, it predicts hardly better than repeating the last step "
            "or than a constant. Do not rely on its latents or actions. Alarms and segments use it only for cameras."
        )
    return sentences


def describe_far_values(columns: Sequence[str], fractions: Sequence[float]) -> str:
    """Return the warning that `fractions` of the values of `columns` lie far outside their training ranges."""
    descriptions = [f"{column} ({fraction:.0%} of steps)" for column, fraction in zip(columns, fractions, strict=True)]
    remainder = f" and {len(descriptions) - MAX_LISTED_COLUMNS} more" if len(descriptions) > MAX_LISTED_COLUMNS else ""
    return (
        f"Values lie far outside the training range in {', '.join(descriptions[:MAX_LISTED_COLUMNS])}{remainder}. "
        "That may be a fault, or the log may use other units."
    )


def list_apply_warnings(run: StoredRun) -> list[str]:
    """Return what a caller of `Run.apply` must know, which the annotations of `run` do not show."""
    warnings = [read_coverage(run, 0).describe_problems()]
    if "far_values" in run.table_names:
        far_values = run.read_table("far_values").to_pydict()
        warnings.append(describe_far_values(far_values["column"], far_values["share"]))
    return [warning for warning in warnings if warning]


def has_anomaly_or_unchecked_data(run: StoredRun) -> bool:
    """Return whether any trial of `run` has an anomalous episode, or data that was not checked."""
    if "episode_scores" not in run.table_names or "anomalous" in run.read_table("episode_scores")["status"].to_pylist():
        return True
    return not all(read_coverage(run, trial).is_complete for trial in run.list_finished_trials())


def _describe_verdict(episode_scores: Columns, metrics: dict[str, float], coverage_problems: str) -> str:
    """Return how many episodes are anomalous or uncertain, and how many steps are flagged."""
    if "alarms" not in metrics:
        return "This model, from before release 0.5.0, raises no alarms; train it again to have them."
    flagged = (
        f"{metrics['flagged_share']:.1%} of {metrics['steps']:,.0f} steps exceed the threshold "
        f"(expected false-alarm rate: {100 * metrics['false_alarm_rate']:g}%)."
    )
    if not episode_scores:
        return flagged
    status_counts = Counter(episode_scores["status"])
    episode_count = status_counts.total()
    clauses = [
        _describe_status_count(status_counts[status], episode_count, status)
        for status in ("anomalous", "uncertain")
        if status_counts[status]
    ]
    if clauses:
        verdict = ", and ".join(clauses)
        return f"{verdict[0].upper()}{verdict[1:]}. {flagged}"
    if coverage_problems:
        return f"No episode that was checked is anomalous. {flagged}"
    return f"Nothing looks wrong: {_describe_status_count(episode_count, episode_count, 'normal')}. {flagged}"


def _describe_status_count(count: int, episode_count: int, status: str) -> str:
    if episode_count == 1:
        return f"the episode is {status}"
    return f"{count:,} of {episode_count:,} episodes {'is' if count == 1 else 'are'} {status}"


def _describe_episodes(episode_scores: Columns, alarms: Columns) -> list[str]:
    """Return sentences on the most anomalous episode, and on the commonest reason for an uncertain one."""
    sentences = []
    is_anomalous = episode_scores["status"] == "anomalous"
    if is_anomalous.any():
        index = np.where(is_anomalous, episode_scores["score"], -np.inf).argmax()
        episode = episode_scores["episode"][index]
        labels = dict.fromkeys(episode_scores[column][index] for column in ("name", "source_file"))
        label = " in ".join(filter(None, labels))
        blame = ", ".join(episode_scores["blame"][index][:MAX_BLAMED_COLUMNS])
        sentence = f"The most anomalous is episode {episode}{f' ({label})' if label else ''}, which blames {blame}."
        alarm_indices = np.flatnonzero(alarms["episode"] == episode) if alarms else np.zeros(0, int)
        details = _describe_strongest_alarm(alarms, alarm_indices) if len(alarm_indices) else ""
        sentences.append(f"{sentence} {episode_scores['reason'][index]} {details}".strip())
    uncertain_reasons = Counter(episode_scores["reason"][episode_scores["status"] == "uncertain"])
    if uncertain_reasons:
        sentences.append(f"An uncertain episode could not be judged. {uncertain_reasons.most_common(1)[0][0]}")
    return sentences


def _describe_strongest_alarm(alarms: Columns, indices: np.ndarray) -> str:
    """Return where the strongest of the `alarms` at `indices` starts, and what it blames."""
    index = indices[alarms["peak"][indices].argmax()]
    timestamp = format_timestamp(alarms["start_time"][index], alarms["start_step"][index])
    location = f" in {alarms['source_file'][index]}" if "source_file" in alarms else ""
    blame = ", ".join(alarms["blame"][index][:MAX_BLAMED_COLUMNS])
    return (
        f"The strongest alarm starts at {timestamp}{location} (episode {alarms['episode'][index]}), and blames {blame}."
    )


def _describe_concepts(concepts: Columns, metrics: dict[str, float]) -> str:
    if len(concepts["concept"]) == 1:
        return "The steps show one behaviour throughout."
    commonest = concepts["share"].argmax()
    return (
        f"The steps fall into {metrics['segments']:,.0f} segments of {len(concepts['concept'])} concepts (recurring "
        f"behaviours). The commonest covers {concepts['share'][commonest]:.0%}: {concepts['description'][commonest]}."
    )
