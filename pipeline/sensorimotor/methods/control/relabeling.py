"""Training for a new reward without the environment, on stored steps and on steps that the world model predicts.

The stored steps rarely visit the states that a new task needs. Short predicted episodes of the new policy, which start
in stored states, extend them, as in MBPO (Janner et al., 2019).
"""

import copy
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import torch

from sensorimotor.methods.control.agent import Agent
from sensorimotor.methods.control.collection import MAX_EXPLORATION_NOISE
from sensorimotor.methods.control.learner import Learner
from sensorimotor.methods.control.networks import AgentNetworks
from sensorimotor.methods.control.replay import ReplayBuffer
from sensorimotor_actors.episodes import to_table

ROUND_COUNT = 8
PREDICTED_EPISODE_COUNT = 200
PREDICTED_EPISODE_STEPS = 40


def train_for_reward(
    original_agent: Agent, steps: pa.Table, append_rewards: Callable[[pa.Table], pa.Table], updates: int, seed: int
) -> Agent:
    """Return an agent after `updates` updates on `steps`, whose `reward` column `append_rewards` computes.

    Its world model continues from that of `original_agent`, which alone predicts the additional steps.
    """
    # A multi-step return would include the recorded actions, which pursue the old task.
    replay = ReplayBuffer(original_agent.spec, return_steps=1)
    replay.append_steps(append_rewards(steps))
    agent = Agent(original_agent.spec, original_agent.settings, seed)
    agent.world_model = copy.deepcopy(original_agent.world_model)
    learner = Learner(agent)
    generator = np.random.default_rng(seed)
    for round_index in range(ROUND_COUNT):
        if round_index and agent.settings.horizon:
            start_rows = generator.integers(len(steps), size=PREDICTED_EPISODE_COUNT)
            predicted_steps = _predict_steps(original_agent, agent, replay.observations[start_rows], generator)
            replay.append_steps(append_rewards(predicted_steps))
        learner.run_updates(replay, (updates + round_index) // ROUND_COUNT, generator)
    return agent


def _predict_steps(
    model_agent: Agent, policy_agent: Agent, observations: torch.Tensor, generator: np.random.Generator
) -> pa.Table:
    """Return a `steps` table without rewards, with an episode from each of the encoded `observations`.

    The world model of `model_agent` predicts the result of the actions of the policy of `policy_agent`, with noise.
    """
    encoder = model_agent.encoder
    model_networks = AgentNetworks(model_agent)
    policy_networks = AgentNetworks(policy_agent)
    episodes = np.arange(len(observations))
    tables = []
    for step in range(PREDICTED_EPISODE_STEPS):
        # Decoding rounds a predicted category, so the prediction continues from the observation in the table.
        sense_values = encoder.decode_observations(observations)
        observations = encoder.encode_observations(sense_values)
        vectors = policy_networks.predict_actions(policy_agent.compute_states(observations).numpy())
        vectors += generator.normal(0, MAX_EXPLORATION_NOISE, vectors.shape)
        actions = encoder.decode_actions(torch.from_numpy(vectors))
        states = model_agent.compute_states(observations).numpy()
        prediction = model_networks.predict_step(states, encoder.encode_actions(actions).numpy())
        terminated = prediction.termination_logits * model_agent.can_terminate.item() > 0
        columns = {"episode": episodes, "step": np.full(len(episodes), step), "terminated": terminated}
        for sense, values in zip(model_agent.spec.senses, sense_values, strict=True):
            columns[sense.name] = values.numpy().astype(np.int64 if sense.kind == "integer" else np.float64)
        tables.append(to_table(columns | {"action": actions.numpy()}))
        if terminated.all():
            break
        episodes = episodes[~terminated]
        observations = model_agent.compute_observations(torch.from_numpy(prediction.next_states[~terminated]))
    return pa.concat_tables(tables).sort_by([("episode", "ascending"), ("step", "ascending")])
