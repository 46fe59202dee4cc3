"""The fields of decoded messages, and the conventions of the standard message types.

A message is a dataclass or a dict. A field path holds the names that lead to a value, such as ("twist", "linear", "x").
"""

import dataclasses
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

FieldPath = tuple[str, ...]
IMAGE_TYPES = ("Image", "CompressedImage")
SENSOR_TYPES = ("LaserScan", *IMAGE_TYPES, "Odometry", "Imu", "JointState")
"""The types that are observations by default, in order. The first that a bag has provides the clock."""
COMMAND_TYPES = ("Twist", "TwistStamped", "AckermannDrive", "AckermannDriveStamped")
STANDARD_PACKAGES = ("sensor_msgs", "nav_msgs", "geometry_msgs", "ackermann_msgs")
FOXGLOVE_TYPES = {
    "foxglove.RawImage": "Image",
    "foxglove.CompressedImage": "CompressedImage",
    "foxglove.LaserScan": "LaserScan",
}
DEFAULT_FIELD_PATTERNS = {
    "LaserScan": "ranges",
    "Odometry": "twist/.*",
    "Imu": "(angular_velocity|linear_acceleration)/.*",
    "JointState": "(position|velocity|effort)/.*",
    "AckermannDrive": "steering_angle|speed",
    "AckermannDriveStamped": "drive/(steering_angle|speed)",
}
"""The fields that a topic's name selects. A pose in a map is excluded, because it rarely repeats between logs."""
JOINT_QUANTITIES = ("position", "velocity", "effort")
IMU_QUANTITIES = ("orientation", "angular_velocity", "linear_acceleration")
EXCLUDED_FIELD_PATTERN = re.compile(r"covariance|^(layout|seq|structure_needs_at_least_one_member)$|^_", re.IGNORECASE)
MAX_ARRAY_LENGTH = 10_000
STATUS_NO_FIX = -1
NO_ESTIMATE_COVARIANCE = -1


def get_standard_type(type_name: str, is_ros: bool) -> str:
    """Return the short name of a standard message type, such as "Imu", or "" for any other `type_name`."""
    if not is_ros:
        return FOXGLOVE_TYPES.get(type_name, "")
    package, _, short_name = type_name.partition("/msg/")
    return short_name if package in STANDARD_PACKAGES else ""


def find_numeric_fields(message: Any, standard_type: str) -> dict[FieldPath, int | None]:
    """Return the numeric fields of `message` other than timestamps and covariances, with the length of each array.

    The length is None for a scalar, and 0 for a null, text or an empty list. An image is one field
    with an empty path.
    """
    if standard_type in IMAGE_TYPES:
        return {(): None}
    if standard_type == "JointState":
        return {
            (quantity, joint): None
            for quantity in JOINT_QUANTITIES
            for joint in message.name[: len(getattr(message, quantity))]
        }
    fields: dict[FieldPath, int | None] = {}
    for field in _iterate_field_paths(message, ()):
        value = get_field_value(message, field)
        if value is None:
            fields[field] = 0
        elif not isinstance(value, np.ndarray):
            fields[field] = None
        elif len(value) <= MAX_ARRAY_LENGTH:
            fields[field] = len(value)
    return fields


def is_default_field(standard_type: str, field: FieldPath) -> bool:
    """Return whether the name of a topic of `standard_type` selects `field`."""
    return bool(re.fullmatch(DEFAULT_FIELD_PATTERNS.get(standard_type, ".*"), "/".join(field)))


def _iterate_field_paths(value: Any, path: FieldPath) -> Iterator[FieldPath]:
    """Yield the paths of the numbers, numeric arrays, empty lists and nulls in `value`, which is itself at `path`.

    Text in a dict is included too, since a JSON field can hold text such as "NaN" in some messages only.
    """
    if value is None or isinstance(value, int | float | str | np.ndarray):
        yield path
    elif isinstance(value, list):
        yield from _iterate_field_paths(value[0], path) if value else [path]
    elif isinstance(value, dict):
        for name, child in value.items():
            if not EXCLUDED_FIELD_PATTERN.search(name):
                yield from _iterate_field_paths(child, (*path, name))
    elif dataclasses.is_dataclass(value) and not getattr(value, "__msgtype__", "").endswith(("/Header", "/Time")):
        # rosbags declares constants as class variables, but in a way that makes `dataclasses` list them as fields.
        names = [field.name for field in dataclasses.fields(value) if not str(field.type).startswith("ClassVar")]
        children = {name: getattr(value, name) for name in names if not _is_text(getattr(value, name))}
        yield from _iterate_field_paths(children, path)


def _is_text(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, str)


def get_field_value(value: Any, field: FieldPath) -> Any:
    """Return the number or the flat array at `field` in `value`, or None if there is none.

    A path that leads through a list gives the values of all the list's elements.
    """
    if isinstance(value, list):
        if not field and all(type(element) in (int, float) for element in value):
            return np.array(value, np.float64)
        elements = [get_field_value(element, field) for element in value]
        if value and all(element is None for element in elements):
            return None
        return np.hstack([np.nan if element is None else element for element in elements] or [np.zeros(0)])
    if not field:
        return value if isinstance(value, int | float | np.ndarray) else None
    child = value.get(field[0]) if isinstance(value, dict) else getattr(value, field[0], None)
    return None if child is None else get_field_value(child, field[1:])


def build_field_reader(standard_type: str, fields: Sequence[FieldPath]) -> Callable[[Any], Sequence[Any]]:
    """Return a function that gives the values of `fields` in a message, with None or NaN for an invalid value."""
    if standard_type == "JointState":
        return lambda message: _read_joint_values(message, fields)
    mask_invalid_values = VALIDITY_RULES.get(standard_type)
    attribute_paths = [".".join(field) for field in fields]
    # With its first path repeated, the getter returns a tuple for a single field too.
    get_attributes = operator.attrgetter(*attribute_paths, attribute_paths[0])

    def read_values(message: Any) -> Sequence[Any]:
        if not isinstance(message, dict):
            try:
                if mask_invalid_values:
                    message = mask_invalid_values(message)
                return get_attributes(message)[:-1]
            except AttributeError:  # a path leads through a list or through a masked value
                pass
        return [get_field_value(message, field) for field in fields]

    return read_values


def _read_joint_values(message: Any, fields: Sequence[FieldPath]) -> list[float | None]:
    """Return the values of `fields` by joint name, since each publisher lists its own joints in its own order."""
    values = {
        quantity: dict(zip(message.name, getattr(message, quantity).tolist(), strict=False))
        for quantity in JOINT_QUANTITIES
    }
    return [values[quantity].get(joint) for quantity, joint in fields]


def _mask_scan(scan: Any) -> Any:
    """Set the ranges of a `LaserScan` that are outside its own limits to NaN, as its definition requires."""
    if scan.range_max > scan.range_min:
        is_too_far = (scan.ranges > scan.range_max) & np.isfinite(scan.ranges)
        scan.ranges = np.where((scan.ranges < scan.range_min) | is_too_far, np.nan, scan.ranges)
    return scan


def _mask_range(reading: Any) -> Any:
    """Set the value of a `Range` to NaN if it is outside the message's own limits, as its definition requires."""
    if reading.max_range > reading.min_range and not reading.min_range <= reading.range <= reading.max_range:
        reading.range = math.nan
    return reading


def _mask_imu(imu: Any) -> Any:
    """Remove each quantity of an `Imu` whose covariance marks it as not estimated."""
    for quantity in IMU_QUANTITIES:
        if getattr(imu, f"{quantity}_covariance")[0] == NO_ESTIMATE_COVARIANCE:
            setattr(imu, quantity, None)
    return imu


def _mask_fix(fix: Any) -> Any:
    """Return None for a `NavSatFix` that has no fix."""
    return None if fix.status.status == STATUS_NO_FIX else fix


VALIDITY_RULES: dict[str, Callable[[Any], Any]] = {
    "LaserScan": _mask_scan,
    "Range": _mask_range,
    "Imu": _mask_imu,
    "NavSatFix": _mask_fix,
}
