"""Write the sample logs of the tutorial: `python examples/sample_logs.py DIRECTORY`.

A simulated rover alternates between waiting, cruising and turning. DIRECTORY/good gets 20 healthy logs, and
DIRECTORY/new gets 8 more, of which 3 have a fault.
"""

import csv
import sys
from pathlib import Path

import numpy as np

RATE_HZ = 20
STEP_COUNT = 1_200
FAULT_STEP = 700
COMMANDS = np.array([(0.0, 0.0), (0.8, 0.0), (0.4, 0.7)])
"""The throttle and steering of each behaviour."""
COLUMNS = ("time", "sense_speed", "sense_yaw_rate", "sense_current", "sense_voltage", "action_throttle", "action_steer")
NOISE_STD = np.array([0.02, 0.02, 0.1, 0.02])
FAULTS = {2: "dragging brake", 4: "frozen gyro", 7: "weak battery"}
"""The fault of each new log that has one, by the log's number."""


def simulate_rover(seed: int, fault: str | None = None) -> np.ndarray:
    """Return a log of shape (STEP_COUNT, len(COLUMNS)). A `fault` starts at FAULT_STEP."""
    rng = np.random.default_rng(seed)
    behaviors = np.cumsum(rng.integers(1, len(COMMANDS), 30)) % len(COMMANDS)
    commands = COMMANDS[np.repeat(behaviors, rng.integers(60, 160, len(behaviors)))[:STEP_COUNT]]
    commands = commands + rng.normal(0, 0.03, commands.shape)

    observations = np.zeros((STEP_COUNT, len(NOISE_STD)))
    speed = 0.0
    yaw_rate = 0.0
    current = 0.5
    for step, (throttle, steer) in enumerate(commands):
        active_fault = fault if step >= FAULT_STEP else None
        resistance = 0.25 if active_fault == "weak battery" else 0.1
        observations[step] = speed, yaw_rate, current, 24 - resistance * current
        drag = 1.5 if active_fault == "dragging brake" else 1.0
        current = 0.5 + 12 * abs(throttle - 0.3 * speed)
        speed += 0.15 * (2 * throttle - drag * speed)
        yaw_rate += 0.3 * (steer * speed - yaw_rate)
    observations += rng.normal(0, NOISE_STD, observations.shape)
    if fault == "frozen gyro":
        observations[FAULT_STEP:, 1] = observations[FAULT_STEP, 1]
    return np.column_stack([np.arange(STEP_COUNT) / RATE_HZ, observations, commands])


def write_log(path: Path, rows: np.ndarray) -> None:
    """Write `rows` as a CSV file with a header."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *rows.round(4).tolist()])


def write_sample_logs(directory: Path) -> None:
    """Write the healthy logs to `directory`/good, and the logs to review to `directory`/new."""
    for log_index in range(20):
        write_log(directory / f"good/drive-{log_index}.csv", simulate_rover(log_index))
    for log_index in range(8):
        write_log(directory / f"new/drive-{log_index}.csv", simulate_rover(100 + log_index, FAULTS.get(log_index)))


if __name__ == "__main__":
    write_sample_logs(Path(sys.argv[1]))
