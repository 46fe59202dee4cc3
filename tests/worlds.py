"""Generators of frames with known objects and of signals with known behaviors, for the tests and the benchmarks."""

import io
from dataclasses import dataclass

import gymnasium
import numpy as np
import pyarrow as pa
from PIL import Image

from sensorimotor.evaluation.detections import TRUTH_SCHEMA
from sensorimotor.evaluation.gridworld import truth
from sensorimotor_actors.gridworld.world import World
from sensorimotor_actors.settings import GridworldSettings

DIRECTIONS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
MIN_VISIBLE_FRACTION = 0.7
BAND_COLORS = np.array([(250, 20, 20), (20, 250, 20), (20, 20, 250), (250, 250, 20), (250, 20, 250), (20, 250, 250)])


@dataclass
class LabeledFrames:
    """Frames with their actions, episode ids and ground-truth boxes. The actions move the true class 0."""

    frames: np.ndarray
    actions: np.ndarray
    episodes: np.ndarray
    truth: pa.Table

    @classmethod
    def from_boxes(cls, frames, actions, episodes, boxes):
        """Return the labeled frames whose `boxes` are (step, class, x, y, width, height, is_scored) tuples."""
        rows = [dict(zip(TRUTH_SCHEMA.names, box, strict=True)) for box in boxes]
        return cls(np.stack(frames), np.array(actions), np.array(episodes), pa.Table.from_pylist(rows, TRUTH_SCHEMA))


def simulate_gridworld(step_count, **settings):
    """Return a gridworld with `settings`, and the observations, actions and true labels of `step_count` steps."""
    world = World(GridworldSettings(**settings), 0)
    return world, *truth.simulate_test_steps(world, 0, int(step_count))


def generate_sprite_frames(
    seed,
    frame_count,
    background="changing",
    class_count=None,
    corruption=None,
    is_test_set=False,
    frame_side=48,
    episode_steps=100,
    texture_scale=1,
):
    """Return frames of textured sprites, 5 to 10 pixels on a side, on a random background with the same palette.

    `background` is "changing", "panning" or "still". `corruption` is None, "noise" or "jpeg". Class 0 has one
    instance, which the actions move. Every other class has up to two, which move at random. `is_test_set` gives
    different frames of the same classes.
    """
    appearance_rng = np.random.default_rng([seed, 0])
    palette = appearance_rng.integers(256, size=(appearance_rng.integers(3, 9), 3)).astype(np.uint8)
    if class_count is None:
        class_count = appearance_rng.integers(3, 7)
    textures = [
        appearance_rng.integers(len(palette), size=appearance_rng.integers(5, 11, 2)) for _ in range(class_count)
    ]
    rng = np.random.default_rng([seed, 1 + is_test_set])
    actions = rng.integers(len(DIRECTIONS), size=frame_count)
    frames = []
    boxes = []
    for step in range(frame_count):
        if step % episode_steps == 0:
            scene = rng.integers(len(palette), size=(2 * frame_side, 2 * frame_side))
            class_ids = [index for index in range(class_count) for _ in range(rng.integers(3) if index else 1)]
            max_positions = np.array([frame_side - np.array(textures[index].shape) for index in class_ids])
            max_positions = max_positions.reshape(-1, 2)
            positions = rng.integers(max_positions + 1)
            pan_direction = DIRECTIONS[rng.integers(1, len(DIRECTIONS))]
        if background == "changing":
            scene = rng.integers(len(palette), size=(frame_side, frame_side))
        elif background == "panning":
            scene = np.roll(scene, pan_direction, axis=(0, 1))
        canvas = scene.repeat(texture_scale, 0).repeat(texture_scale, 1)[:frame_side, :frame_side]
        boxes += [(step, *box) for box in _draw_sprites(canvas, textures, class_ids, positions)]
        frames.append(_corrupt_frame(palette[canvas], corruption, rng))
        displacements = rng.integers(-2, 3, positions.shape)
        displacements[:1] = 2 * DIRECTIONS[actions[step]]
        positions = (positions + displacements).clip(0, max_positions)
    return LabeledFrames.from_boxes(frames, actions, np.arange(frame_count) // episode_steps, boxes)


def _draw_sprites(canvas, textures, class_ids, positions):
    """Draw the instances on `canvas`, and return their (class, x, y, width, height, is_scored) tuples."""
    instance_map = np.full(canvas.shape, -1)
    boxes = []
    for index, (class_id, (y, x)) in enumerate(zip(class_ids, positions, strict=True)):
        height, width = textures[class_id].shape
        canvas[y : y + height, x : x + width] = textures[class_id]
        instance_map[y : y + height, x : x + width] = index
        boxes.append((class_id, x, y, width, height))
    return [
        (*box, (instance_map == index).sum() >= MIN_VISIBLE_FRACTION * textures[box[0]].size)
        for index, box in enumerate(boxes)
    ]


def _corrupt_frame(frame, corruption, rng):
    if corruption == "noise":
        return rng.normal(frame, 8).round().clip(0, 255).astype(np.uint8)
    if corruption == "jpeg":
        buffer = io.BytesIO()
        Image.fromarray(frame).save(buffer, "jpeg")
        return np.asarray(Image.open(buffer))
    return frame


def generate_game_frames(frame_count):
    """Return frames of two sprites on black. The actions move class 0, which has two poses; class 1 drifts left."""
    rng = np.random.default_rng(0)
    masks = rng.random((3, 7, 7)) < 0.7
    actions = rng.integers(3, size=frame_count)
    frames = np.zeros((frame_count, 40, 60, 3), np.uint8)
    boxes = []
    player_x = 25
    for step, frame in enumerate(frames):
        enemy_x = 51 - step // 2 % 50
        frame[5:12, player_x : player_x + 7][masks[step % 2]] = 200
        frame[25:32, enemy_x : enemy_x + 7][masks[2]] = 200
        boxes += [(step, 0, player_x, 5, 7, 7, True), (step, 1, enemy_x, 25, 7, 7, True)]
        player_x = int(np.clip(player_x + 2 * (actions[step] - 1), 2, 51))
    return LabeledFrames.from_boxes(frames, actions, np.zeros(frame_count, int), boxes)


def generate_banded_frames(frame_count):
    """Return frames of two banded objects at random scales, beside a distractor whose bands change every episode."""
    rng = np.random.default_rng(0)
    frames = np.full((frame_count, 48, 64, 3), 120, np.uint8)
    frames[:, :24] = (90, 140, 230)
    episodes = np.arange(frame_count) // 5
    distractors = [rng.permutation(len(BAND_COLORS))[:5] for _ in range(episodes[-1] + 1)]
    boxes = []
    for step, frame in enumerate(frames):
        for class_id, bands in enumerate(([0, 1, 2, 3, 4], [5, 3, 1, 0, 2], distractors[episodes[step]])):
            x = 20 * class_id + rng.integers(12)
            band_height = rng.integers(3, 7)
            top = 24 - 2 * band_height
            shaded_colors = BAND_COLORS[bands] * rng.uniform(0.5, 1)
            frame[top : top + 5 * band_height, x : x + 8] = shaded_colors.repeat(band_height, 0)[:, None]
            boxes.append((step, class_id, x, top, 8, 5 * band_height, class_id < 2))
    return LabeledFrames.from_boxes(frames, np.zeros(frame_count, int), episodes, boxes)


def generate_minigrid_frames(name, seed, frame_count, tile_size=8, episode_steps=50):
    """Return frames of random actions in the MiniGrid world `name`. Keys, balls, boxes and doors are scored."""
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

    env = gymnasium.make(f"minigrid:{name}").unwrapped
    rng = np.random.default_rng(seed)
    frames = []
    actions = []
    episodes = []
    boxes = []
    is_done = True
    episode = -1
    for step in range(frame_count):
        if is_done or env.step_count >= episode_steps:
            env.reset(seed=int(rng.integers(2**31)))
            episode += 1
        frames.append(env.get_frame(tile_size=tile_size))
        boxes.append((step, 0, *(tile_size * np.array(env.agent_pos)), tile_size, tile_size, False))
        for index, cell in enumerate(env.grid.grid):
            if cell and cell.type != "wall":
                y, x = divmod(index, env.width)
                is_scored = cell.type in ("key", "ball", "box", "door") and (x, y) != tuple(env.agent_pos)
                class_id = 10 * OBJECT_TO_IDX[cell.type] + COLOR_TO_IDX[cell.color]
                boxes.append((step, class_id, tile_size * x, tile_size * y, tile_size, tile_size, is_scored))
        actions.append(rng.integers(env.action_space.n))
        episodes.append(episode)
        _, _, terminated, truncated, _ = env.step(actions[-1])
        is_done = terminated or truncated
    return LabeledFrames.from_boxes(frames, actions, episodes, boxes)


def generate_behavior_signals(seed, segment_length, segment_count, behavior_count=4, column_count=4):
    """Return noisy sinusoidal signals (steps, `column_count`) and their behavior labels (steps,).

    There are `segment_count` segments of about `segment_length` steps. The `behavior_count` behaviors differ in their
    offsets, amplitudes, phases and periods.
    """
    rng = np.random.default_rng(seed)
    segment_labels = (
        np.cumsum(
            np.append(np.ones(behavior_count, int), rng.integers(1, behavior_count, segment_count - behavior_count))
        )
        % behavior_count
    )
    labels = np.repeat(segment_labels, (segment_length * rng.uniform(0.5, 1.5, segment_count)).astype(int))
    periods = segment_length / 6 * rng.uniform(0.5, 1.5, behavior_count)
    phase = np.cumsum(2 * np.pi / periods[labels])
    offsets = rng.normal(0, 0.6, (behavior_count, column_count))
    amplitudes, phase_shifts = rng.uniform(0.3, 1.5, (2, behavior_count, column_count))
    signals = offsets[labels] + amplitudes[labels] * np.sin(phase[:, None] + 5 * phase_shifts[labels])
    return signals + rng.normal(0, 0.2, signals.shape), labels
