"""The metrics of object discovery that need no ground truth."""

from sensorimotor.features.backbone.reporting import EMBEDDING_METRICS
from sensorimotor.runs.metric_definitions import NON_NEGATIVE_RANGE, MetricDefinition

DISCOVERY_METRICS = (
    MetricDefinition(
        "objects_found",
        "The number of discovered objects or object classes, without the background.",
        baselines={"ground truth": "objects_true"},
        value_range=NON_NEGATIVE_RANGE,
    ),
    MetricDefinition("enough_data", "1 if there was enough data for a conclusive result, and 0 otherwise.", "max"),
    MetricDefinition("background_share", "The fraction of steps that show a static background."),
    MetricDefinition("clusters", "The number of clusters that the cut gap selects, N*."),
    MetricDefinition("transitions", "The number of counted transitions."),
    MetricDefinition("states", "The number of distinct states."),
    MetricDefinition("frames", "The number of frames."),
    *EMBEDDING_METRICS,
)
