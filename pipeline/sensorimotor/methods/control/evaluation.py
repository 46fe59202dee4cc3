"""The final evaluation of a trained agent, beside its baselines."""

from functools import partial

import numpy as np

from sensorimotor.methods.control.collection import Behavior, CollectionJob, collect_episodes
from sensorimotor.methods.control.returns import build_returns_table
from sensorimotor.methods.control.settings import ControlSettings
from sensorimotor.runs.tables import build_metrics_table
from sensorimotor.store.stage import StageContext, StageOutput, StageResult
from sensorimotor.store.steps import EnvironmentReference

EVALUATION_STREAM = 2
MAX_BATCH_SIZE = 10
METRIC_NAMES: dict[Behavior, str] = {
    "planner": "return",
    "policy": "return_policy",
    "random": "return_random",
    "zero": "return_zero",
}


def evaluate_agent(
    context: StageContext,
    episodes: StageOutput,
    environment: EnvironmentReference,
    settings: ControlSettings,
    seed: int,
) -> StageResult:
    """Write the `model` file, the `metrics` and the evaluation's `returns`. Every behavior gets the same episodes."""
    agent_file = episodes.read_bytes("weights")
    behaviors = [behavior for behavior in METRIC_NAMES if settings.horizon or behavior != "policy"]
    episode_count = settings.evaluation_episodes
    jobs = [
        CollectionJob(
            behavior, (seed, EVALUATION_STREAM, first_episode), min(MAX_BATCH_SIZE, episode_count - first_episode)
        )
        for behavior in behaviors
        for first_episode in range(0, episode_count, MAX_BATCH_SIZE)
    ]
    results = context.engine.map_on_actors(partial(_collect_returns, environment, agent_file), jobs)
    all_returns = np.concatenate(context.task.gather_results(results, len(jobs))).reshape(len(behaviors), -1)
    returns_by_behavior = dict(zip(behaviors, all_returns, strict=True))
    metrics = {METRIC_NAMES[behavior]: returns.mean() for behavior, returns in returns_by_behavior.items()}
    returns_table = build_returns_table(
        [environment.settings.steps] * episode_count,
        returns_by_behavior["planner"].tolist(),
        [True] * episode_count,
        first_episode=len(episodes.read_table("returns")),
        is_evaluation=True,
    )
    directory = context.output_directory
    return StageResult(
        [
            directory.write_data_file("model", "pt", agent_file),
            directory.write_table("metrics", build_metrics_table(metrics)),
            directory.write_table("returns", returns_table),
        ]
    )


def _collect_returns(environment: EnvironmentReference, agent_file: bytes, job: CollectionJob) -> list[float]:
    return [episode.columns["reward"].sum() for episode in collect_episodes(environment, agent_file, job)]
