"""Baselines for the speed benchmarks: each task as a competent user would implement it without this project."""

import random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

RAY_LENGTH = 5


def simulate_gridworld_with_numpy(step_count):
    """Simulate `step_count` gridworld steps by rendering the whole world and slicing the patch at every step."""
    generator = np.random.default_rng(0)
    objects = generator.integers(1, 4, (2, 6, 6))
    background = generator.integers(1, 4, (20, 20))
    corners = [(0, 0), (8, 8)]
    patches = []
    for _ in range(step_count):
        if random.random() < 0.05:
            background = generator.integers(1, 4, (20, 20))
        world = background.copy()
        for index in range(2):
            if random.random() < 0.1:
                corners[index] = random.randrange(15), random.randrange(15)
            if random.random() >= 0.2:
                top, left = corners[index]
                world[top : top + 6, left : left + 6] = objects[index]
        row, column = random.randrange(18), random.randrange(18)
        patches.append(world[row : row + 3, column : column + 3].ravel())


def count_transitions_with_duckdb(files, state_by_patch, output_directory):
    """Count the transitions in the Parquet `files` with DuckDB. The array `state_by_patch` maps a patch to a state."""
    patches = np.flatnonzero(state_by_patch >= 0)
    connection = duckdb.connect()
    connection.register("states", pa.table({"patch": patches, "state": state_by_patch[patches]}))
    transitions = " union all ".join(
        f"select patch, action, lead(patch) over () as next_patch from '{file}'" for file in files
    )
    connection.execute(f"""
        copy (select a.state, action, b.state as next_state, count(*) as count
              from ({transitions}) t join states a using (patch) join states b on b.patch = next_patch group by all)
        to '{output_directory}/counts.parquet'""")


def count_transitions_with_ray_data(files, state_by_patch, output_directory):
    """Count the transitions in the Parquet `files` with Ray Data's `groupby`, into `output_directory`."""
    import ray.data

    def read_transitions(batch):
        for file in batch["item"]:
            table = pq.read_table(file, columns=["patch", "action"])
            states = state_by_patch[table["patch"].to_numpy()]
            yield pa.table({"state": states[:-1], "action": table["action"][:-1], "next_state": states[1:]})

    file_dataset = ray.data.from_items(files, override_num_blocks=len(files))
    transitions = file_dataset.map_batches(read_transitions, batch_size=None)
    transitions.groupby(["state", "action", "next_state"], num_partitions=8).count().write_parquet(output_directory)


def simulate_robot_with_pybullet(frame_count):
    """Simulate `frame_count` frames of the same robot and expert with 240 Hz physics, TinyRenderer and rayTestBatch."""
    from sensorimotor_actors.robot.arena import sample_arena
    from sensorimotor_actors.robot.camera import CAMERA_HEIGHT, RAY_ANGLES
    from sensorimotor_actors.robot.expert_policy import ExpertPolicy
    from sensorimotor_actors.robot.physics import PhysicsWorld, pybullet

    physics = PhysicsWorld([sample_arena(np.random.default_rng(0), 7, False)], physics_hz=240, solver_iterations=50)
    expert_policy = ExpertPolicy(1)
    for _ in range(frame_count):
        (pose,), _ = physics.read_state()
        physics.render(0, pose, 32)
        origin = np.array([*pose[:2], CAMERA_HEIGHT])
        angles = pose[2] + RAY_ANGLES
        ray_ends = origin + RAY_LENGTH * np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])
        hits = pybullet.rayTestBatch([origin] * len(ray_ends), ray_ends, physicsClientId=physics.client)
        commands, _ = expert_policy(np.array([[RAY_LENGTH * hit[2] for hit in hits]]))
        physics.apply_commands(commands)
    physics.close()


def _flatten_vectors(*vectors):
    """Return the x, y and z of each ROS vector in `vectors`, as one list."""
    return [value for vector in vectors for value in (vector.x, vector.y, vector.z)]


def _read_bag(path):
    """Return, for each topic of the bag at `path`, its latest values at the time of every scan."""
    from rosbags.highlevel import AnyReader

    extractors = {
        "/scan": lambda message: message.ranges,
        "/odom": lambda message: _flatten_vectors(message.twist.twist.linear, message.twist.twist.angular),
        "/imu": lambda message: _flatten_vectors(message.angular_velocity, message.linear_acceleration),
        "/cmd_vel": lambda message: _flatten_vectors(message.linear, message.angular),
    }
    times = {topic: [] for topic in extractors}
    values = {topic: [] for topic in extractors}
    with AnyReader([path]) as reader:
        for connection, time, data in reader.messages():
            times[connection.topic].append(time)
            values[connection.topic].append(extractors[connection.topic](reader.deserialize(data, connection.msgtype)))
    latest_rows = {topic: np.searchsorted(times[topic], times["/scan"], "right") - 1 for topic in extractors}
    return {topic: np.array(values[topic], np.float32)[rows] for topic, rows in latest_rows.items()}


def read_bags(input_directory, output_directory):
    """Read every bag in `input_directory` with rosbags, and write its aligned rows to `output_directory`."""
    for path in sorted(input_directory.glob("*.bag")):
        np.savez(output_directory / "steps.npz", **_read_bag(path))


def read_lerobot(input_directory, output_directory):
    """Read the LeRobot set in `input_directory` with multithreaded PyAV, and write 32x32 frames and vectors."""
    import av

    table_paths = sorted(input_directory.rglob("*.parquet"))
    video_paths = sorted(input_directory.rglob("*.mp4"))
    scaling = {"width": 32, "height": 32, "format": "rgb24", "interpolation": "AREA"}
    for table_path, video_path in zip(table_paths, video_paths, strict=True):
        table = pq.read_table(table_path)
        with av.open(video_path) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            frames = [frame.to_ndarray(**scaling) for frame in container.decode(video=0)]
        vectors = {name: np.stack(table[name].to_numpy()) for name in ("observation.state", "action")}
        np.savez(output_directory / "steps.npz", frames=np.stack(frames), **vectors)


def train_eagerly(learner, get_sampler, update_count):
    """Train the network of `learner` in eager mode with torch's Adam. Return the losses of `update_count` updates."""
    import torch

    from sensorimotor.methods.pga.training.learner import MAX_GRADIENT_NORM

    settings = learner.settings
    optimizer = torch.optim.Adam(learner.network.parameters())
    loss_history = []
    for update in range(update_count):
        tensors = learner.sample_tensors(get_sampler, update, range(settings.micro_batches))
        losses = learner.compute_losses(*(tensor.to(learner.device) for tensor in tensors))
        optimizer.zero_grad()
        losses.sum().backward()
        for parameters in learner.network.get_parameter_groups():
            torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * learner.schedule.compute_rate_factor(update)
        optimizer.step()
        loss_history.append(losses.tolist())
        learner.network.sync_target_network(update + 1)
    return loss_history
