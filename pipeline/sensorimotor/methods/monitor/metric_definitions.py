"""The metrics of every run that scores steps with a monitor."""

from sensorimotor.features.backbone.reporting import EMBEDDING_METRICS
from sensorimotor.runs.metric_definitions import FRACTION_RANGE, MetricDefinition

THRESHOLD_SETTINGS = ("method.false_alarm_rate",)
CONCEPT_SETTINGS = ("method.concepts",)
MONITOR_METRICS = (
    MetricDefinition(
        "flagged_share",
        "The fraction of steps whose surprise exceeds the threshold.",
        settings=THRESHOLD_SETTINGS,
        value_range=FRACTION_RANGE,
    ),
    MetricDefinition("anomalous_episodes", "The number of anomalous episodes.", settings=THRESHOLD_SETTINGS),
    MetricDefinition("uncertain_episodes", "The number of episodes that the training data is too little to judge."),
    MetricDefinition("alarms", "The number of alarms, which are runs of flagged steps.", settings=THRESHOLD_SETTINGS),
    MetricDefinition("false_alarm_rate", "The fraction of normal steps that may be flagged."),
    MetricDefinition("episodes", "The number of episodes that were scored."),
    MetricDefinition("steps", "The number of steps that were scored."),
    *EMBEDDING_METRICS,
    MetricDefinition("segments", "The number of runs of steps with one concept.", settings=CONCEPT_SETTINGS),
    MetricDefinition("concept_steps", "The mean length of a segment, in steps.", settings=CONCEPT_SETTINGS),
    MetricDefinition(
        "learned_little",
        "1 unless the world model predicts at least 5% better than both repeating the last step and a constant.",
        "min",
    ),
)
