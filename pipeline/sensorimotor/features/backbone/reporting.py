"""The metrics of the `embeddings` stage, and the sentence that says which frames it checked."""

from collections.abc import Mapping

from sensorimotor.runs.metric_definitions import MetricDefinition

EMBEDDING_METRICS = (
    MetricDefinition("embedded_frames", "The number of frames that the backbone embedded, over all cameras."),
    MetricDefinition("embedding_stride", "The number of steps from one embedded frame to the next."),
)


def describe_embedded_frames(metrics: Mapping[str, float]) -> list[str]:
    """Return the sentence on which frames the backbone checked, or nothing if `metrics` shows that none was used."""
    if "embedded_frames" not in metrics:
        return []
    frame_count = int(metrics["embedded_frames"])
    stride = int(metrics["embedding_stride"])
    if stride == 1:
        return [f"The backbone checked all {frame_count:,} frames."]
    return [
        f"The backbone checked {frame_count:,} frames: steps 0, {stride:,}, {2 * stride:,} and so on of each episode. "
        "Raise method.max_frames to check more."
    ]
