"""The sentences that summarize a PGA run."""

from collections.abc import Mapping

from sensorimotor.methods.monitor.findings import list_log_findings
from sensorimotor.runs.view import Estimate, RunView, TrialGroup

MIN_FORECAST_GAIN = 0.02
"""The smallest gain in accuracy for which S is reported to help the forecast of concepts."""


def list_findings(view: RunView, group: TrialGroup) -> list[str]:
    """Return the findings of `group`. For one recording, those about the log precede those about the model."""
    sentences = []
    if len(view.groups) == 1 and view.read_columns("timeline", group.trials[0]):
        sentences += list_log_findings(view, group)
    sentences += _describe_control(group.metrics)
    sentences += _describe_open_loop_errors(group.metrics)
    sentences += _describe_prediction(group.metrics)
    sentences += _describe_anticipation(group.metrics)
    sentences += _describe_concept_forecast(group.metrics)
    return sentences


def _describe_control(metrics: Mapping[str, Estimate]) -> list[str]:
    percentages = {name: estimate.format_percent() for name, estimate in metrics.items()}
    sentences = []
    if "control_error" in metrics:
        sentences.append(
            f"The control error on held-out steps is {percentages['control_error']}, against "
            f"{percentages['control_error_repeat_last']} for repeating the last action, "
            f"{percentages['control_error_ridge']} for ridge regression and "
            f"{percentages['control_error_cnn']} for behavior cloning."
        )
    if "control_error_own" in metrics:
        sentences.append(
            "When the policy receives its own previous actions instead of the recorded ones, its error is "
            f"{percentages['control_error_own']}, against {percentages['control_error_constant']} for the best "
            "constant action."
        )
    return sentences


def _describe_anticipation(metrics: Mapping[str, Estimate]) -> list[str]:
    sentences = [
        f"The predicted future state Z+S leads the current state Z by {metrics['lead_steps'].format_value()} steps. "
        f"With S computed from the recorded future, the lead is {metrics['lead_steps_hindsight'].format_value()}."
    ]
    if "anticipation_r2" in metrics:
        sentence = f"S predicts the discounted future change of Z with R² {metrics['anticipation_r2'].format_value()}"
        if "anticipation_r2_linear" in metrics:
            sentence += f", against {metrics['anticipation_r2_linear'].format_value()} for a linear function of Z"
        sentences.append(f"{sentence}.")
    return sentences


def _describe_prediction(metrics: Mapping[str, Estimate]) -> list[str]:
    subjects = {"frame_rmse_1": "frame", "vector_rmse_1": "numeric observation, in standard deviations,"}
    return [
        f"The model predicts the next {subject} with RMSE {metrics[name].format_value()}, against "
        f"{metrics[f'{name}_repeat_last'].format_value()} for repeating the last one."
        for name, subject in subjects.items()
        if name in metrics
    ]


def _describe_open_loop_errors(metrics: Mapping[str, Estimate]) -> list[str]:
    return [
        f"The {horizon}-step prediction has RMSE {metrics[name].format_value()} standard deviations, against "
        f"{metrics[f'{name}_mlp'].format_value()} for an MLP and {metrics[f'{name}_linear'].format_value()} for a "
        "linear model."
        for horizon, name in ((1, "vector_rmse_1"), (5, "vector_rmse_5"), (20, "vector_rmse_20"))
        if {name, f"{name}_mlp", f"{name}_linear"} <= metrics.keys()
    ]


def _describe_concept_forecast(metrics: Mapping[str, Estimate]) -> list[str]:
    if "concept_forecast" not in metrics:
        return []
    accuracy = metrics["concept_forecast"]
    baseline_accuracy = metrics["concept_forecast_z"]
    verdict = "helps" if accuracy.mean > baseline_accuracy.mean + MIN_FORECAST_GAIN else "does not help"
    return [
        f"S {verdict} to forecast a change of concept: the accuracy 5 steps ahead is {accuracy.format_percent()} "
        f"from Z and S, against {baseline_accuracy.format_percent()} from Z alone."
    ]
