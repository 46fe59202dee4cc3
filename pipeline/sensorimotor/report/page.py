"""Writing a run's report: one HTML file that needs no network, and its figures as files beside it."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import chain
from typing import TYPE_CHECKING, Any

import jinja2

from sensorimotor.report import review
from sensorimotor.report.metric_tables import MAX_METRIC_ROWS, build_metric_rows, describe_metric
from sensorimotor.report.sections import describe_setting, index_metric_definitions, list_run_sections
from sensorimotor.report.summary import summarize_run
from sensorimotor.runs.records import ReportSection
from sensorimotor.runs.search_results import describe_search
from sensorimotor.runs.stored import REPORT_FILE, StoredRun
from sensorimotor.runs.view import MIN_INTERVAL_SEEDS, RunView
from sensorimotor.store.lazy import import_lazily

if TYPE_CHECKING:
    from sensorimotor.report import comparison, figures, search_figure
    from sensorimotor.report.comparison import MetricComparison
    from sensorimotor.runs.plotting import ReportFigure
else:
    comparison = import_lazily("sensorimotor.report.comparison")
    figures = import_lazily("sensorimotor.report.figures")
    search_figure = import_lazily("sensorimotor.report.search_figure")

MAX_PAGE_BYTES = 24_000_000
MAX_FIGURE_BYTES = 6_000_000
MAX_COMPARED_GROUPS = 500
MAX_DETAILED_GROUPS = 24
MAX_LISTED_ROWS = 200
"""The limit of the failed trials and of the objects that the page lists."""
MAX_TEXT_LENGTH = 5_000
MAX_CONFIG_LENGTH = 200_000
SCRIPT_NAMES = (
    "elements.js",
    "state.js",
    "plot.js",
    "overview.js",
    "episode_data.js",
    "frames.js",
    "alarms.js",
    "episode.js",
    "main.js",
)
PAGE_END = b"</body>\n</html>\n"


@dataclass(frozen=True)
class EmbeddedFigure:
    """A figure of the page. Its `data_uri` is empty if the page has no room for it."""

    file_name: str
    caption: str
    data_uri: str


def list_findings(run: StoredRun) -> list[str]:
    """Return the findings of `run`, without drawing its figures or its page."""
    view = RunView(run)
    return summarize_run(view, _compare_groups(view, list_run_sections(view)))


def write_report(run: StoredRun) -> list[str]:
    """Write the page and the figures of `run` from its tables, and return its findings."""
    view = RunView(run)
    sections = list_run_sections(view)
    comparisons = _compare_groups(view, sections)
    findings = summarize_run(view, comparisons)
    has_figures = any(section.draw_figures for section in sections)
    figures_by_variable = {
        "search_figures": [search_figure.draw_search_progress(run.search)] if run.search else [],
        "trend_figures": figures.draw_trend_figures(view, comparisons) if comparisons else [],
        "section_figures": figures.draw_section_figures(view, sections) if has_figures else [],
    }
    for figure in chain.from_iterable(figures_by_variable.values()):
        (run.directory / "figures").write_file(figure.file_name, figure.data)

    trial_reviews = review.read_trial_reviews(view)
    reviewed_sentences = {sentence for trial in trial_reviews for sentence in (*trial.findings, *trial.reading_notes)}
    html = _render_page(
        run=run,
        title=review.format_title(view) if trial_reviews else run.manifest["name"],
        has_review=bool(trial_reviews),
        search_findings=describe_search(run),
        findings=[finding for finding in findings if finding not in reviewed_sentences],
        **_embed_figures(figures_by_variable),
        **_describe_results(view, sections, comparisons),
    )
    if trial_reviews:
        script = "\n".join(_read_template(name) for name in SCRIPT_NAMES).encode()
        data = review.encode_review_data(view, trial_reviews, MAX_PAGE_BYTES - len(html) - len(script))
        html += b'<script id="review-data" type="application/json">%b</script>\n' % data
        html += b'<script type="module">\n%b</script>\n' % script
    run.directory.write_file(REPORT_FILE, html + PAGE_END)
    return findings


def _compare_groups(view: RunView, sections: Sequence[ReportSection]) -> list[MetricComparison]:
    return comparison.compare_groups(view, sections) if len(view.groups) > 1 else []


def _embed_figures(figures_by_variable: Mapping[str, Sequence[ReportFigure]]) -> dict[str, list[EmbeddedFigure]]:
    """Return `figures_by_variable` as data URIs, except the figures that would exceed MAX_FIGURE_BYTES in total."""
    embedded_figures: dict[str, list[EmbeddedFigure]] = {variable: [] for variable in figures_by_variable}
    remaining_bytes = MAX_FIGURE_BYTES
    for variable, report_figures in figures_by_variable.items():
        for figure in report_figures:
            data_uri = ""
            if len(figure.data) <= remaining_bytes:
                remaining_bytes -= len(figure.data)
                image_format = figure.file_name.rpartition(".")[2]
                data_uri = f"data:image/{image_format};base64,{base64.b64encode(figure.data).decode()}"
            embedded_figures[variable].append(EmbeddedFigure(figure.file_name, figure.caption, data_uri))
    return embedded_figures


def _describe_results(
    view: RunView, sections: Sequence[ReportSection], comparisons: Sequence[MetricComparison]
) -> dict[str, Any]:
    """Return the template's variables for the tables of settings, metrics and objects."""
    definitions = index_metric_definitions(sections)
    groups = view.groups
    if comparisons and (view.run.search or len(groups) > MAX_DETAILED_GROUPS):
        groups = comparisons[0].ranked_groups
    return {
        "comparisons": comparisons,
        "group_count": len(view.groups),
        "compared_groups": groups[:MAX_COMPARED_GROUPS],
        "swept_settings": {key: describe_setting(view, key) for key in view.list_varied_settings()},
        "metric_tables": [(group, build_metric_rows(group, definitions)) for group in groups[:MAX_DETAILED_GROUPS]],
        "has_seeds": any(len(group.trials) > 1 for group in view.groups),
        "objects": view.read_columns("objects", groups[0].trials[0]) if len(groups) == 1 else {},
    }


def _read_template(name: str) -> str:
    return (resources.files("sensorimotor.report") / "templates" / name).read_text("utf-8")


def _render_page(**variables: Any) -> bytes:
    """Return the page up to its scripts. Every variable is escaped."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(_read_template("page.html"))
    html = template.render(
        style=_read_template("page.css"),
        describe_metric=describe_metric,
        max_listed_rows=MAX_LISTED_ROWS,
        max_metric_rows=MAX_METRIC_ROWS,
        max_text_length=MAX_TEXT_LENGTH,
        max_config_length=MAX_CONFIG_LENGTH,
        min_interval_seeds=MIN_INTERVAL_SEEDS,
        **variables,
    )
    return html.encode(errors="replace")
