"""The metrics that compare a method with a simulator's ground truth."""

from typing import Literal

from sensorimotor.runs.metric_definitions import FRACTION_RANGE, NON_NEGATIVE_RANGE, MetricDefinition, define_baselines

REPEAT_LAST = {"_repeat_last": "no change"}
HUE_REGIONS = {"_colours": "hue regions"}
STRAIGHT = {"_straight": "driving straight"}
DRIVERS = {"_cnn": "behaviour cloning", "_teacher": "expert policy"}
GOAL_DRIVERS = {**STRAIGHT, "_policy": "policy without a goal"}
DETECTORS = {"_frame_difference": "frame difference", "_linear": "linear"}
CLUSTERINGS = {"_z": "K-means of Z", "_z_plus_s": "K-means of Z+S"}
DRIVING_DESCRIPTIONS = {
    "collisions_per_1000": "The number of collisions in 1,000 steps of driving",
    "close_calls_per_1000": "The number of approaches to within 5 cm of an obstacle in 1,000 steps of driving",
    "contact_fraction": "The fraction of steps in contact with a wall or an obstacle",
    "stuck_fraction": "The fraction of steps within an interval of 100 steps that stays within 0.2 m",
    "distance_vs_teacher": "The distance driven, divided by the expert policy's in the same arenas",
}


def _define_fraction(
    name: str, description: str, labels_by_suffix: dict[str, str] | None = None, mode: Literal["max", "min"] = "max"
) -> MetricDefinition:
    baselines = define_baselines(name, labels_by_suffix or {})
    return MetricDefinition(name, description, mode, baselines, value_range=FRACTION_RANGE)


GRIDWORLD_METRICS = (
    _define_fraction("object_f1", "The mean F1 score of the discovered objects against the true ones."),
    _define_fraction("object_f1_with_misreads", "The mean F1 score, including the steps with a misread pixel."),
    _define_fraction("right_count", "1 if the number of discovered objects is correct, and 0 otherwise."),
    _define_fraction("success", "1 if the number of objects is correct and the F1 score is at least 0.95."),
    _define_fraction("accuracy_objects", "The accuracy of the next state, for moves within an object.", REPEAT_LAST),
    _define_fraction(
        "accuracy_background", "The accuracy of the next state, for moves within the background.", REPEAT_LAST
    ),
)
BANDED_OBJECT_METRICS = (
    _define_fraction("detection_f1", "The F1 score of detections against the renderer's segmentation.", HUE_REGIONS),
    _define_fraction("detection_ami", "The adjusted mutual information of detected and true classes.", HUE_REGIONS),
    _define_fraction("arrived", "The fraction of trials that end within 0.25 m of the requested class.", STRAIGHT),
    _define_fraction("approaches_with_contact", "The fraction of trials with a collision.", STRAIGHT, "min"),
)
ROBOT_METRICS = (
    *(
        MetricDefinition(
            name + suffix,
            f"{description}{condition}.",
            "max" if name == "distance_vs_teacher" else "min",
            define_baselines(name + suffix, DRIVERS),
            value_range=NON_NEGATIVE_RANGE,
        )
        for suffix, condition in (("", ""), ("_blank", ", when the frame is black for 5 steps in every 20"))
        for name, description in DRIVING_DESCRIPTIONS.items()
    ),
    _define_fraction("goals_reached", "The fraction of trials that end within 0.25 m of the goal.", GOAL_DRIVERS),
    _define_fraction("goals_with_contact", "The fraction of goal trials with a collision.", GOAL_DRIVERS, "min"),
    _define_fraction("surprise_auroc", "The AUROC of surprise for the steps after a simulated fault.", DETECTORS),
    _define_fraction("false_alarms", "The fraction of steps that are flagged in arenas without faults.", mode="min"),
    _define_fraction("concept_nmi", "The normalised mutual information of concepts and expert modes.", CLUSTERINGS),
    _define_fraction("concept_f1", "The F1 score of the concept that best matches one mode of the expert policy."),
)
