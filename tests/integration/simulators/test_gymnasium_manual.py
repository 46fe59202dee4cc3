"""The examples in docs/gymnasium.md."""

import re

import pytest
from support import PROJECT_ROOT, run_in_process

MANUAL = (PROJECT_ROOT / "docs/gymnasium.md").read_text()
EXAMPLES = {name: text for text, name in re.findall(r"```(?:yaml|python)\n(# (\S+)\n.*?)```", MANUAL, re.DOTALL)}
SHORT_TRAINING = {"method.updates": 1, "method.hidden": 8, "method.window": 4}


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name.endswith(".yaml")])
def test_example_runs_and_stores_rewards(name, tmp_path):
    for file_name, text in EXAMPLES.items():
        (tmp_path / file_name).write_text(text)
    overrides = {"source.steps": 600} | (SHORT_TRAINING if "kind: pga" in EXAMPLES[name] else {})
    run = run_in_process(tmp_path / name, overrides, tmp_path / "store")
    assert run.metrics.keys() & {"vector_rmse_1", "objects_found"}
    assert run.sql("select count(reward) from steps")[0][0].as_py() == 600
