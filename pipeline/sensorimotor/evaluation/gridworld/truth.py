"""Evaluation of a discovery model on test steps. The learner itself never reads the geometry or the labels."""

import numpy as np
import pyarrow as pa

from sensorimotor.evaluation.gridworld import drawing
from sensorimotor.evaluation.gridworld.scores import match_objects
from sensorimotor.methods.objects.vectors.model import NO_OBJECT, ObjectModel
from sensorimotor.runs.tables import build_metrics_table
from sensorimotor.store.files import DataFile, StoragePath
from sensorimotor.store.stage import StageOutput
from sensorimotor_actors.episodes import decode_sense
from sensorimotor_actors.gridworld.kernel import BACKGROUND, MIXED
from sensorimotor_actors.gridworld.specification import build_move_table, build_spec
from sensorimotor_actors.gridworld.world import World
from sensorimotor_actors.settings import GridworldSettings

TEST_STEPS = 300_000
ANIMATION_STEPS = 40
MIN_SUCCESS_F1 = 0.95
DRAWINGS_SCHEMA = pa.schema(
    {"kind": pa.string()}
    | dict.fromkeys(("object", "true_object", "y", "x"), pa.int64())
    | {"value": pa.float64(), "certainty": pa.float64(), "ambiguous": pa.bool_()}
)


def simulate_test_steps(
    world: World, seed: int, step_count: int = TEST_STEPS
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `step_count` observations, actions and true labels of `world`, from a random stream that no shard uses."""
    columns = world.simulate_episode(step_count, np.random.default_rng([seed, 2]))
    observations = decode_sense(columns["patch"], build_spec(world.settings).senses[0])
    return observations, columns["action"], columns["truth_thing"]


def get_true_objects(world: World) -> list[np.ndarray]:
    """Return the pixel values of each distinct object in `world`."""
    return world.shapes[: len(set(world.object_ids))]


def match_true_objects(
    predicted_labels: np.ndarray, true_labels: np.ndarray, world: World, predicted_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the F1 and the matching predicted object of each object in `world`, ignoring steps labelled MIXED."""
    is_unmixed = true_labels != MIXED
    true_count = len(get_true_objects(world))
    return match_objects(true_labels[is_unmixed], predicted_labels[is_unmixed], true_count, predicted_count)


def evaluate_model(
    output_directory: StoragePath, objects: StageOutput, settings: GridworldSettings, seed: int, is_paper_method: bool
) -> list[DataFile]:
    """Evaluate the model in `objects`, and write the tables `metrics`, `glimpses` and `drawings`."""
    model = ObjectModel.from_bytes(objects.read_bytes("model"))
    world = World(settings, seed)
    observations, actions, true_labels = simulate_test_steps(world, seed)
    states = model.states(observations)
    predicted_labels = model.get_object_labels(states)
    f1_scores, matches = match_true_objects(predicted_labels, true_labels, world, model.n_objects)
    true_count = len(f1_scores)
    mean_f1 = f1_scores.mean() if true_count else float(model.n_objects == 0)
    metrics = {
        "objects_true": true_count,
        "object_f1": mean_f1,
        "right_count": model.n_objects == true_count,
        "success": model.n_objects == true_count and mean_f1 >= MIN_SUCCESS_F1,
        **_compute_accuracies(model, states, actions, true_labels),
    }
    if settings.p_misread and true_count:
        # Without misreads, the same seed gives the same steps, and no step is labelled MIXED for its noise.
        _, _, noiseless_labels = simulate_test_steps(World(settings.with_defaults(["p_misread"]), seed), seed)
        misread_f1_scores, _ = match_true_objects(predicted_labels, noiseless_labels, world, model.n_objects)
        metrics["object_f1_with_misreads"] = misread_f1_scores.mean()
    animation_columns = {
        "step": range(ANIMATION_STEPS),
        "object": predicted_labels[:ANIMATION_STEPS],
        "patch": observations[:ANIMATION_STEPS].astype(float).tolist(),
    }
    return [
        output_directory.write_table("metrics", build_metrics_table(metrics)),
        output_directory.write_table("glimpses", pa.table(animation_columns)),
        output_directory.write_table("drawings", _build_drawings_table(model, world, matches, is_paper_method)),
    ]


def _compute_accuracies(
    model: ObjectModel, states: np.ndarray, actions: np.ndarray, true_labels: np.ndarray
) -> dict[str, float]:
    """Return the next-state accuracy of `model`, and of repeating the state, within objects and the background."""
    predicted_states = model.predict_next_states(states, model.actions(actions[:, None]))[0]
    is_correct = predicted_states[:-1] == states[1:]
    is_repeated = states[:-1] == states[1:]
    has_same_label = true_labels[:-1] == true_labels[1:]
    masks = {
        "objects": has_same_label & (true_labels[1:] >= 0),
        "background": has_same_label & (true_labels[1:] == BACKGROUND),
    }
    metrics = {}
    for name, mask in masks.items():
        if mask.any():
            metrics[f"accuracy_{name}"] = is_correct[mask].mean()
            metrics[f"accuracy_{name}_repeat_last"] = is_repeated[mask].mean()
    return metrics


def _build_drawings_table(model: ObjectModel, world: World, matches: np.ndarray, is_paper_method: bool) -> pa.Table:
    """Return the pixels of the reconstructed and true objects. `matches` holds each true object's predicted object."""
    reconstruct = drawing.reconstruct_from_anchor if is_paper_method else drawing.reconstruct_from_members
    patches = model.states.get_representative_rows()
    move_table = build_move_table(world.settings)
    true_ids = {int(object_id): true_id for true_id, object_id in enumerate(matches)}
    rows = []
    for object_id in range(model.n_objects):
        image = reconstruct(model.forecasts, np.flatnonzero(model.labels == object_id), patches, move_table)
        rows += image.to_rows(kind="found", object=object_id, true_object=true_ids.get(object_id))
    background_states = model.background
    if is_paper_method and not len(background_states):  # one state shows that the background predicts nothing
        background_states = np.flatnonzero(model.labels == NO_OBJECT)[:1]
    if len(background_states):
        rows += reconstruct(model.forecasts, background_states, patches, move_table).to_rows(kind="background")
    for true_id, shape in enumerate(get_true_objects(world)):
        rows += drawing.ObjectImage.from_shape(shape).to_rows(kind="true", true_object=true_id)
    return pa.Table.from_pylist(rows, DRAWINGS_SCHEMA)
