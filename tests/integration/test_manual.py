"""The manual: its generated pages are current, its links resolve, and the tutorial's logs give what it says."""

import re
import runpy

import pytest
from support import PROJECT_ROOT, run_in_process

PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]


def list_anchors(page):
    """Return the anchor of each heading of `page`, as GitHub makes them."""
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_api_reference_is_current(capsys):
    runpy.run_path(str(PROJECT_ROOT / "docs/make_api.py"), run_name="__main__")
    assert capsys.readouterr().out == (PROJECT_ROOT / "docs/api.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken_links = []
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target_path = page.parent / target if target else page
        if not target_path.exists() or (anchor and anchor not in list_anchors(target_path)):
            broken_links.append(f"{target}#{anchor}")
    assert broken_links == []


def test_tutorial_finds_the_three_faulty_logs(tmp_path):
    runpy.run_path(str(PROJECT_ROOT / "examples/sample_logs.py"))["write_sample_logs"](tmp_path)
    run_in_process("monitor", {"source.path": tmp_path / "good"}, tmp_path / "store")
    run = run_in_process("apply", {"source.path": tmp_path / "new"}, tmp_path / "store")
    episodes = run.sql("from episode_scores order by score desc").to_pylist()
    assert {episode["source_file"] for episode in episodes[:3]} == {"drive-2.csv", "drive-4.csv", "drive-7.csv"}
    assert [episode["status"] for episode in episodes[:3]] == ["anomalous"] * 3
    assert [episode["status"] for episode in episodes[3:]].count("normal") >= 4
