"""ArduPilot's DataFlash logs, binary or text. A message type is a topic, with columns such as `imu.gyrx`."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from sensorimotor.sources.recordings.formats import flight_logs
from sensorimotor.sources.recordings.formats.flight_logs import FlightLog, FlightTopic
from sensorimotor.sources.recordings.records import FileFormat, SourceTable, normalize_name
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor.store.files import StoragePath
from sensorimotor_actors.extras import require_extra

SUFFIXES = (".bin", ".log")
SIGNATURE_PATTERN = re.compile(rb"\A\xa3\x95\x80|^(\xef\xbb\xbf)?FMT, ?\d+, ?\d+,", re.MULTILINE)
SIGNATURE_SEARCH_BYTES = 4096
SENSOR_PATTERNS = (r"imu(_?\d)?", r"att")
COMMAND_PATTERNS = (r"rcou|rco\d",)
"""The default topics are all that match the first pattern to match any. RCO2 and RCO3 continue RCOU's channels."""
IMU_FIELD_PATTERN = re.compile(r"(gyr|acc)[xyz]")
TICKS_PER_SECOND = {"TimeUS": 1e6, "TimeMS": 1e3, "T": 1e3}
INSTANCE_FIELDS = ("I", "Instance", "Inst")
"""The usual names of the instance field, for logs without FMTU messages, which mark that field with the unit `#`."""
METADATA_TYPES = ("FMTU", "UNIT", "MULT")
GPS_POSITION_FIELDS = ("lat", "lng", "alt", "spd", "gcrs", "vz")
MIN_GPS_STATUS = 2


def is_dataflash_log(path: StoragePath) -> bool:
    """Return whether the file at `path` is a DataFlash log. Many other files have the same suffixes."""
    if not path.name.lower().endswith(SUFFIXES):
        return False
    with path.open() as file:
        return bool(SIGNATURE_PATTERN.search(file.read(SIGNATURE_SEARCH_BYTES)))


def open_tables(path: StoragePath, settings: RecordingSettings) -> list[SourceTable]:
    """Return the one table of the DataFlash log at `path`."""
    require_extra("pymavlink", "ardupilot", f"reading {path}")
    log = load_log(path, None)
    sensors = flight_logs.match_topics(log, SENSOR_PATTERNS)
    commands = flight_logs.match_topics(log, COMMAND_PATTERNS)
    return [flight_logs.build_table(path, log, load_log, sensors, commands, settings.gap)]


FORMAT = FileFormat("ArduPilot logs", open_tables, matches_file=is_dataflash_log)


def load_log(path: StoragePath, topic_names: Collection[str] | None) -> FlightLog:
    """Load at least the topics `topic_names` of the DataFlash log at `path`, or all of them for None."""
    from sensorimotor.sources.recordings.formats import dataflash

    with path.open() as file:
        log = dataflash.parse_log(file)
    message_types = [message_type for message_type in log.message_types if message_type.positions]
    unit_ids: dict[float, str] = {}
    for message_type in message_types:
        if message_type.name == "FMTU" and message_type.is_valid:
            fields = log.parse_fields(message_type)
            unit_ids = dict(zip(fields.get("FmtType", ()), map(str, fields.get("UnitIds", ())), strict=False))
    topics: dict[str, FlightTopic] = {}
    unused_streams = {}
    for message_type in message_types:
        name = normalize_name(message_type.name).replace(".", "_")
        is_requested = topic_names is None or any(topic_name.startswith(name) for topic_name in topic_names)
        if message_type.name in METADATA_TYPES or not is_requested:
            continue
        fields = log.parse_fields(message_type) if message_type.is_valid else {}
        time_field = _find_time_field(name, fields)
        if time_field is None:
            unused_streams[name] = "it has no timestamp" if fields else "its format is invalid"
            continue
        instance_field = _find_instance_field(
            message_type.field_names, message_type.field_types, unit_ids.get(message_type.type_id, "")
        )
        positions = np.array(message_type.positions)
        instances = _split_instances(name, fields, positions, time_field, instance_field)
        for instance_name, topic in instances.items():
            while instance_name in topics:  # a log can declare a name again, with other fields
                instance_name += "_"
            topics[instance_name] = topic
        if not instances:
            unused_streams[name] = "it has no numeric fields"
    return FlightLog(topics, unused_streams, log.corruption_note)


def _find_time_field(name: str, fields: Mapping[str, np.ndarray]) -> str | None:
    """Return the field of the message type `name` that holds the time since boot, or None if there is none."""
    # In the GPS messages of logs that use milliseconds, TimeMS is the time of the week.
    candidates = ("TimeUS", "T" if name.startswith("gps") else "TimeMS")
    return next((field for field in candidates if field in fields and fields[field].dtype == float), None)


def _find_instance_field(field_names: list[str], field_types: str, unit_ids: str) -> str | None:
    """Return the field that distinguishes the sensors of one message type, or None if it has no such field."""
    if "#" in unit_ids[: len(field_names)]:
        return field_names[unit_ids.index("#")]
    integer_names = [name for name, field_type in zip(field_names, field_types, strict=True) if field_type in "bB"]
    return next((name for name in integer_names if name in INSTANCE_FIELDS), None)


def _split_instances(
    name: str, fields: Mapping[str, np.ndarray], positions: np.ndarray, time_field: str, instance_field: str | None
) -> dict[str, FlightTopic]:
    """Return a topic for each value of `instance_field` in the messages of the type `name`."""
    seconds = fields[time_field] / TICKS_PER_SECOND[time_field]
    instances = fields.get(instance_field or "", np.zeros(len(seconds)))
    signals = {
        normalize_name(field): values
        for field, values in fields.items()
        if values.dtype == float and field not in (time_field, instance_field)
    }
    if name.startswith("gps") and "status" in signals:
        has_fix = signals["status"] >= MIN_GPS_STATUS
        signals |= {field: np.where(has_fix, signals[field], np.nan) for field in signals.keys() & GPS_POSITION_FIELDS}
    is_imu = re.fullmatch(SENSOR_PATTERNS[0], name)
    default_fields = [field for field in signals if not is_imu or IMU_FIELD_PATTERN.fullmatch(field)]
    topics = {}
    for instance in np.unique(instances) if signals else ():
        indices = np.flatnonzero((instances == instance) & np.isfinite(seconds))
        if len(indices):
            label = re.sub(r"\W", "_", instance.lower()) if isinstance(instance, str) else int(instance)
            arrays = {field: values[indices] for field, values in signals.items()}
            topic = FlightTopic(seconds[indices], positions[indices], arrays, default_fields)
            topics[flight_logs.get_instance_name(name, label)] = topic
    return topics
