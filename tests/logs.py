"""Writers of small bags, MCAP files and flight logs."""

import struct
from pathlib import Path

import mcap.writer
import numpy as np
import pyulog
from pymavlink.DFReader import DFFormat
from rosbags import rosbag1, rosbag2, typesys

START_TIME_SECONDS = 1_700_000_000
ULOG_FIELD_TYPES = {"float32": "float", "int32": "int32_t", "uint8": "uint8_t"}


def convert_to_log_time(seconds):
    """Return the log time in nanoseconds that is `seconds` after START_TIME_SECONDS."""
    return START_TIME_SECONDS * 10**9 + round(seconds * 1e9)


class MessageSerializer:
    """Serializes the messages of a ROS `distribution`, and of the `custom_types` that map names to definitions."""

    def __init__(self, distribution, custom_types=None):
        self.is_ros1 = distribution.startswith("ROS1")
        self.typestore = typesys.get_typestore(typesys.Stores[distribution])
        for type_name, definition in (custom_types or {}).items():
            self.typestore.register(typesys.get_types_from_msg(definition, type_name))

    def serialize_message(self, type_name, fields):
        """Return the bytes of a message with the nested dict `fields`. Every other field is zero or empty."""
        serialize = self.typestore.serialize_ros1 if self.is_ros1 else self.typestore.serialize_cdr
        return bytes(serialize(self._build_message(type_name, fields), type_name))

    def _build_message(self, type_name, fields):
        field_types = self.typestore.fielddefs[type_name][1]
        values = {name: self._build_value(field_type, fields.get(name)) for name, field_type in field_types}
        return self.typestore.types[type_name](**values)

    def _build_value(self, field_type, value):
        node_type, details = field_type
        if node_type.name == "NAME":
            return self._build_message(details, value or {})
        if node_type.name == "BASE":
            default = "" if details[0] == "string" else 0
            return default if value is None else value
        element_type, length = details
        element_node_type, element_details = element_type
        if element_node_type.name == "NAME" or element_details[0] == "string":
            return [self._build_value(element_type, element) for element in value or []]
        if value is None:
            value = np.zeros(length if node_type.name == "ARRAY" else 0)
        return np.asarray(value, element_details[0])


class BagWriter:
    """Writes a bag with rosbags. `storage` is "ros1", or "sqlite3" or "mcap" for ROS 2."""

    def __init__(self, path, storage="ros1", custom_types=None, distribution="ROS2_JAZZY"):
        self.serializer = MessageSerializer("ROS1_NOETIC" if storage == "ros1" else distribution, custom_types)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if storage == "ros1":
            self.writer = rosbag1.Writer(path)
        else:
            self.writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
        self._connections = {}

    def __enter__(self):
        self.writer.open()
        return self

    def __exit__(self, *_):
        self.writer.close()

    def write(self, topic, message_type, seconds, /, **fields):
        """Write a message of `message_type`, such as "sensor_msgs/Imu", `seconds` after START_TIME_SECONDS."""
        type_name = message_type.replace("/", "/msg/")
        if topic not in self._connections:
            typestore = self.serializer.typestore
            self._connections[topic] = self.writer.add_connection(topic, type_name, typestore=typestore)
        payload = self.serializer.serialize_message(type_name, fields)
        self.writer.write(self._connections[topic], convert_to_log_time(seconds), payload)


class McapWriter:
    """Writes an MCAP file with the `mcap` library, whose writer takes the `options`."""

    def __init__(self, path, **options):
        self._writer = mcap.writer.Writer(str(path), **options)
        self._channel_ids = {}

    def __enter__(self):
        self._writer.start()
        return self

    def __exit__(self, *_):
        self._writer.finish()

    def add_channel(self, topic, message_encoding, *schema):
        """Declare `topic`. `schema` is the schema's name, encoding and data, or nothing."""
        schema_id = self._writer.register_schema(*schema) if schema else 0
        self._channel_ids[topic] = self._writer.register_channel(topic, message_encoding, schema_id)

    def write(self, topic, seconds, payload):
        """Write the bytes `payload`, `seconds` after START_TIME_SECONDS."""
        log_time = convert_to_log_time(seconds)
        self._writer.add_message(self._channel_ids[topic], log_time, payload, log_time)


def write_rover_messages(bag, scan_count=60, speed=0.2):
    """Write scans at 10 Hz, odometry at 50 Hz, and commands at 5 Hz from 0.25 s. Each holds its own log time."""
    for tick in range(10 * scan_count):
        seconds = tick / 100
        if tick % 2 == 1:
            bag.write("/odom", "nav_msgs/Odometry", seconds, twist={"twist": {"linear": {"x": seconds}}})
        if tick % 10 == 0:
            beam_count = 31 if tick % 30 == 20 else 30
            ranges = [seconds + 1, np.inf, *np.ones(beam_count - 2)]
            header = {"stamp": {"sec": 5}}
            bag.write("/scan", "sensor_msgs/LaserScan", seconds, ranges=ranges, range_max=100, header=header)
        if tick % 20 == 5 and tick > 20:
            bag.write("/cmd_vel", "geometry_msgs/Twist", seconds, linear={"x": speed}, angular={"z": seconds})


def write_rover_bag(path, storage="ros1", scan_count=60, speed=0.2):
    """Write a bag of the messages of `write_rover_messages` to `path`, and return `path`."""
    with BagWriter(path, storage) as bag:
        write_rover_messages(bag, scan_count, speed)
    return path


def write_ulog(path, topics):
    """Write a ULog file to `path`, and return `path`.

    `topics` maps a name, or a name and an instance, to arrays by field. `timestamp` is in microseconds, and a field of
    shape (count, length) is an array field.
    """

    def encode_record(record_type, payload):
        return struct.pack("<H", len(payload)) + record_type + payload

    definitions = [b"ULog\x01\x12\x35\x01" + bytes(8), encode_record(b"B", bytes(40))]
    data_records = []
    for message_id, (key, fields) in enumerate(topics.items()):
        name, instance = (key, 0) if isinstance(key, str) else key
        arrays = {field: values for field, values in fields.items() if field != "timestamp"}
        declaration = f"{name}:uint64_t timestamp;"
        for field, values in arrays.items():
            length = f"[{values.shape[1]}]" if values.ndim == 2 else ""
            declaration += f"{ULOG_FIELD_TYPES[values.dtype.name]}{length} {field};"
        definitions.append(encode_record(b"F", declaration.encode()))
        data_records.append(encode_record(b"A", struct.pack("<BH", instance, message_id) + name.encode()))
        for index, timestamp in enumerate(fields["timestamp"]):
            payload = b"".join(values[index].tobytes() for values in arrays.values())
            data_records.append(encode_record(b"D", struct.pack("<HQ", message_id, timestamp) + payload))
    path.write_bytes(b"".join(definitions + data_records))
    return path


def write_flight_log(path):
    """Write 3 s of a gyroscope at 100 Hz and commands at 20 Hz to the ULog file `path`, and return `path`."""
    ticks = np.arange(300)
    timestamps = 10**6 + 10**4 * ticks
    gyroscope = np.float32(np.column_stack([ticks, np.sin(ticks), np.full(300, 0.5)]))
    controls = np.float32(np.column_stack([ticks, np.cos(ticks), np.full(300, np.nan)]))
    topics = {
        "sensor_combined": {"timestamp": timestamps, "gyro_rad": gyroscope},
        "actuator_controls_0": {"timestamp": timestamps[::5], "control": controls[::5]},
    }
    # pyulog can write only a log that it has read.
    pyulog.ULog(str(write_ulog(path, topics))).write_ulog(str(path))
    return path


def write_dataflash(path, formats, messages):
    """Write an ArduPilot log to `path`, as text if its suffix is `.log`, and return `path`.

    `formats` maps each message name to its field types and its comma-separated field names. Each of `messages` is a
    name followed by values. The type ids count from 1.
    """
    formats = {"FMT": ("BBnNZ", "Type,Length,Name,Format,Columns")} | formats
    layouts = {}
    declarations = []
    for index, (name, (field_types, field_names)) in enumerate(formats.items()):
        layout = layouts[name] = DFFormat(index or 0x80, name, 0, field_types, field_names)
        length = 3 + struct.calcsize(layout.msg_struct)
        declarations.append(("FMT", layout.type, length, name, field_types, field_names))
    records = []
    for name, *values in [*declarations, *messages]:
        if path.suffix.lower() == ".log":
            records.append(", ".join(map(str, [name, *values])).encode() + b"\r\n")
            continue
        layout = layouts[name]
        for index, multiplier in enumerate(layout.msg_mults):
            if isinstance(values[index], str):
                values[index] = values[index].encode()
            elif multiplier:
                values[index] = round(values[index] / multiplier)
        records.append(bytes([0xA3, 0x95, layout.type]) + struct.pack(layout.msg_struct, *values))
    path.write_bytes(b"".join(records))
    return path


def write_copter_log(path):
    """Write 8 s of an ArduPilot copter with two IMUs at 25 Hz and a GPS that has a fix from 4 s, and return `path`."""
    formats = {
        "IMU": ("QBffI", "TimeUS,I,GyrX,AccZ,EG"),
        "RCOU": ("QHHH", "TimeUS,C1,C2,C3"),
        "GPS": ("QBBLe", "TimeUS,I,Status,Lat,Alt"),
        "MSG": ("QZ", "TimeUS,Message"),
    }
    messages = [("MSG", 10**6, "ArduCopter V4.5, quad")]
    for tick in range(200):
        time_us = 10**6 + 40_000 * tick
        if tick % 2 == 0:
            messages.append(("RCOU", time_us, 1000 + tick, 1500 + tick % 7, 0))
        if tick % 5 == 0:
            messages.append(
                ("GPS", time_us, 0, 3, -35.1234567, 584.25) if tick >= 100 else ("GPS", time_us, 0, 1, 0, 0)
            )
        messages += [("IMU", time_us, instance, tick / 4, instance - 9.75, 0) for instance in range(2)]
    return write_dataflash(path, formats, messages)
