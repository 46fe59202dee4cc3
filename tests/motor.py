"""A simulated motor whose faults are known, and monitors that are fitted to arrays without a run."""

import numpy as np
from scipy.signal import lfilter
from support import write_csv

from sensorimotor.datasets.episode_batch import EpisodeBatch
from sensorimotor.datasets.user_inputs import parse_episode
from sensorimotor.methods.monitor.fitting import fit_monitor_to_batch
from sensorimotor_actors.episodes import Action, Sense, Spec

COLUMN_NAMES = ("speed", "current", "heat", "vibration")
SOURCE_SETTINGS = {"source.observation": list(COLUMN_NAMES), "source.action": "command", "source.time": "t"}


def simulate_motor(seed, step_count):
    """Return observations and commands. Speed follows the command, current their difference, and heat the current."""
    rng = np.random.default_rng(seed)
    commands = lfilter([0.45], [1, -0.9], rng.normal(size=step_count))
    speed = lfilter([0, 0.3], [1, -0.7], commands)
    current = 2 * (np.append(0, commands[:-1]) - speed)
    temperature = lfilter([0.5], [1, -0.8], current)
    observations = np.column_stack([speed, current, temperature, rng.normal(size=step_count)])
    return observations + 0.1 * rng.normal(size=observations.shape), commands[:, None]


def write_motor_log(path, observations, commands):
    """Write a CSV log at 10 Hz that starts at 100 s. NaN becomes an empty cell."""
    cells = np.column_stack([observations, commands])
    columns = dict(zip([*COLUMN_NAMES, "command"], np.where(np.isnan(cells), None, cells).T, strict=True))
    return write_csv(path, t=100 + np.arange(len(commands)) / 10, **columns)


def create_spec(column_names, action_names=(), **sense_fields):
    sense = Sense(name="observation", kind="float", shape=(len(column_names),), components=column_names, **sense_fields)
    return Spec(senses=(sense,), action=Action(kind="continuous", names=action_names))


def create_batch(spec, episodes):
    """Return `episodes`, each a pair of observations and actions, as one batch."""
    return EpisodeBatch.concatenate([parse_episode(spec, observations, actions) for observations, actions in episodes])


def fit_monitor(spec, episodes):
    return fit_monitor_to_batch(spec, create_batch(spec, episodes))[0]


def score_episode(monitor, observations, actions=None):
    return monitor.score_episodes(parse_episode(monitor.spec, observations, actions))[0]
