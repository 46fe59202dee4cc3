"""Time each feature interleaved with its baseline, for the tables in docs/performance.md. Use an idle machine.

python benchmarks/speed.py [SECTION ...] [--repeats 3]
"""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import alternatives
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
from timing import compare, main

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import OFFLINE_ENVIRONMENT, create_ray_builder, format_overrides, run_command, run_in_process

import sensorimotor
from sensorimotor.experiment.planning import plan_experiment
from sensorimotor.store.stage import load_committed_output
from sensorimotor_actors.settings import GridworldSettings, RobotSettings

SEED = 4242
NUMPY_BASELINE = {"numpy_loop": partial(alternatives.simulate_gridworld_with_numpy, 300_000)}
NUMPY_TIME_FACTOR = {"numpy_loop": 100}
"""The numpy baseline simulates a hundredth of the paper's 3e7 steps."""
SHORT_TRAINING = {"method.updates": 100, "method.driving_arenas": 0}
CSV_COLUMNS = {"source.observation": "s*", "source.action": "a", "source.episode": "trip"}
BLOCK_ROWS = 100_000
GPU_UPDATE_COUNT = 20


def run_cli(*arguments):
    """Run the `sensorimotor` command with `arguments`, and check that it succeeds."""
    result = run_command(*arguments, timeout=3600)
    assert result.returncode == 0, result.stderr


def create_cold_run(directory, preset, overrides=None, use_api=False):
    """Return a function that runs `preset` in a new store under `directory`, by the CLI or by the Python API."""
    overrides = {"seed": SEED, **(overrides or {})}

    def run_preset():
        with tempfile.TemporaryDirectory(dir=directory) as store:
            if use_api:
                sensorimotor.run(preset, overrides, store, quiet=True)
            else:
                run_cli("run", preset, *format_overrides(overrides), "--store", store)

    return run_preset


def write_log(directory, block_count):
    """Write a CSV of `block_count` 11 MB blocks with ten signals and an action. Return the overrides that read it."""
    generator = np.random.default_rng(SEED)
    path = directory / f"{block_count}.csv"
    columns = {f"s{index}": generator.normal(size=BLOCK_ROWS).round(6) for index in range(10)}
    columns["a"] = generator.random(BLOCK_ROWS)
    episodes = np.arange(BLOCK_ROWS) // 1000
    with pyarrow.csv.CSVWriter(path, pa.table(columns | {"trip": episodes}).schema) as writer:
        for block_index in range(block_count):
            writer.write(pa.table(columns | {"trip": 100 * block_index + episodes}))
    return {"source.path": str(path), **CSV_COLUMNS}


def rebuild_stages(store, worker_count, *stages):
    """Build `stages` again in `store`, on `worker_count` Ray workers."""
    for path in filter(Path.exists, (Path(store.uri, stage.path) for stage in stages)):
        path.rename(tempfile.mkdtemp(dir=store.uri))  # deleting the directory would add to the measured time
    with create_ray_builder(store, worker_count) as build_stages:
        build_stages(*stages)


def benchmark_gridworld(directory, repeats):
    """Time 3e7 steps of each gridworld variant."""
    from sensorimotor_actors.gridworld.world import World

    def create_simulation(**settings):
        world = World(GridworldSettings(**settings), SEED)
        generator = np.random.default_rng(SEED)
        world.simulate_episode(10, generator)
        return lambda: [len(world.simulate_episode(1_000_000, generator)) for _ in range(30)]

    variants = {name: create_simulation(**{name: True}) for name in ("linked", "identical", "rotatable")}
    variants |= {"small": create_simulation(object_size=2), "p_env_1": create_simulation(p_env=1)}
    compare(repeats, NUMPY_TIME_FACTOR, standard=create_simulation(), **variants, **NUMPY_BASELINE)


def benchmark_commands(directory, repeats):
    """Time a cold run of `objects-paper`, and the commands that build nothing."""
    compare(repeats, NUMPY_TIME_FACTOR, objects_paper=create_cold_run(directory, "objects-paper"), **NUMPY_BASELINE)
    store = run_in_process("objects", {"seed": SEED}, directory / "cached").stored.store.uri
    commands = {"cached_run": ["run", "objects", f"seed={SEED}"], "ls": ["ls"], "sql": ["sql", "from metrics"]}
    functions = {name: partial(run_cli, *arguments, "--store", store) for name, arguments in commands.items()}
    compare(5, help=partial(run_cli, "--help"), **functions)


def benchmark_interfaces(directory, repeats):
    """Time each feature through the CLI and through the Python API, on small and large inputs."""

    def compare_interfaces(name, cli_function, api_function):
        compare(repeats, **{f"{name}_cli": cli_function, f"{name}_api": api_function})

    logs = {"small": write_log(directory, 1), "large": write_log(directory, 9)}
    experiments = {
        "objects_small": ("objects", {"source.steps": 3e5}),
        "objects_large": ("objects", {"source.steps": 3e7}),
        "pga_small": ("pga", SHORT_TRAINING | {"source.steps": 5000, "source.test_steps": 1000}),
        "recording_small": ("recording", SHORT_TRAINING | logs["small"]),
    }
    for name, experiment in experiments.items():
        cli_run, api_run = (create_cold_run(directory, *experiment, use_api) for use_api in (False, True))
        compare_interfaces(name, cli_run, api_run)

    recording_run = run_in_process("recording", SHORT_TRAINING | logs["small"], directory / "recording")
    objects_run = run_in_process("objects", {"seed": SEED, "source.steps": 3e7}, directory / "objects")
    store_option = ["--store", objects_run.stored.store.uri]
    false_alarm_rates = iter(np.linspace(0.01, 0.02, 1000).tolist())  # a new rate for each call avoids the cache

    def apply_by_cli(path):
        override = f"method.false_alarm_rate={next(false_alarm_rates)}"
        run_cli("apply", path, override, "--store", recording_run.stored.store.uri)

    def apply_by_api(path):
        recording_run.apply(path, {"method.false_alarm_rate": next(false_alarm_rates)})

    compare_interfaces("report", partial(run_cli, "report", *store_option), objects_run.report)
    for size, query in {"small": "from metrics", "large": "select action, count(*) from steps group by all"}.items():
        path = logs[size]["source.path"]
        compare_interfaces(
            f"sql_{size}", partial(run_cli, "sql", query, *store_option), partial(objects_run.sql, query)
        )
        compare_interfaces(f"apply_{size}", partial(apply_by_cli, path), partial(apply_by_api, path))


def benchmark_counting(directory, repeats):
    """Time the counting of 3e7 transitions against DuckDB and Ray Data, and check that all three agree."""
    from sensorimotor.methods.objects.vectors.counting import read_codebooks

    plan = plan_experiment("objects-paper", {"seed": SEED}, directory / "counting")
    trial = plan.trials[0]
    states_stage, counts_stage, _ = trial.target_stages
    baselines = {
        "duckdb": alternatives.count_transitions_with_duckdb,
        "ray_groupby": alternatives.count_transitions_with_ray_data,
    }

    def run_baseline(name):
        shutil.rmtree(directory / name, ignore_errors=True)
        (directory / name).mkdir()
        baselines[name](files, state_by_patch, str(directory / name))

    build_counts = partial(rebuild_stages, plan.store, 2, counts_stage)
    with sensorimotor.session():
        build_counts()
        codebook, _ = read_codebooks(load_committed_output(plan.store / states_stage.path).read_bytes("codebooks"))
        episodes = load_committed_output(plan.store / trial.episodes.path)
        files = [episodes.directory.get_filesystem_path(file.name) for file in episodes.files]
        state_by_patch = np.full(2**18, -1, np.int32)
        state_by_patch[codebook.symbols[:, 0]] = codebook.ids
        compare(repeats, sensorimotor=build_counts, **{name: partial(run_baseline, name) for name in baselines})
    checksum_query = """select count(*), sum(hash(state::int, action::int, next_state::int, n::int))
        from '{}/*.parquet' t(state, action, next_state, n)"""
    output_directories = [plan.store / counts_stage.path, *(directory / name for name in baselines)]
    assert len({duckdb.sql(checksum_query.format(path)).fetchone() for path in output_directories}) == 1


def benchmark_workers(directory, repeats):
    """Time collection and counting on two workers and on one, with Ray already running."""
    with sensorimotor.session():
        for steps in ("3e7", "3e8"):
            plan = plan_experiment("objects-paper", {"seed": SEED, "source.steps": float(steps)}, directory / steps)
            stages = plan.trials[0].episodes, plan.trials[0].target_stages[1]
            rebuild_stages(plan.store, 2, *stages)
            builds = {f"{steps}_on_{count}": partial(rebuild_stages, plan.store, count, *stages) for count in (2, 1)}
            compare(repeats, **builds)


def benchmark_robot(directory, repeats):
    """Time 2,500 robot frames against PyBullet's default settings and renderer."""
    from sensorimotor_actors.rollout import Shard, simulate_shard

    source = RobotSettings(steps=5000, episode_steps=250, hard_starts=0, disturbed=0)
    simulate_shard(source, SEED, Shard(0, 10, 0))
    compare(
        repeats,
        sensorimotor=partial(simulate_shard, source, SEED, Shard(0, 2500, 0)),
        pybullet=partial(alternatives.simulate_robot_with_pybullet, 2500),
    )


def compare_gpu_updates(run, overrides, repeats):
    """Time GPU_UPDATE_COUNT updates of the model of `run` with the settings `overrides`, against eager PyTorch."""
    from sensorimotor.datasets.episode_dataset import EpisodeDataset
    from sensorimotor.datasets.splitting import read_statistics
    from sensorimotor.datasets.torch_threads import use_single_thread
    from sensorimotor.methods.pga.model.network import create_network
    from sensorimotor.methods.pga.model.pga import Pga
    from sensorimotor.methods.pga.training.chunk_scheduling import ChunkScheduler
    from sensorimotor.methods.pga.training.distributed import ProcessGroup
    from sensorimotor.methods.pga.training.learner import Learner

    episodes, split = (run.stored.load_stage_output(0, name) for name in ("episodes", "split"))
    dataset = EpisodeDataset.from_split(episodes, split)
    settings = run.model().network.settings.model_copy(update={"updates": 1000, "patience": 0, **overrides})
    get_gpu_sampler = ChunkScheduler(dataset, settings, "cuda").get_sampler
    get_cpu_sampler = ChunkScheduler(dataset, settings).get_sampler
    networks = [create_network(Pga, dataset.spec, read_statistics(split), settings, SEED) for _ in range(2)]
    learner, eager_learner = (Learner(network, SEED, ProcessGroup(device="cuda")) for network in networks)

    def train_with_graphs(update_count=GPU_UPDATE_COUNT):
        for _ in range(update_count):
            learner.run_update(get_gpu_sampler)
        return learner.loss_history

    def train_eagerly(update_count=GPU_UPDATE_COUNT):
        return alternatives.train_eagerly(eager_learner, get_cpu_sampler, update_count)

    with use_single_thread():
        np.testing.assert_allclose(train_with_graphs(5)[0], train_eagerly(5)[0], rtol=1e-2, atol=1e-2)
        compare(repeats, sensorimotor=train_with_graphs, eager=train_eagerly)


def benchmark_gpu(directory, repeats):
    """Time updates on a GPU after a warm-up, for three sizes of model."""
    import torch

    if not torch.cuda.is_available():
        print("No GPU is available.")
        return
    short_run = {"seed": SEED, "source.steps": 5000, "source.test_steps": 250, "method.driving_arenas": 0}
    models = {"default": ("pga", {}), "paper": ("pga-paper", {}), "wide": ("pga", {"hidden": 1024, "batch": 256})}
    for name, (preset, overrides) in models.items():
        print(f"| {name} |")
        compare_gpu_updates(run_in_process(preset, short_run | {"method.updates": 1}, directory), overrides, repeats)


def benchmark_gpu_command(directory, repeats):
    """Time a cold run of `pga` with a GPU and without."""
    import torch

    if torch.cuda.is_available():
        gpu_run = create_cold_run(directory, "pga", {"compute.gpu": True})
        compare(repeats, gpu=gpu_run, cpu=create_cold_run(directory, "pga"))


def benchmark_policy(directory, repeats):
    """Time 1,000 calls of the default PGA's policy on one thread."""
    from sensorimotor.datasets.torch_threads import use_single_thread

    overrides = SHORT_TRAINING | {"source.steps": 400, "source.test_steps": 100, "method.updates": 1}
    policy = run_in_process("pga", overrides, directory).model().policy()
    observation, _ = sensorimotor.RobotEnv().reset(seed=SEED)
    with use_single_thread():
        compare(repeats, thousand_steps=lambda: [policy(observation) for _ in range(1000)])


def benchmark_estimator(directory, repeats):
    """Time `ObjectDiscovery.fit` on 1e6 and 1e7 steps in memory."""
    from sensorimotor.evaluation.gridworld.truth import simulate_test_steps
    from sensorimotor_actors.gridworld.world import World

    observations, actions, _ = simulate_test_steps(World(GridworldSettings(), SEED), SEED, 10**7)

    def fit_estimator(step_count):
        sensorimotor.ObjectDiscovery().fit(observations[:step_count], actions[:step_count])

    fit_estimator(10**6)
    compare(repeats, **{f"fit_{count:.0e}": partial(fit_estimator, count) for count in (10**6, 10**7)})


def benchmark_sweep(directory, repeats):
    """Time a sweep of 32 trials against 32 times one command."""
    overrides = {"source.steps": 3e5}
    sweep = create_cold_run(directory, "objects", overrides | {"sweep.seed": list(range(SEED, SEED + 32))})
    single_run = create_cold_run(directory, "objects", overrides)
    compare(repeats, {"separate_commands": 32}, sweep=sweep, separate_commands=single_run)


def benchmark_scale(directory, repeats):
    """Time each method on a typical input, and on one that is ten times as large."""
    inputs_by_preset = {
        "objects-paper": {f"steps_{count:.0e}": {"source.steps": count} for count in (3e7, 3e8)},
        "pga": {f"frames_{count:.0e}": SHORT_TRAINING | {"source.steps": count} for count in (5e4, 5e5)},
        "recording": {
            "csv_0.1_GB": SHORT_TRAINING | write_log(directory, 9),
            "csv_1_GB": SHORT_TRAINING | write_log(directory, 90),
        },
    }
    for preset, inputs in inputs_by_preset.items():
        compare(repeats, **{name: create_cold_run(directory, preset, overrides) for name, overrides in inputs.items()})


SECTIONS = (
    benchmark_gridworld,
    benchmark_commands,
    benchmark_interfaces,
    benchmark_counting,
    benchmark_workers,
    benchmark_robot,
    benchmark_gpu,
    benchmark_gpu_command,
    benchmark_policy,
    benchmark_estimator,
    benchmark_sweep,
    benchmark_scale,
)

if __name__ == "__main__":
    os.environ.update(OFFLINE_ENVIRONMENT)
    main(__doc__, SECTIONS)
