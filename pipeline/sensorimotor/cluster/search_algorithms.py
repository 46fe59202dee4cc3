"""Ray Tune's Optuna searcher and its ASHA scheduler, as functions of a search's record.

Each call replays the record into a new object. A resumed search therefore decides as an uninterrupted one would, with
no pickled state in the store, and the same functions serve trials that run without a Ray cluster.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from sensorimotor.experiment.search_space import Dimension
from sensorimotor.runs.search_records import Coordinates, SearchPoint, SearchRecord
from sensorimotor.store.validation import REDUCTION_FACTOR, RUNG_COUNT, ValidationResult

RANDOM_POINT_COUNT = 10
"""The number of points that are sampled at random, before the tree-structured Parzen estimator (TPE) is used."""


def suggest_coordinates(dimensions: Mapping[str, Dimension], record: SearchRecord, seed: int) -> Coordinates:
    """Return the point in `dimensions` that Optuna's TPE, with the random `seed`, proposes after those of `record`.

    A point without an objective counts as pruned, which steers the proposal away from it. That includes a running one.
    """
    # Tune would interpret a slash in a key as nesting.
    names = {key: f"x{index}" for index, key in enumerate(dimensions)}
    space = {names[key]: _create_distribution(dimension) for key, dimension in dimensions.items()}
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_POINT_COUNT, seed=seed)
    with _suppress_optuna_logging():
        searcher = OptunaSearch(space, metric="loss", mode="min", sampler=sampler)
        for point in record.points:
            parameters = {names[key]: coordinate for key, coordinate in point.coordinates.items()}
            loss: Any = None if point.objective is None else record.to_loss(point.objective)
            validation_losses = [record.to_validation_loss(result) for result in point.validation_results]
            searcher.add_evaluated_point(parameters, loss, pruned=loss is None, intermediate_values=validation_losses)
        suggestion = searcher.suggest("next")
    assert suggestion
    return {key: suggestion[name] for key, name in names.items()}


def should_stop_trial(record: SearchRecord, point: SearchPoint, result: ValidationResult) -> bool:
    """Return whether ASHA stops `point` at `result`, given the other points of `record` that reached the same rung."""
    scheduler: Any = ASHAScheduler(
        time_attr="budget",
        metric="loss",
        mode="min",
        max_t=REDUCTION_FACTOR**RUNG_COUNT,
        reduction_factor=REDUCTION_FACTOR,
    )
    other_results = [
        other_result
        for other_point in record.points
        for other_result in other_point.validation_results
        if other_point is not point and (other_result.rung, other_result.name) == (result.rung, result.name)
    ]
    for index, replayed_result in enumerate([*other_results, result]):
        trial = SimpleNamespace(trial_id=index)
        report = {"budget": REDUCTION_FACTOR**result.rung, "loss": record.to_validation_loss(replayed_result)}
        scheduler.on_trial_add(None, trial)
        decision = scheduler.on_trial_result(None, trial, report)
    return decision == scheduler.STOP


def _create_distribution(dimension: Dimension) -> BaseDistribution:
    if not dimension.is_ordered:
        return CategoricalDistribution(list(range(len(dimension.choices))))
    if dimension.is_integer:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.is_log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.is_log)


@contextmanager
def _suppress_optuna_logging() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
