"""The `returns` table, and the findings and the figure that the report derives from it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from scipy import ndimage

from sensorimotor.runs import plotting
from sensorimotor.runs.plotting import ReportFigure
from sensorimotor.runs.view import RunView, TrialGroup

RETURNS_SCHEMA = pa.schema(
    {
        "environment_steps": pa.int64(),
        "episode": pa.int64(),
        "return": pa.float64(),
        "is_evaluation": pa.bool_(),
        "is_complete": pa.bool_(),
    }
)
SMOOTHING_FRACTION = 0.1
"""The length of the moving average's window, as a fraction of the number of episodes."""
BASELINE_STYLES = {"return_random": ("random actions", "--"), "return_zero": ("zero action", ":")}


def build_returns_table(
    environment_steps: Sequence[int],
    returns: Sequence[float],
    is_complete: Sequence[bool],
    first_episode: int = 0,
    is_evaluation: bool = False,
) -> pa.Table:
    """Return the table for consecutive episodes from `first_episode`, with the training steps at the end of each."""
    episodes = first_episode + np.arange(len(returns))
    return pa.table(
        [environment_steps, episodes, returns, [is_evaluation] * len(returns), is_complete], schema=RETURNS_SCHEMA
    )


def list_findings(view: RunView, group: TrialGroup) -> list[str]:
    """Return the sentences that compare the mean evaluation return of `group` with its baselines."""
    values = {name: estimate.format_value() for name, estimate in group.metrics.items()}
    sentences = [
        f"The mean return of the evaluation episodes is {values['return']}, against {values['return_random']} for "
        f"random actions and {values['return_zero']} for the zero action."
    ]
    if "return_policy" in values:
        sentences.append(f"Without planning, the policy's mean return is {values['return_policy']}.")
    return sentences


def draw_figures(view: RunView) -> Iterator[ReportFigure]:
    """Yield the figure of each episode's return against the environment steps, with a panel for each trial group."""
    groups = view.select_groups("returns")
    if not groups:
        return
    figure, axes = plotting.create_wrapped_subplots(len(groups), 5.5, 3.2, across=2)
    for axis, group in zip(axes, groups, strict=True):
        for trial in group.trials:
            is_labeled = trial == group.trials[0]
            if training := view.read_columns("returns", trial, is_evaluation=False, is_complete=True):
                steps = training["environment_steps"]
                window = round(SMOOTHING_FRACTION * len(steps)) + 1
                averages = ndimage.uniform_filter1d(training["return"], window)
                axis.plot(steps, training["return"], ".", color=plotting.BLUE, alpha=0.25)
                axis.plot(steps, averages, color=plotting.BLUE, label="training" if is_labeled else None)
            evaluation = view.read_columns("returns", trial, is_evaluation=True)
            label = "evaluation" if is_labeled else None
            axis.plot(evaluation["environment_steps"], evaluation["return"], ".", color=plotting.ORANGE, label=label)
        for name, (label, line_style) in BASELINE_STYLES.items():
            axis.axhline(group.metrics[name].mean, color=plotting.GREY, linestyle=line_style, label=label)
        axis.set(title=group.title, xlabel="environment steps", ylabel="return")
    axes[0].legend()
    caption = (
        "The return of each complete episode, with a moving average for each seed. Training episodes have exploration "
        "noise."
    )
    yield plotting.render_figure("returns", caption, figure)
