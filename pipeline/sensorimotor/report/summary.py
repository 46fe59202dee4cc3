"""The sentences that summarise a run, in the terminal and at the top of its page."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sensorimotor.methods.monitor.findings import read_coverage
from sensorimotor.report.sections import list_group_sections
from sensorimotor.runs.view import RunView, TrialGroup

if TYPE_CHECKING:
    from sensorimotor.report.comparison import MetricComparison

MAX_DESCRIBED_GROUPS = 8
MAX_LEADING_METRICS = 2


def summarize_run(view: RunView, comparisons: Sequence[MetricComparison]) -> list[str]:
    """Return the findings of the run in `view`. The first says what went unchecked, if anything did."""
    findings = []
    if failures := view.run.failures:
        findings.append(f"{len(failures)} of {len(view.run.trials)} trials failed.")
    if not view.groups:
        return findings
    best_group = next((group for group in view.groups if view.run.best_trial in group.trials), None)
    if best_group or len(view.groups) == 1:
        section_findings = _list_section_findings(view, best_group or view.groups[0])
        findings += [sentence for sentences in section_findings for sentence in sentences]
    else:
        findings += _summarize_sweep(view, comparisons)

    coverage = read_coverage(view.run, view.groups[0].trials[0])
    problems = coverage.describe_problems()
    if problems and not "".join(findings[:1]).startswith(problems):
        findings.insert(0, problems)
    return findings + coverage.describe_reading()


def _summarize_sweep(view: RunView, comparisons: Sequence[MetricComparison]) -> list[str]:
    """Return the leading `comparisons`, and then each setting's main findings or those of the two extremes."""
    varying_comparisons = [comparison for comparison in comparisons if not comparison.is_constant]
    findings = [
        comparison.describe_values() for comparison in (varying_comparisons or comparisons)[:MAX_LEADING_METRICS]
    ]
    groups = view.groups
    if len(groups) > MAX_DESCRIBED_GROUPS:
        ranked_groups = comparisons[0].ranked_groups if comparisons else groups
        groups = [ranked_groups[0], ranked_groups[-1]]
    for group in groups:
        main_sentences = [sentences[0] for sentences in _list_section_findings(view, group) if sentences]
        findings.append(f"With {group.label}: {' '.join(main_sentences)}")
    return findings


def _list_section_findings(view: RunView, group: TrialGroup) -> list[list[str]]:
    return [section.list_findings(view, group) for section in list_group_sections(view, group)]
