"""Frames of random play in Atari games, with OCAtari's objects as ground truth. Needs `pip install ale-py ocatari`."""

from collections import defaultdict

import ale_py
import gymnasium
import numpy as np
from ocatari import core
from worlds import LabeledFrames

GAMES = ("AirRaid", "Boxing", "Carnival", "MsPacman", "Pong", "Riverraid", "SpaceInvaders", "Tennis")
MAX_STATIC_POSITIONS_PER_INSTANCE = 2

gymnasium.register_envs(ale_py)
_detect_objects_ram = core.detect_objects_ram
# OCAtari's arithmetic on the RAM overflows uint8, so it is given Python integers.
core.detect_objects_ram = lambda objects, ram, *args: _detect_objects_ram(objects, ram.astype(object), *args)


def generate_atari_frames(game, seed, frame_count):
    """Return `frame_count` labeled frames of `game`. The score display and classes that never move are not scored."""
    env = core.OCAtari(f"ALE/{game}-v5", hud=True, obs_mode="ori")
    rng = np.random.default_rng(seed)
    frames = []
    actions = []
    episodes = []
    instances = []
    positions = defaultdict(set)
    is_done = True
    episode = -1
    for step in range(frame_count):
        if is_done:
            frame, _ = env.reset(seed=int(rng.integers(2**31)))
            episode += 1
        frames.append(frame)
        for instance in env.objects:
            if instance and instance.category != "NoObject" and instance.w > 0 and instance.h > 0:
                instances.append((step, instance.category, *map(int, instance.xywh)))
                positions[instance.category].add(tuple(instance.xy))
        actions.append(rng.integers(env.action_space.n))
        episodes.append(episode)
        frame, _, terminated, truncated, _ = env.step(actions[-1])
        is_done = terminated or truncated
    scored_categories = {
        category
        for category, max_instance_count in core.get_max_objects(game, False).items()
        if len(positions.get(category, ())) > MAX_STATIC_POSITIONS_PER_INSTANCE * max_instance_count
    }
    categories = sorted(positions, key=lambda category: (category != "Player", category))
    boxes = [
        (step, categories.index(category), *box, category in scored_categories) for step, category, *box in instances
    ]
    return LabeledFrames.from_boxes(frames, actions, episodes, boxes)
