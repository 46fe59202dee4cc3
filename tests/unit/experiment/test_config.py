"""Loading and validating an experiment, and planning its stages."""

import pytest

from sensorimotor import InputError
from sensorimotor.experiment import loading, sweep
from sensorimotor.experiment.planning import plan_experiment

GENERATED_SOURCE_PRESETS = [
    name for name in loading.list_presets() if loading.load_experiment(name, {})[0]["source"]["kind"] != "recording"
]


def expand_file(path):
    return sweep.expand_sweep(*loading.load_experiment(path, {}))


@pytest.mark.parametrize("preset", GENERATED_SOURCE_PRESETS)
def test_every_preset_can_be_planned(preset, tmp_path):
    assert plan_experiment(preset, {}, tmp_path).find_missing_stages()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"source.p_ojb": 0.1}, "source.p_ojb: unknown key. Did you mean p_obj"),
        ({"sorce.steps": 1}, "Did you mean source"),
        ({"source.p_env": 1.5}, "source.p_env: .* 1, not 1.5"),
        ({"source.p_env": float("nan")}, "source.p_env"),
        ({"source.object_size": 25}, "world_size 20"),
        ({"source.steps": 10}, "too few"),
        ({"source.steps": 1e15}, "shards"),
        ({"source.steps": True}, "must be a number"),
        ({"source.kind": "webots"}, "source.kind: must be one of .* not 'webots'"),
        ({"method.kind": "mine"}, "method.kind: must be one of .*'module:NAME'"),
        ({"method": {}}, "method.kind: is required"),
        ({"method": "pga"}, "method: must be a mapping"),
        ({"seed.x": 1}, "single value"),
        ({"compute.workers": 0}, "compute.workers"),
    ],
    ids=str,
)
def test_an_invalid_setting_is_named(overrides, message, tmp_path):
    with pytest.raises(InputError, match=message):
        plan_experiment("objects", overrides, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: [", "line 1 is not valid YAML"),
        ("seed: 1\nseed: 2", "seed is a duplicate key"),
        ("", "must contain settings"),
        ("a: !!python/name:os.system", "not valid"),
    ],
)
def test_invalid_yaml_is_explained(text, message, tmp_path):
    (tmp_path / "experiment.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        expand_file(tmp_path / "experiment.yaml")


def test_exponential_alias_expansion_is_refused(tmp_path):
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    lines += [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 7)]
    (tmp_path / "experiment.yaml").write_text("\n".join([*lines, "base: objects", "sweep: {seed: *a6}"]))
    with pytest.raises(InputError, match="aliases"):
        expand_file(tmp_path / "experiment.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(encoding, tmp_path):
    (tmp_path / "objects.yaml").write_text(loading.list_presets()["objects"].read_text(), encoding, newline="\r\n")
    assert expand_file(tmp_path / "objects.yaml") == expand_file("objects")


def test_a_file_with_a_base_retains_its_sweep(tmp_path):
    (tmp_path / "experiment.yaml").write_text("base: objects\nsweep: {seed: [0, 1, 2]}\nseed: 0")
    assert len(expand_file(tmp_path / "experiment.yaml")) == 3


@pytest.mark.parametrize(
    ("preset", "overrides", "expected_stages"),
    [
        ("pga", {"compute.workers": 1, "name": "other"}, set()),
        ("pga", {"method.held_out": 0.5}, set()),
        ("objects", {"method.n_states": 9, "method.action_bins": 9}, set()),
        ("objects-paper", {"method.p_sim": 0.5}, {"objects", "scores"}),
        ("objects", {"seed": 1}, {"episodes", "states", "counts", "objects", "scores"}),
        ("pga", {"method.gamma": 0.5}, {"model", "analysis", "modes", "driving", "goals"}),
    ],
)
def test_a_setting_changes_only_the_keys_of_the_stages_that_it_affects(preset, overrides, expected_stages, tmp_path):
    default_paths = {stage.path for stage in plan_experiment(preset, {}, tmp_path / "first").stages}
    stages = plan_experiment(preset, overrides, tmp_path / "second").stages
    assert {stage.name for stage in stages if stage.path not in default_paths} == expected_stages


def test_a_large_sweep_retains_few_sets_of_steps(tmp_path):
    plan = plan_experiment("objects-paper", {"sweep.seed": "0..99", "compute.workers": 2}, tmp_path)
    other_bytes = sum(stage.output_bytes for stage in plan.stages if stage.name != "episodes")
    assert plan.evicts_steps
    assert plan.estimate_disk_bytes() - other_bytes < 10 * plan.trials[0].episodes.output_bytes
