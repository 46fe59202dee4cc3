"""Measure a cartpole model on a new task without new steps, with each kind of terminal value (docs/control.md).

python benchmarks/control_relabel.py [--seeds 0 1 2] [--steps 50000] [--store DIR] [--ablation]

The new task is to swing up and balance the pole with the cart at TARGET_POSITION. `--ablation` keeps the relabeled
world model and policy, and replaces the planner's terminal value by 0, and by the value of staying in the state Z+S.
Z is the standardized observation, and S is trained on the stored steps with the target of the PGA's second level.
"""

import argparse
import copy
import tempfile
import time
from unittest import mock

import numpy as np
import torch
from control import evaluate_policy, train_controller
from dm_control_env import ACTION_REPEAT
from torch import nn

from sensorimotor.methods.control.networks import AgentNetworks
from sensorimotor.methods.control.replay import ReplayBuffer

TASK = "cartpole-swingup"
TARGET_POSITION = 1.0
S_UPDATES = 3_000
S_TARGET_INTERVAL = 10


def compute_rewards(observations):
    """Return rewards of up to 1 per simulator step. They fall to a tenth at 1 m from the target."""
    upright = (observations[:, 1].clip(-1, 1) + 1) / 2
    return ACTION_REPEAT * upright * 0.1 ** ((observations[:, 0] - TARGET_POSITION) ** 2)


def fit_second_level(agent, steps):
    """Return a network from Z to S, trained towards the change of Z plus the discounted S of a target network."""
    replay = ReplayBuffer(agent.spec)
    replay.append_steps(steps)
    states = agent.compute_states(replay.observations)
    size = states.shape[1]
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(size, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, size))
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    for update in range(S_UPDATES):
        if update % S_TARGET_INTERVAL == 0:
            target_network = copy.deepcopy(network).requires_grad_(False)
        rows = replay.transition_rows[torch.randint(len(replay.transition_rows), (256,))]
        targets = states[rows + 1] - states[rows] + agent.settings.gamma * target_network(states[rows + 1])
        optimizer.zero_grad()
        nn.functional.mse_loss(network(states[rows]), targets).backward()
        optimizer.step()
    return network


def compare_terminal_values(model, steps):
    """Print the return of `model` on the new task without a planner, and with other terminal values."""
    agent = model.agent
    second_level = fit_second_level(agent, steps)

    def predict_successor_values(networks, states, actions):
        z = torch.from_numpy(states)
        observations = agent.compute_observations(z + second_level(z))
        return compute_rewards(observations.numpy())[None] / (agent.reward_scale.item() * (1 - agent.settings.gamma))

    def predict_zero_values(networks, states, actions):
        return np.zeros((1, len(states)))

    print(f"  no planner: {evaluate_policy(TASK, model.policy(horizon=0).select_actions, compute_rewards):.0f}")
    for name, predict_values in {"Z+S": predict_successor_values, "0": predict_zero_values}.items():
        with mock.patch.object(AgentNetworks, "predict_values", predict_values):
            mean_return = evaluate_policy(TASK, model.policy().select_actions, compute_rewards)
        print(f"  terminal value {name}: {mean_return:.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--store", help="A store that may already hold the runs of control.py.")
    parser.add_argument("--ablation", action="store_true")
    options = parser.parse_args()
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as temporary_store:
            run = train_controller(TASK, options.steps, seed, options.store or temporary_store)
            steps = run.table("steps").sort_by([("episode", "ascending"), ("step", "ascending")])
            original_model = run.model()
        start_time = time.process_time()
        model = original_model.relabel(steps, lambda observations, _: compute_rewards(observations["observation"]))
        cpu_seconds = time.process_time() - start_time
        mean_return = evaluate_policy(TASK, model.policy().select_actions, compute_rewards)
        print(f"seed {seed}: the return is {mean_return:.0f} after {cpu_seconds:.0f} CPU s of relabeling.", flush=True)
        if options.ablation:
            original_return = evaluate_policy(TASK, original_model.policy().select_actions, compute_rewards)
            print(f"  before relabeling: {original_return:.0f}")
            compare_terminal_values(model, steps)


if __name__ == "__main__":
    main()
