"""The Ray engine and Ray Tune, on one embedded Ray that these tests share."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest
from local_cluster import filter_by_command_line, list_process_tree
from support import (
    TINY_OBJECTS,
    create_ray_engine,
    list_stage_files,
    read_stage_manifest,
    run_in_process,
    skip_report,
    wait_until,
    write_csv,
)

import sensorimotor
from sensorimotor import InputError
from sensorimotor.experiment.planning import plan_experiment
from sensorimotor.experiment.tracker import TrialTracker
from sensorimotor.store.files import open_store
from sensorimotor.store.isolation import map_in_subprocess
from sensorimotor.store.lease import acquire_lease
from sensorimotor.store.progress import Progress, TaskStatus
from sensorimotor_actors.errors import WorkerError
from sensorimotor_jobs.options import print_run_summary

FAULTY_ENVIRONMENT = """
import gymnasium

class Lake(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("FrozenLake-v1"))

    def step(self, action):
        raise KeyError("the user's error")
"""


@pytest.fixture(scope="module", autouse=True)
def ray_session():
    with sensorimotor.session(cpus=2), skip_report():
        yield


@pytest.fixture
def engine(tmp_path):
    with acquire_lease(open_store(tmp_path), []) as lease:
        yield create_ray_engine(lease)


def are_all_cpus_free():
    import ray

    return ray.available_resources().get("CPU") == 2


def test_two_workers_write_the_same_files_as_one_process(tmp_path):
    ray_run = sensorimotor.run("objects", TINY_OBJECTS | {"compute.workers": 2}, tmp_path / "ray")
    assert list_stage_files(ray_run) == list_stage_files(run_in_process("objects", TINY_OBJECTS, tmp_path / "local"))


def test_discovery_in_frames_on_ray_matches_one_process(tmp_path):
    overrides = {"source.steps": 1_600, "source.camera_size": 48, "source.things": 1}
    ray_run = sensorimotor.run("objects-robot", overrides, tmp_path / "ray")
    local_run = run_in_process("objects-robot", overrides, tmp_path / "local")
    assert ray_run.metrics["objects_found"] == 1
    assert ray_run.table("detections") == local_run.table("detections")


def test_training_reports_its_status_and_ctrl_c_stops_it(engine):
    statuses = []

    def train_forever(context):
        context.report(TaskStatus(1, 7, {"loss": 1.5}))
        time.sleep(3600)

    def interrupt_driver(status):
        statuses.append(status)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        engine.train(train_forever, 2, interrupt_driver)
    assert statuses == [TaskStatus(1, 7, {"loss": 1.5})]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    wait_until(are_all_cpus_free)
    wait_until(lambda: not filter_by_command_line(list_process_tree(os.getpid()), "::RayTrain"))


def test_a_sweep_shares_stages_evicts_steps_and_matches_a_single_run(tmp_path):
    sweep = {"sweep.method.alpha": [0.01, 0.02], "sweep.seed": "0..1", "compute.keep_steps": False}
    run = sensorimotor.run("objects", TINY_OBJECTS | sweep, tmp_path / "sweep")
    assert not run.failures
    assert len(list(tmp_path.glob("sweep/stages/counts/*"))) == 2
    assert not list(tmp_path.glob("sweep/stages/episodes/*/*"))
    assert run.sql("select count(*) from steps")[0][0].as_py() == 12_000
    assert "local" not in read_stage_manifest(run, "counts", trial=3)["nodes"]
    single_run = run_in_process("objects", TINY_OBJECTS | {"method.alpha": 0.02, "seed": 1}, tmp_path / "single")
    assert list_stage_files(run, trial=3) == list_stage_files(single_run)
    wider_sweep = sweep | {"sweep.method.alpha": [0.01, 0.02, 0.03]}
    missing_stages = plan_experiment("objects", TINY_OBJECTS | wider_sweep, tmp_path / "sweep").find_missing_stages()
    assert sorted(stage.name for stage in missing_stages) == ["objects", "objects", "scores", "scores"]


def test_the_searcher_delays_a_trial_while_another_builds_its_stage(tmp_path):
    from sensorimotor.cluster.tune import SharedStageSearcher

    plan = plan_experiment("objects", TINY_OBJECTS | {"sweep.method.alpha": [0.1, 0.2], "sweep.seed": [0, 1]}, tmp_path)
    with acquire_lease(plan.store, []) as lease:
        searcher = SharedStageSearcher(TrialTracker(plan, lease, None, Progress()), max_concurrency=4)
        assert {searcher.suggest("first")["trial"], searcher.suggest("second")["trial"]} == {0, 1}
        assert searcher.suggest("third") is None
        run_in_process("objects", TINY_OBJECTS | {"seed": 1}, tmp_path)
        assert searcher.suggest("third") == {"trial": 3, "method.alpha": 0.2, "seed": 1}


def test_a_failed_trial_is_recorded_and_the_next_logs_to_tensorboard(tmp_path):
    steps = range(200)
    log_path = write_csv(tmp_path / "log.csv", x=[step % 7 for step in steps], u=[step % 9 / 8 for step in steps])
    experiment = {
        "source": {"kind": "recording", "path": str(log_path), "observation": "x", "action": "u"},
        "method": {"kind": "pga", "updates": 9, "hidden": 8, "batch": 2, "window": 6},
        "compute": {"workers": 1},
        "sweep": {"method.learning_rate": [1e12, 0.001]},
    }
    run = sensorimotor.run(experiment, store=tmp_path / "store")
    assert run.table("trials")["status"].to_pylist() == ["failed", "done"]
    assert "diverged" in run.failures[0]
    with pytest.raises(SystemExit, match=r"^1$"):
        print_run_summary(run)
    (event_file,) = Path(run.path, "tensorboard/trial-1").glob("events.out.tfevents*")
    for tag in (b"model/loss", b"scores/control_error", b"method.learning_rate"):
        assert tag in event_file.read_bytes()


def test_a_dataset_starts_its_tasks_without_a_resource_budget():
    import ray.data
    from ray.data._internal.execution import create_resource_allocator

    from sensorimotor.cluster import workarounds

    data_context = ray.data.from_items([0]).context
    workarounds.disable_data_budgets(data_context)
    assert create_resource_allocator(None, data_context) is None
    assert ray.data.DataContext.get_current().op_resource_reservation_enabled


def test_a_session_reuses_and_replaces_actors_without_consuming_task_workers(engine):
    def get_actor_pid(fresh):
        ((_, pid),) = engine.map_on_actors(lambda _: os.getpid(), [0], fresh)
        return pid

    task_worker_pid = engine.call(os.getpid)
    actor_pid = get_actor_pid(fresh=False)
    assert get_actor_pid(fresh=True) not in (actor_pid, task_worker_pid)
    assert get_actor_pid(fresh=False) == actor_pid
    psutil.Process(actor_pid).kill()
    assert get_actor_pid(fresh=False) not in (actor_pid, task_worker_pid)
    assert psutil.pid_exists(task_worker_pid)


def test_more_resources_than_the_machine_has_are_refused(tmp_path):
    import ray

    with pytest.raises(InputError, match="has only 2 CPUs"):
        sensorimotor.run("objects", {"compute.workers": 3}, tmp_path)
    if "GPU" not in ray.cluster_resources():
        with pytest.raises(InputError, match="no GPU"):
            sensorimotor.run("objects", {"compute.gpu": True}, tmp_path)


@pytest.mark.parametrize("engine_name", ["ray", "local"])
def test_an_exception_in_an_environment_has_the_users_traceback(engine_name, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY_ENVIRONMENT)
    experiment_path = tmp_path / "experiment.yaml"
    experiment_path.write_text("source: {kind: gymnasium, id: 'faulty:Lake', steps: 200}\nmethod: {kind: objects}")
    with pytest.raises(WorkerError, match=r"(?s)faulty.py.*in step.*KeyError: \"the user's error\"") as error_info:
        sensorimotor.run(experiment_path, {"compute.engine": engine_name}, tmp_path / "store")
    assert error_info.traceback  # The traceback is still referenced, and must not keep an actor alive.
    wait_until(are_all_cpus_free)


def test_an_item_that_always_crashes_its_worker_is_named(engine, monkeypatch):
    for module_name in ("sensorimotor_actors.pool", "sensorimotor.cluster.engine", "sensorimotor.store.isolation"):
        monkeypatch.setattr(f"{module_name}.MAX_WORKER_RESTARTS", 0)
    with pytest.raises(WorkerError, match=r"^huge\.bag .*worker"):
        list(engine.map(lambda name: os._exit(1) if name == "huge.bag" else name, ["small.bag", "huge.bag"]))
    with pytest.raises(WorkerError, match=r"^this stage's task .*worker"):
        engine.call(lambda: os._exit(1))
    with pytest.raises(WorkerError, match=r"^part 3 .*worker.*exit status 3"):
        list(map_in_subprocess(os._exit, [3]))
