"""The metrics of a PGA run."""

from sensorimotor.methods.monitor.metric_definitions import MONITOR_METRICS
from sensorimotor.runs.metric_definitions import NON_NEGATIVE_RANGE, MetricDefinition, define_baselines

TRIVIAL_BASELINES = {"_repeat_last": "repeat last", "_constant": "constant"}
CONTROL_BASELINES = {**TRIVIAL_BASELINES, "_ridge": "ridge", "_cnn": "behaviour cloning"}
PREDICTION_BASELINES = {**TRIVIAL_BASELINES, "_linear": "linear", "_mlp": "MLP"}
ANTICIPATION_SETTINGS = ("method.gamma", "method.s_loss")


def _define_error(name: str, description: str, labels_by_suffix: dict[str, str]) -> MetricDefinition:
    baselines = define_baselines(name, labels_by_suffix)
    return MetricDefinition(name, description, "min", baselines, value_range=NON_NEGATIVE_RANGE)


PGA_METRICS = (
    _define_error(
        "control_error",
        "The mean absolute error of the predicted action on held-out steps, as a fraction of half the action's range. "
        "For discrete actions, it is the error rate.",
        CONTROL_BASELINES,
    ),
    _define_error("control_error_own", "The control error of a policy that receives its own previous actions.", {}),
    _define_error("control_error_sharp", "The control error where the action changes sharply.", CONTROL_BASELINES),
    MetricDefinition(
        "lead_steps",
        "The number of steps by which the predicted future state Z+S leads the current state Z.",
        "max",
        {"hindsight": "lead_steps_hindsight"},
        ANTICIPATION_SETTINGS,
    ),
    MetricDefinition(
        "anticipation_r2",
        "The R² of S against the discounted sum of the recorded future changes of Z.",
        "max",
        {"linear": "anticipation_r2_linear"},
        ANTICIPATION_SETTINGS,
        (-float("inf"), 1),
    ),
    MetricDefinition(
        "control_tau",
        "The number of steps by which the steering computed from Z+S leads the steering computed from Z.",
        "max",
        settings=ANTICIPATION_SETTINGS,
    ),
    *(
        _define_error(f"{prefix}_rmse_{horizon}", f"The RMSE of {subject} at a horizon of {horizon}.", baselines)
        for prefix, subject, horizons, baselines in (
            ("frame", "predicted pixels, from 0 to 1,", (1, 5), TRIVIAL_BASELINES),
            ("vector", "standardised observations", (1, 5, 20), PREDICTION_BASELINES),
        )
        for horizon in horizons
    ),
    MetricDefinition(
        "concept_forecast",
        "The accuracy of a linear classifier that predicts a change of concept 5 steps ahead from Z and S.",
        "max",
        {"Z alone": "concept_forecast_z"},
    ),
    MetricDefinition("held_out_transitions", "The number of held-out steps in the control error."),
    *MONITOR_METRICS,
)
