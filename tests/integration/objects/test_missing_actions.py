"""The stages on stored steps that have missing actions, and `reward` and `terminated` columns."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from worlds import generate_game_frames

from sensorimotor import ObjectDiscovery
from sensorimotor.methods.objects.frames import building
from sensorimotor.methods.objects.settings import ObjectsSettings
from sensorimotor.methods.objects.vectors import counting, fitting
from sensorimotor.store.engine import LocalEngine
from sensorimotor.store.files import StoragePath
from sensorimotor.store.stage import StageOutput
from sensorimotor_actors.episodes import Action, Sense, Spec, to_table

SHARD_ROW_COUNT = 200
STEP_COUNT = 3 * SHARD_ROW_COUNT
IS_MISSING = (np.arange(STEP_COUNT) < SHARD_ROW_COUNT) | (np.arange(STEP_COUNT) % 10 == 0)
"""The first shard has no action at all."""


@pytest.fixture
def context(tmp_path):
    directory = StoragePath.from_uri(str(tmp_path))
    task = SimpleNamespace(gather_results=lambda results, count: [result for _, result in results])
    return SimpleNamespace(engine=LocalEngine(), task=task, output_directory=directory, scratch_directory=directory)


def write_steps(directory, sense, observations, action_ids, action_kind):
    """Return a stage output of one-episode shards, whose actions are missing where IS_MISSING is true."""
    if action_kind == "named":
        action = Action(kind="named", names=("left", "stay", "right"))
        action_column = pa.array(action_ids, mask=IS_MISSING)
    else:
        action = Action(kind="continuous", names=("speed", "unused"), low=(0, 0), high=(2, 2))
        components = np.column_stack([np.where(IS_MISSING, np.nan, action_ids), np.full(STEP_COUNT, np.nan)])
        action_column = to_table({"action": components})["action"]
    episodes, steps = np.divmod(np.arange(STEP_COUNT), SHARD_ROW_COUNT)
    columns = {"episode": episodes, "step": steps, sense.name: observations}
    columns |= {"reward": np.ones(STEP_COUNT), "terminated": steps == SHARD_ROW_COUNT - 1}
    table = to_table(columns).append_column("action", action_column)
    files = [
        directory.write_table(f"steps-{start:06d}", table.slice(start, SHARD_ROW_COUNT))
        for start in range(0, STEP_COUNT, SHARD_ROW_COUNT)
    ]
    return StageOutput(directory, files, {"spec": Spec(senses=(sense,), action=action).model_dump(mode="json")})


@pytest.mark.parametrize("action_kind", ["named", "continuous"])
def test_vector_stages_skip_missing_actions(context, action_kind):
    directory = context.output_directory
    action_ids = np.random.default_rng(0).integers(3, size=STEP_COUNT)
    positions = np.cumsum(np.append(0, action_ids[:-1] - 1)) % 4
    observations = np.column_stack([np.eye(4)[positions], np.full(STEP_COUNT, np.nan)])
    episodes = write_steps(
        directory, Sense(name="ring", kind="float", shape=(5,)), observations, action_ids, action_kind
    )
    result = counting.build_codebooks(context, episodes, is_paper_method=False, n_states=8, action_bins=5, seed=0)
    states = StageOutput(directory, result.files, result.info)
    result = counting.build_counts(context, episodes, states)
    counts = StageOutput(directory, result.files, result.info)
    objects = StageOutput(directory, fitting.write_model(directory, states, counts, ObjectsSettings(), 0), {})
    model = ObjectDiscovery.from_bytes(objects.read_bytes("model"))
    is_episode_end = np.arange(STEP_COUNT) % SHARD_ROW_COUNT == SHARD_ROW_COUNT - 1
    assert counts.info["transitions"] == np.count_nonzero(~IS_MISSING & ~is_episode_end)
    assert model.columns_[-1] == "left out: it is always missing"
    assert len(model.background_) == 4


@pytest.mark.parametrize("action_kind", ["named", "continuous"])
def test_frame_stage_skips_missing_actions(context, action_kind):
    directory = context.output_directory
    game = generate_game_frames(STEP_COUNT)
    camera = Sense(name="camera", kind="image", shape=game.frames.shape[1:])
    episodes = write_steps(directory, camera, game.frames, game.actions, action_kind)
    result = building.build_objects(context, episodes, ObjectsSettings(), seed=0)
    model = building.load_model(StageOutput(directory, result.files, {}))
    assert len(model.objects) == 2
    assert max(object_class.controlled for object_class in model.objects) > 0.8
