"""The segments and concepts that a run writes, and that its model gives on another log."""

import numpy as np
from support import run_in_process, write_csv

COVERAGE_QUERY = """
select count(*), count(distinct (episode, step)), count(*) filter (a.concept = s.concept)
from annotations a join segments s using (episode)
where step >= start_step and step < end_step and time < end_time
"""


def write_log(path, behaviors):
    rng = np.random.default_rng(len(behaviors))
    labels = np.repeat(behaviors, 150)
    steps = np.arange(len(labels))
    speed = 5 + 2 * (labels == 1) + rng.normal(0, 0.3, len(labels))
    shake = rng.normal(0, np.where(labels == 2, 3, 0.3))
    return write_csv(path, trip=steps // 500, speed=speed, t=steps / 2, shake=shake)


def test_segments_cover_a_log_and_concepts_keep_their_numbers_on_another(tmp_path):
    settings = {
        "source.path": write_log(tmp_path / "a.csv", [0, 1, 0, 2, 0, 1] * 3),
        "source.observation": ["speed", "shake"],
        "source.action": [],
        "source.time": "t",
        "source.episode": "trip",
    }
    run = run_in_process("monitor", settings, tmp_path / "store")
    descriptions = run.table("concepts")["description"].to_pylist()
    assert descriptions[1].startswith("speed high (about 6.99)")
    assert "shake varying widely" in descriptions[2]
    assert [column[0].as_py() for column in run.sql(COVERAGE_QUERY).columns] == [2_700] * 3

    concepts = run.apply(write_log(tmp_path / "b.csv", [2, 1, 0]))["concept"].to_numpy()
    assert np.mean(concepts == np.repeat([2, 1, 0], 150)) > 0.95
