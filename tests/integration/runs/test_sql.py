"""SQL over runs, and the output formats of the `sql` command."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
import time

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import PROJECT_ROOT, run_in_process

from sensorimotor import InputError


@pytest.fixture
def query_objects_run(objects_run, cli):
    """A function that runs the `sql` command on `objects_run` with the given arguments, and returns its output."""
    return lambda *arguments: cli("sql", *arguments, "--store", objects_run.stored.store.uri)


def test_tables_are_plain_parquet(objects_run, pga_run):
    entries = [entry for run in (objects_run, pga_run) for entry in run.stored.store.list_entries(recursive=True)]
    paths = [entry.path for entry in entries if entry.path.endswith(".parquet")]
    script = """
import sys, pandas
print(sum(len(pandas.read_parquet(path)) for path in sys.argv[1:]), {"ray", "sensorimotor"} & set(sys.modules))
"""
    row_counts = [pq.read_metadata(path).num_rows for path in paths]
    assert len(paths) > 16
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True) == f"{sum(row_counts)} set()\n"
    assert [duckdb.read_parquet(path).count("*").fetchall()[0][0] for path in paths] == row_counts


def test_without_a_query_the_columns_are_listed(query_objects_run):
    columns = {(row["table"], row["column"]) for row in json.loads(query_objects_run("--format", "json"))}
    assert {("trials", "status"), ("metrics", "value"), ("steps", "episode"), ("counts", "next_state")} <= columns


def test_each_output_format(query_objects_run):
    query = "select sum(count) as n, 0.5 as half, '=1+1' as text, 'nan'::double as nan from counts"
    json_rows = json.loads(query_objects_run(query, "--format", "json"))
    assert json_rows == [{"n": 399_996, "half": 0.5, "text": "=1+1", "nan": None}]
    _, csv_row = csv.reader(io.StringIO(query_objects_run(query, "--format", "csv")))
    assert csv_row == ["399996", "0.5", "'=1+1", "nan"]
    assert query_objects_run(query).split()[4] == "399996"


def test_nested_non_finite_values_are_null_in_json(query_objects_run):
    query = "select ['nan'::double, 1] as list, {'a': 'inf'::double} as struct"
    assert json.loads(query_objects_run(query, "--format", "json")) == [{"list": [None, 1], "struct": {"a": None}}]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("from nothing", "The tables are .*metrics"),
        ("select if(range < 2e6, '1', 'late')::int from range(2000001)", "Could not convert string 'late'"),
    ],
)
def test_a_query_error_is_an_input_error(query, message, objects_run):
    with pytest.raises(InputError, match=message):
        objects_run.sql(query)


def test_each_statement_is_executed_once(objects_run, tmp_path):
    query = f"""
        attach '{tmp_path}/notes.db' as notes; create table if not exists notes.inserts (n int);
        insert into notes.inserts values (1);
        create temp table copied as from metrics; select count(*) from notes.inserts, trials"""
    assert objects_run.sql(query)[0][0].as_py() == 1


def test_no_thread_continues_to_read_after_a_query_with_a_limit(tmp_path):
    """A thread that is still reading when Python exits crashes it."""
    run = run_in_process("objects", {"source.steps": 4e6, "source.shard_steps": 5e5}, tmp_path)
    memory_pool = pa.default_memory_pool()
    for _ in range(10):
        assert len(run.sql("from steps limit 1")) == 1
        allocated_bytes = memory_pool.total_bytes_allocated()
        time.sleep(0.05)
        assert memory_pool.total_bytes_allocated() == allocated_bytes


def test_a_query_works_in_a_notebook_without_ipywidgets(objects_run):
    script = """
import sys, types, sensorimotor
shell = types.SimpleNamespace(config={"IPKernelApp": {}})
sys.modules.update(IPython=types.SimpleNamespace(get_ipython=lambda: shell), ipywidgets=None)
print(len(sensorimotor.open_run(store=sys.argv[1]).sql("from trials")))
"""
    assert subprocess.check_output([sys.executable, "-c", script, objects_run.stored.store.uri], text=True) == "1\n"


def test_steps_with_discrete_and_continuous_actions_can_be_combined(objects_run, pga_run, tmp_path, cli):
    for run in (objects_run, pga_run):
        shutil.copytree(run.stored.store.uri, tmp_path, dirs_exist_ok=True)
    query = "select len(action) as width, count(*) as n, count(time) as timed from steps group by all order by all"
    run_options = ["--run", objects_run.name, "--run", pga_run.name]
    rows = json.loads(cli("sql", query, *run_options, "--format", "json", "--store", tmp_path))
    assert rows == [{"width": 1, "n": 400_000, "timed": 0}, {"width": 2, "n": 650, "timed": 0}]


def test_a_table_without_rows_can_be_queried(tmp_path):
    run = run_in_process("objects", {"source.steps": 1000, "source.n_objects": 0}, tmp_path)
    assert len(run.sql("select evidence, observation, x from objects, members, drawings")) == 0


def test_the_documented_queries_return_rows(tmp_path, pga_run):
    sweep = {"source.steps": 3e5, "sweep.seed": [0, 1], "sweep.source.p_obj": [0.1]}
    runs_by_heading = {"Discovery": run_in_process("objects", sweep, tmp_path), "PGA": pga_run}
    manual = (PROJECT_ROOT / "docs/results.md").read_text()
    query_count = 0
    for heading, section in re.findall(r"^### (\w+) queries\n(.*?)(?=^#|\Z)", manual, re.MULTILINE | re.DOTALL):
        for query in re.findall(r"```sql\n(.*?)```", section, re.DOTALL):
            assert len(runs_by_heading[heading].sql(query)), query
            query_count += 1
    assert query_count >= 10
