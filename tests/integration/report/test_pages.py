"""The review page and the experiment report, used in Chromium."""

import re
import tarfile
from pathlib import Path
from urllib.parse import parse_qs

import dataset_writers
import logs
import numpy as np
import pyarrow.parquet as pq
import pytest
from motor import simulate_motor
from playwright.sync_api import expect
from support import PROJECT_ROOT, run_in_process, write_csv

from sensorimotor import open_run

SIGNAL_NAMES = ["p< 3; x", "temp <c>", "</script><b>&quot;", "vibration"]
FAULTY_SIGNAL = SIGNAL_NAMES[1]
SOURCE_SETTINGS = {"source.observation": SIGNAL_NAMES, "source.action": "command", "source.time": "t"}
START_TIME = 1_700_000_000
COUNT_PIXELS_SCRIPT = """(canvas, name) => {
  const color = getComputedStyle(canvas).getPropertyValue(name).slice(1).match(/../g).map((hex) => parseInt(hex, 16));
  const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  let count = 0;
  for (let index = 0; index < pixels.length; index += 4) {
    count += pixels[index + 3] > 0 && color.every((value, channel) => Math.abs(pixels[index + channel] - value) < 4);
  }
  return count;
}"""


def write_log(path, observations, commands, **extra_columns):
    columns = dict(zip(SIGNAL_NAMES, np.where(np.isnan(observations), None, observations).T, strict=True))
    times = START_TIME + np.arange(len(commands)) / 10
    return write_csv(path, t=times, **columns, command=commands[:, 0], **extra_columns)


def run_with_report(preset, overrides, store):
    run = run_in_process(preset, overrides, store)
    run.report()
    return run


def read_state(page):
    return parse_qs(page.url.partition("#")[2], keep_blank_values=True)


def read_range(page):
    state = read_state(page)
    return [float(state[key][0]) for key in ("from", "to")]


def assert_fits_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("motor")
    for seed in range(8):
        write_log(directory / f"good/{seed}.csv", *simulate_motor(100 + seed, 600))
    settings = SOURCE_SETTINGS | {"source.path": directory / "good"}
    return run_in_process("monitor", settings, directory / "store")


@pytest.fixture(scope="module")
def applied_run(training_run, tmp_path_factory):
    """A sweep over two thresholds on logs that have an offset, a dead sensor, no fault, and no readable row."""
    directory = tmp_path_factory.mktemp("logs") / "week 7"
    observations, commands = simulate_motor(1, 600)
    observations[300:400, 1] += 30
    write_log(directory / "offset.csv", observations, commands)
    observations, commands = simulate_motor(2, 600)
    observations[200:400, 3] = np.nan
    write_log(directory / "dead.csv", observations, commands)
    write_log(directory / "healthy.csv", *simulate_motor(100, 600))
    (directory / "broken.parquet").write_bytes(b"PAR1 truncated")
    settings = {"source.path": directory, "method.run": training_run.name}
    sweep = {"method.false_alarm_rate": [0.01, 0.001]}
    return run_with_report("apply", settings | {"sweep": sweep}, training_run.stored.store.uri)


@pytest.fixture
def open_episode(open_page, applied_run):
    """A function that opens the episode of a file by its link in the overview."""

    def open_file_episode(name):
        page = open_page(applied_run)
        page.locator("#episodes").get_by_role("link", name=name).click()
        expect(page.locator("#episode h2")).to_contain_text(name)
        return page

    return open_file_episode


def test_overview_names_the_logs_and_sorts_and_filters_them(open_page, applied_run):
    page = open_page(applied_run)
    names = page.locator("#episodes tbody a")
    assert page.title() == "Review of week 7"
    expect(page.locator("#unchecked")).to_contain_text("broken.parquet")
    expect(page.locator("#overview .summary p").first).to_contain_text("1 of 4 logs was not checked")
    expect(page.locator("#episodes .status")).to_have_text(["anomalous", "anomalous", "normal"])
    page.get_by_role("button", name="Episode").click()
    expect(names).to_have_text(["dead.csv", "healthy.csv", "offset.csv"])
    page.get_by_role("button", name="Episode").click()
    page.get_by_label("Status").select_option("anomalous")
    page.reload()
    expect(names).to_have_text(["offset.csv", "dead.csv"])
    page.get_by_label("Filter episodes").fill("OFFSET")
    expect(names).to_have_text(["offset.csv"])
    expect(page.locator("#episodes tbody")).to_contain_text(FAULTY_SIGNAL)
    expect(page.locator("#episodes [data-label=strongest]")).to_have_text("30 s")
    expect(page.locator(".concept").first).to_contain_text(re.compile(r"for [\d.]+ s at a time"))
    assert_fits_phone(page)


def test_each_trial_of_a_sweep_has_its_own_review(open_page, applied_run):
    page = open_page(applied_run)
    page.get_by_label("Trial").select_option(label="Trial 1, false_alarm_rate 0.001")
    expect(page.locator("#overview .summary")).to_contain_text("false-alarm rate: 0.1%")
    expect(page.locator(".definitions")).to_contain_text("The fraction of normal steps that may be flagged.")
    page.locator("#episodes").get_by_role("link", name="offset.csv").click()
    query = "from alarms where trial = 1 and source_file = 'offset.csv'"
    expect(page.locator("#alarms tbody tr")).to_have_count(len(applied_run.sql(query)))
    assert applied_run.findings[0].startswith("1 of 4 logs was not checked")
    assert applied_run.findings[1].startswith("flagged_share is ")


def test_alarm_link_shows_the_onset_and_the_url_restores_it(open_episode):
    page = open_episode("offset.csv")
    page.locator("#alarms").get_by_role("link", name="30 s", exact=True).click()
    moment = "30 s into the log · timestamp 1700000030.000 (2023-11-14 22:13:50.000 UTC) · offset.csv, row 302"
    expect(page.locator("#moment")).to_contain_text(moment)
    start, end = read_range(page)
    assert start <= 20
    assert end > 40
    assert FAULTY_SIGNAL in read_state(page)["signal"]

    page.locator("#signals summary").click()
    assert sorted(page.locator(".choices label").all_inner_texts()) == sorted(
        f" {name}" for name in [*SIGNAL_NAMES, "command"]
    )
    titles = page.locator(".plot-header strong")
    original_titles = titles.all_inner_texts()
    page.get_by_label(f"Remove {FAULTY_SIGNAL}").click()
    page.reload()
    expect(titles).to_have_text([title for title in original_titles if title != FAULTY_SIGNAL])
    page.go_back()
    expect(titles).to_have_text(original_titles)
    assert_fits_phone(page)


def test_plots_show_recorded_and_expected_values_in_both_themes(open_episode):
    page = open_episode("offset.csv")
    episode = read_state(page)["episode"][0]
    page.goto(f"{page.url.partition('#')[0]}#episode={episode}&step=380&signal=temp+<c>&signal=command")
    expect(page.locator("#moment")).to_contain_text("step 380")
    page.mouse.move(0, 0)
    observations, commands = simulate_motor(1, 600)
    texts = page.locator(".plot-header span").all_inner_texts()
    (observed, expected), (command, _) = (map(float, text.split("; expected ")) for text in texts[1:])
    assert observed == pytest.approx(observations[380, 1] + 30, abs=1e-3)
    assert command == pytest.approx(commands[380, 0], abs=1e-3)
    assert expected < 10

    action_plot = page.get_by_role("img", name="Plot of command")
    for color_scheme in ("light", "dark"):
        page.emulate_media(color_scheme=color_scheme)
        page.reload()
        assert action_plot.evaluate(COUNT_PIXELS_SCRIPT, "--observed") > 100
        assert action_plot.evaluate(COUNT_PIXELS_SCRIPT, "--expected") > 100
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"


def test_dragging_zooms_and_missing_data_is_named(open_episode):
    page = open_episode("dead.csv")
    box = page.get_by_role("img", name="Plot of vibration").bounding_box()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 20)
    expect(page.locator(".plot-header", has_text="vibration")).to_contain_text("missing")
    page.mouse.down()
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 20)
    page.mouse.up()
    assert read_range(page) == pytest.approx([29, 45], abs=2)


def test_keyboard_alone_opens_zooms_and_leaves_an_episode(open_page, applied_run):
    page = open_page(applied_run)

    def press_until_focused(key, selector):
        for _ in range(30):
            page.keyboard.press(key)
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"{key} does not reach {selector}")

    press_until_focused("Tab", "#episodes a")
    page.keyboard.press("Enter")
    expect(page.locator("#episode h2")).to_be_focused()
    press_until_focused("Tab", "#plots")
    step = int(re.search(r"step (\d+)", page.locator("#moment").inner_text())[1])
    page.keyboard.press("ArrowRight")
    expect(page.locator("#moment")).to_contain_text(f"step {step + 1}")
    page.keyboard.press("+")
    start, end = read_range(page)
    assert end - start == pytest.approx(30, abs=0.01)
    page.keyboard.press("Shift+ArrowRight")
    assert read_range(page)[0] == pytest.approx(start + 7.5, abs=0.01)
    page.keyboard.press("0")
    assert "from" not in read_state(page)
    press_until_focused("Shift+Tab", "nav a:first-child")
    page.keyboard.press("Enter")
    expect(page.locator("#episodes a").first).to_be_focused()


def test_malformed_url_opens_a_usable_page(open_page, applied_run):
    page = open_page(applied_run, "episode=99&trial=x&sort=y")
    expect(page.get_by_text("does not have the episode")).to_be_visible()
    page = open_page(applied_run, "episode=0&from=1e99&to=-5&step=-3&signal=unknown")
    expect(page.locator(".plot-header", has_text="unknown")).to_contain_text("is not in the page")


def test_thousand_episodes_fit_the_size_limit_and_omissions_are_stated(open_page, training_run, tmp_path, monkeypatch):
    monkeypatch.setattr("sensorimotor.methods.monitor.scoring.review_sampling.MAX_TIMELINE_POINTS", 6_000)
    observations, commands = simulate_motor(5, 10_000)
    observations[7_775:7_780, 1] += 30
    path = write_log(
        tmp_path / "fleet.csv", observations, commands, trip=[f"trip {row // 10}" for row in range(10_000)]
    )
    settings = {"source.path": path, "source.episode": "trip", "method.run": training_run.name}
    run = run_with_report("apply", settings, training_run.stored.store.uri)
    max_bytes = Path(run.report_path).stat().st_size
    monkeypatch.setattr("sensorimotor.report.page.MAX_PAGE_BYTES", max_bytes)
    run.report()
    assert Path(run.report_path).stat().st_size < max_bytes

    page = open_page(run)
    links = page.locator("#episodes tbody a")
    expect(links).to_have_count(1_000)
    expect(links.first).to_have_text("trip 777")
    links.last.click()
    expect(page.locator("#episode .notice")).to_contain_text(["Downsampled: the plots show", "holds no signals"])
    page.go_back()
    links.first.click()
    expect(page.locator(".plot-header strong").nth(1)).to_have_text(FAULTY_SIGNAL)


def test_camera_shows_frames_heat_maps_and_each_steps_own_file(open_page, tmp_path):
    run = run_in_process("monitor", {"source.path": dataset_writers.write_tub(tmp_path / "tub")}, tmp_path / "store")
    moments = run.table("moments")
    heat_maps = [[[[0.0, 1.0], [0.0, 0.0]]] * len(moments)]
    pq.write_table(moments.append_column("heat_map", heat_maps), f"{run.path}/moments.parquet")
    run.report()
    page = open_page(run)
    assert len(set(page.locator("#episodes tbody a").all_inner_texts())) == 2
    page = open_page(run, "episode=0&step=50")
    expect(page.locator("#moment")).to_contain_text("2.5 s into the log")
    expect(page.locator("#moment")).to_contain_text("catalog_1.catalog, row 11")
    expect(page.locator("#episode")).to_contain_text("Data is missing for 0.95 s after it.")
    expect(page.locator("#frame img")).to_have_js_property("naturalWidth", 160)
    opacities = "(canvas) => [...canvas.getContext('2d').getImageData(0, 0, 2, 1).data].filter((_, i) => i % 4 == 3)"
    assert page.locator("#frame canvas").evaluate(opacities) == pytest.approx([0, 178], abs=2)
    page.get_by_label("Heat map: red").uncheck()
    expect(page.locator("#frame canvas")).to_have_count(0)
    assert_fits_phone(page)


@pytest.mark.parametrize(
    ("beam_count", "angles"), [(20, r"\(-90°\)"), (640, r" to scan\d+ \(-90° to -8\d°\)")], ids=["beams", "sectors"]
)
def test_bag_offsets_count_from_its_first_message_and_scans_have_degrees(beam_count, angles, open_page, tmp_path):
    rng = np.random.default_rng(0)
    with logs.BagWriter(tmp_path / "rover.bag") as bag:
        bag.write("/note", "std_msgs/String", 0, data="start")
        for tick in range(100):
            limits = {"angle_min": -np.pi / 2, "angle_max": np.pi / 2, "range_max": 10}
            bag.write("/scan", "sensor_msgs/LaserScan", 3 + tick / 10, ranges=rng.uniform(1, 2, beam_count), **limits)
    run = run_with_report("monitor", {"source.path": tmp_path / "rover.bag"}, tmp_path / "store")
    page = open_page(run, "episode=0&step=0")
    expect(page.locator("#moment")).to_contain_text("3 s into the log")
    expect(page.locator(".choices label", has_text="scan0 ")).to_contain_text(re.compile(angles))


def test_run_of_release_0_5_is_reviewed(open_page, tmp_path):
    with tarfile.open(PROJECT_ROOT / "tests/released/0.5.0/store.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run = open_run("apply", tmp_path)
    run.report()
    page = open_page(run)
    assert "world model" not in page.locator("#overview .summary").text_content()
    page.locator("#episodes a").click()
    expect(page.locator("#alarms tbody tr")).to_have_count(2)
    expect(page.locator(".plot-header span").nth(1)).to_contain_text("; expected ")


def test_search_page_shows_its_progress_and_opens_on_the_best_trial(open_page, training_run, tmp_path):
    settings = SOURCE_SETTINGS | {
        "source.path": write_log(tmp_path / "log.csv", *simulate_motor(3, 600)),
        "sweep": {"method.false_alarm_rate": {"uniform": [0.2, 0.9]}},
        "search": {"metric": "flagged_share", "mode": "max", "trials": 3},
        "method.run": training_run.name,
    }
    run = run_with_report("apply", settings, training_run.stored.store.uri)
    page = open_page(run)
    expect(page.locator("#search")).to_contain_text(f"The best trial is {run.best_trial}, with method.false_alarm_rate")
    assert page.locator("#search img").first.evaluate("(image) => image.naturalWidth")
    expect(page.get_by_label("Trial")).to_have_value(str(run.best_trial))
    expect(page.locator("#comparison thead th").nth(2)).to_have_text("flagged_share")
    expect(page.locator("#comparison tbody tr").first).to_contain_text("best")
    assert_fits_phone(page)


def test_sweep_report_defines_and_plots_what_it_compares(open_page, tmp_path):
    settings = {"source.steps": 2_000, "sweep": {"source.p_obj": [0.1, 0.8], "seed": [0, 1]}}
    page = open_page(run_with_report("objects", settings, tmp_path))
    expect(page.locator("#comparison tbody th")).to_have_text(["p_obj 0.1", "p_obj 0.8"])
    expect(page.locator(".definitions")).to_contain_text("The probability that an object moves at a step.")
    expect(page.locator(".definitions")).to_contain_text("against the true ones. Higher is better.")
    expect(page.locator(".figure-grid figcaption").first).to_contain_text("Each ring is a seed")
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert_fits_phone(page)
