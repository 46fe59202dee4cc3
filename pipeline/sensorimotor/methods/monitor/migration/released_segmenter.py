"""The segmenter of PGA format 2, which is the same model as `Segmenter` under other keys."""

from typing import Any

from sensorimotor.methods.monitor.segmentation.segmenter import Segmenter

RENAMED_KEYS = {
    "centre": "signal_means",
    "change_deviation": "difference_stds",
    "means": "state_means",
    "covariances": "state_covariances",
    "window": "switch_cost",
    "telling": "distinctive_signals",
}


def load_released_segmenter(stored: dict[str, Any]) -> Segmenter:
    """Return the segmenter whose stored form is `stored`, as released or as saved again since."""
    return Segmenter.from_dict({RENAMED_KEYS.get(key, key): value for key, value in stored.items()})
