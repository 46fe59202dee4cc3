"""A trial, and the name of the run that a list of trials forms."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sensorimotor.experiment import catalog
from sensorimotor.experiment.config import Experiment
from sensorimotor.store.files import compute_digest
from sensorimotor.store.stage import Stage, sort_topologically

MAX_NAME_LENGTH = 60


@dataclass(frozen=True, eq=False)
class Trial:
    """One point of a sweep, with its stages."""

    number: int
    point: dict[str, Any]  # The swept settings, by dotted key.
    experiment: Experiment
    episodes: Stage
    target_stages: list[Stage]  # The trial is finished when these are committed. Their inputs may then be deleted.
    evictable: bool  # Whether the settings alone reproduce the episodes.

    @property
    def stages(self) -> list[Stage]:
        """The target stages and their inputs, in build order."""
        return list(sort_topologically(self.target_stages))

    def list_declared_metrics(self) -> set[str]:
        """Return the names of the metrics that this trial may have, or an empty set if they are not known."""
        source_kind = catalog.get_kind(self.experiment.source)
        return catalog.list_declared_metrics(source_kind, catalog.get_kind(self.experiment.method))

    def to_manifest_entry(self) -> dict[str, Any]:
        """Return this trial's entry in the `trials` list of a run's manifest."""
        return {"point": self.point, "stages": {stage.name: stage.path for stage in self.stages}}


def compute_run_name(trials: Sequence[Trial], *further_keys: Any) -> str:
    """Return NAME-HASH, from the experiment's name and a hash of `trials` and the JSON values `further_keys`."""
    name = trials[0].experiment.name
    slug = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:MAX_NAME_LENGTH] or "run"
    identity = [name, [trial.to_manifest_entry() for trial in trials], *further_keys]
    return f"{slug}-{compute_digest(json.dumps(identity, sort_keys=True).encode())[:8]}"
