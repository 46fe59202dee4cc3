"""Measure the PGA's open-loop error on random actions, beside an MLP and a linear model (docs/control.md).

python benchmarks/prediction.py [TASK ...] [--seeds 0] [--steps 20000]

Reacher-v5 needs `pip install 'gymnasium[mujoco]'`, and kuka needs the extra `robot`.
"""

import argparse
import tempfile

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation

import sensorimotor

TASKS = {
    "Reacher-v5": "Reacher-v5",
    "kuka": "prediction:KukaEnv",
    "Pendulum-v1": "Pendulum-v1",
    "Acrobot-v1": "Acrobot-v1",
    "hidden-velocity": "prediction:create_pendulum_without_velocity",
    "noisy": "prediction:create_noisy_pendulum",
}


class KukaEnv(gymnasium.Env):
    """PyBullet's KUKA arm under velocity control, with the 7 joints' positions and velocities as its observation."""

    action_space = gymnasium.spaces.Box(-1, 1, (7,))
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (14,))

    def __init__(self):
        import pybullet
        import pybullet_data
        from pybullet_utils.bullet_client import BulletClient

        self.client = BulletClient(pybullet.DIRECT)
        self.client.setGravity(0, 0, -9.81)
        self.arm = self.client.loadURDF(f"{pybullet_data.getDataPath()}/kuka_iiwa/model.urdf", useFixedBase=True)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        for joint, angle in enumerate(self.np_random.uniform(-1, 1, 7)):
            self.client.resetJointState(self.arm, joint, angle)
        return self.read_joints(), {}

    def step(self, action):
        self.client.setJointMotorControlArray(
            self.arm, range(7), self.client.VELOCITY_CONTROL, targetVelocities=action, forces=[100] * 7
        )
        for _ in range(8):
            self.client.stepSimulation()
        self.step_count += 1
        return self.read_joints(), 0.0, False, self.step_count == 100, {}

    def read_joints(self):
        return np.array([state[:2] for state in self.client.getJointStates(self.arm, range(7))]).T.ravel()


def create_pendulum_without_velocity():
    space = gymnasium.spaces.Box(-1, 1, (2,))
    return TransformObservation(gymnasium.make("Pendulum-v1"), lambda observation: observation[:2], space)


def create_noisy_pendulum():
    """Return Pendulum-v1 with Gaussian noise of about a tenth of each component's standard deviation."""
    environment = gymnasium.make("Pendulum-v1")
    return TransformObservation(
        environment,
        lambda observation: environment.np_random.normal(observation, [0.07, 0.07, 0.35]),
        gymnasium.spaces.Box(-np.inf, np.inf, (3,)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=20_000)
    options = parser.parse_args()
    for task in options.tasks:
        for seed in options.seeds:
            source = {"kind": "gymnasium", "id": TASKS.get(task, task), "steps": options.steps}
            with tempfile.TemporaryDirectory() as store:
                experiment = {"seed": seed, "source": source, "method": {"kind": "pga"}}
                metrics = sensorimotor.run(experiment, {}, store, quiet=True).metrics
            for suffix in ("", "_mlp", "_linear", "_repeat_last"):
                errors = "; ".join(f"{metrics[f'vector_rmse_{horizon}{suffix}']:.3g}" for horizon in (1, 5, 20))
                print(f"{task}, seed {seed}, {suffix.lstrip('_') or 'pga'}: {errors}", flush=True)


if __name__ == "__main__":
    main()
