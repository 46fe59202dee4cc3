"""PX4 flight logs, read by pyulog. A topic's fields are columns, with names such as `sensor_combined.gyro_rad[0]`."""

import contextlib
import io
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from sensorimotor.sources.recordings.formats import flight_logs
from sensorimotor.sources.recordings.formats.flight_logs import FlightLog, FlightTopic
from sensorimotor.sources.recordings.records import METADATA_COLUMN_PATTERN, FileFormat, SourceTable, normalize_name
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.errors import InputError
from sensorimotor_actors.extras import require_extra

SENSOR_TOPICS = ("sensor_combined", "vehicle_angular_velocity", "vehicle_attitude")
"""The default observation is the first of these that a log has."""
COMMAND_PATTERNS = (r"actuator_controls_[01]", r"actuator_(motors|servos)", r"actuator_outputs(_\d)?")
"""The default action is every topic that matches the first of these to match any. Each covers all actuators."""
NON_MEASUREMENT_PATTERN = re.compile(r"^_padding|clipping|calibration_count|reversible_flags|noutputs")
INVALID_RELATIVE_TIMESTAMP = 2**31 - 1
MIN_FIX_TYPE = 2
VALIDITY_RULES: tuple[tuple[str, Callable[[Any], Any], str], ...] = (
    ("accelerometer_timestamp_relative", lambda flag: flag != INVALID_RELATIVE_TIMESTAMP, r"accelerometer_m_s2.*"),
    ("magnetometer_timestamp_relative", lambda flag: flag != INVALID_RELATIVE_TIMESTAMP, r"magnetometer_ga.*"),
    ("baro_timestamp_relative", lambda flag: flag != INVALID_RELATIVE_TIMESTAMP, r"baro_(alt|temp).*"),
    ("fix_type", lambda flag: flag >= MIN_FIX_TYPE, r"(lat|lon|alt)(itude|gitude)?(_.*)?|vel_(._)?m_s|cog_rad"),
    ("xy_valid", np.bool_, r"x|y"),
    ("z_valid", np.bool_, r"z"),
    ("v_xy_valid", np.bool_, r"vx|vy"),
    ("v_z_valid", np.bool_, r"vz"),
    ("dist_bottom_valid", np.bool_, r"dist_bottom"),
)
"""Each rule has a flag field, a test of the flag for validity, and a pattern for the fields that the flag covers."""


def open_tables(path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the one table of the ULog file at `path`."""
    require_extra("pyulog", "px4", f"reading {path}")
    log = load_log(path, None)
    sensors = flight_logs.match_topics(log, SENSOR_TOPICS)
    commands = flight_logs.match_topics(log, COMMAND_PATTERNS)
    return [flight_logs.build_table(path, log, load_log, sensors, commands, settings.gap)]


FORMAT = FileFormat("PX4 ULog", open_tables, suffixes=(".ulg",))


def load_log(path: StoragePath, topic_names: Collection[str] | None) -> FlightLog:
    """Load at least the topics `topic_names` of the ULog file at `path`, or all of them for None."""
    import pyulog

    # pyulog filters by the name that all instances of a topic share.
    name_filter = topic_names and [*topic_names, *(re.sub(r"_\d+$", "", name) for name in topic_names)]
    try:
        with path.open() as file, contextlib.redirect_stdout(io.StringIO()):
            ulog = pyulog.ULog(file, name_filter)
    except Exception as error:  # the exception classes differ between the versions of pyulog
        raise InputError(f"{path} is not a readable ULog file: {error}") from None
    topics = {}
    unused_streams = {}
    for dataset in ulog.data_list:
        name = normalize_name(flight_logs.get_instance_name(dataset.name, dataset.multi_id))
        if "timestamp" in dataset.data:
            topics[name] = _build_topic(dataset.data)
        else:
            unused_streams[name] = "it has no timestamp"
    # The filter is case-sensitive, and a custom topic's name can have capital letters.
    if topic_names and not topics.keys() >= set(topic_names):
        return load_log(path, None)
    return FlightLog(topics, unused_streams, "corrupt messages were skipped" if ulog.file_corruption else "")


def _build_topic(arrays: Mapping[str, np.ndarray]) -> FlightTopic:
    """Return the topic with the field `arrays`, with NaN for each value that its message marks as invalid."""
    fields = {normalize_name(name): values for name, values in arrays.items() if name != "timestamp"}
    for flag_name, test_validity, field_pattern in VALIDITY_RULES:
        is_valid = test_validity(fields[flag_name]) if flag_name in fields else np.True_
        # The fields of a sensor that is never valid are constant placeholders, not interruptions of a signal.
        if is_valid.any() and not is_valid.all():
            covered_names = [name for name in fields if re.fullmatch(field_pattern, name)]
            fields |= {name: np.where(is_valid, fields[name], np.nan) for name in covered_names}
    default_fields = [
        name for name in fields if not METADATA_COLUMN_PATTERN.search(name) and not NON_MEASUREMENT_PATTERN.search(name)
    ]
    seconds = arrays["timestamp"] / 1e6
    # pyulog does not report file offsets, so they are estimated as if each topic had a constant rate.
    positions = np.linspace(0, 1, len(seconds), endpoint=False)
    return FlightTopic(seconds, positions, fields, default_fields)
