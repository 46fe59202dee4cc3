"""Present an `episodes` stage to a user's method as `Episode` objects."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sensorimotor.methods.user.protocol import Episode
from sensorimotor.store.stage import StageOutput
from sensorimotor_actors.episodes import Spec, decode_sense, to_numpy

MISSING_ACTION_INDEX = -1


@dataclass(frozen=True)
class StoredEpisodes:
    """The implementation of `protocol.Episodes` for the stage `output`. It never exposes a `truth_*` column."""

    output: StageOutput
    spec: Spec

    def __iter__(self) -> Iterator[Episode]:
        for file in self.output.list_files("steps"):
            steps = self.output.directory.read_table(file)
            _, start_indices = np.unique(steps["episode"].to_numpy(), return_index=True)
            for start, stop in pairwise([*sorted(start_indices), len(steps)]):
                yield self._convert_episode(steps.slice(start, stop - start))

    def _convert_episode(self, steps: pa.Table) -> Episode:
        """Return the rows `steps` of one episode as arrays. They are copies, because Arrow's buffers are read-only."""
        number = steps["episode"][0].as_py()
        observations = {
            sense.name: decode_sense(to_numpy(steps[sense.name]), sense).copy() for sense in self.spec.senses
        }
        return Episode(
            number=number,
            observations=observations,
            actions=self._convert_actions(steps),
            times=_read_optional_column(steps, "time"),
            rewards=_read_optional_column(steps, "reward"),
            is_test=self.spec.first_test_episode is not None and number >= self.spec.first_test_episode,
        )

    def _convert_actions(self, steps: pa.Table) -> np.ndarray:
        if not self.spec.action.names:
            return np.empty((len(steps), 0))
        actions = to_numpy(steps["action"])
        if self.spec.action.kind == "named":
            return np.nan_to_num(actions[:, 0], nan=MISSING_ACTION_INDEX).astype(np.int64)
        return actions.astype(np.result_type(actions.dtype, np.float32))


def _read_optional_column(steps: pa.Table, name: str) -> np.ndarray | None:
    """Return the column `name` of `steps` as (steps,) floats, or None if it is absent or entirely null."""
    if name not in steps.column_names or steps[name].null_count == len(steps):
        return None
    return to_numpy(steps[name])[:, 0].astype(np.float64)
