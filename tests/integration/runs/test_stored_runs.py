"""Reading a finished run, and its report."""

import html
import re
import runpy
import shutil
from pathlib import Path

import pytest
from support import PROJECT_ROOT, assert_tables_documented, run_in_process

from sensorimotor import InputError, open_run
from sensorimotor.runs.view import RunView

HOSTILE_NAME = "<script>alert(1)</script>'; drop table metrics; --$\\x$"


def test_users_names_stay_text_in_html_paths_and_sql(tmp_path, cli):
    rows = "".join(f"{step % 7},{step % 3 - 0.5},{step % 5 / 4}\n" for step in range(300))
    log_path = tmp_path / "log.csv"
    log_path.write_text(f"x,{HOSTILE_NAME},y\n{rows}")
    experiment = {
        "name": f"../{HOSTILE_NAME}",
        "source": {"kind": "recording", "path": str(log_path), "observation": {HOSTILE_NAME: ["x"]}, "action": [1, 2]},
        "method": {"kind": "pga", "updates": 2, "hidden": 8},
    }
    store = tmp_path / "store"
    run = run_in_process(experiment, {}, store)
    run.report()
    page = Path(run.report_path).read_text()
    assert page.count("<script") == page.count("</script") == 2
    assert HOSTILE_NAME not in page
    assert HOSTILE_NAME in html.unescape(page)
    assert not re.search(r"(src|href)=\"(?!data:|#)", page)
    assert html.escape(run.findings[0]) in run._repr_html_()
    assert "<script" not in run._repr_html_()
    assert re.fullmatch(r"[\w-]+", run.name)
    assert HOSTILE_NAME in run.table("steps").column_names

    run_in_process("objects", {"source.steps": 1000}, store)
    query = "select count(*) as n from steps group by run order by n"
    assert cli("sql", query, "--all", "--format", "csv", "--store", store).split() == ["n", "300", "1000"]


def test_the_report_is_generated_without_the_stages(pga_run, tmp_path):
    shutil.copytree(pga_run.path, tmp_path / "runs" / pga_run.name, ignore=shutil.ignore_patterns("figures", "*.html"))
    run = open_run(store=tmp_path)
    assert run.report() == pga_run.findings
    figure_names = (run.stored.directory / "figures").list_file_sizes()
    assert len(figure_names) > 3
    assert all(name in Path(run.report_path).read_text() for name in figure_names)


def test_trials_that_differ_in_a_swept_section_are_not_averaged(tmp_path):
    sweep = {"seed": [0, 1], "method": [{"kind": "objects", "alpha": alpha} for alpha in (0.01, 0.001)]}
    run = run_in_process({"source": {"kind": "gridworld", "steps": 2000}, "sweep": sweep}, {}, tmp_path)
    trials_by_label = {group.label: group.trials for group in RunView(run.stored).groups}
    assert trials_by_label == {"alpha 0.01": [0, 2], "alpha 0.001": [1, 3]}


def test_the_config_of_a_run_reproduces_it(objects_run):
    assert run_in_process(f"{objects_run.path}/config.yaml", {}, objects_run.stored.store.uri).name == objects_run.name


def test_reading_a_run_never_trains(pga_run, tmp_path):
    store = tmp_path / "store"
    shutil.copytree(pga_run.stored.store.uri, store, ignore=shutil.ignore_patterns("model.*", "annotations*"))
    for read in (lambda run: run.model(), lambda run: run.sql("from annotations")):
        with pytest.raises(InputError, match="run the experiment again"):
            read(open_run(pga_run.name, store))
    assert not list(store.glob("stages/*/*/model.*"))


def test_every_table_is_documented(objects_run, pga_run):
    assert_tables_documented(objects_run)
    assert_tables_documented(pga_run)


def test_the_config_reference_matches_the_settings(capsys):
    runpy.run_path(str(PROJECT_ROOT / "docs/make_config.py"), run_name="__main__")
    assert (PROJECT_ROOT / "docs/config.md").read_text() == capsys.readouterr().out


def test_the_minimum_torch_version_makes_weights_only_loading_safe():
    (minor_version,) = re.findall(r'"torch>=2\.(\d+)', (PROJECT_ROOT / "pyproject.toml").read_text())
    assert int(minor_version) >= 10
