"""The SQLite storage format of ROS 2 bags. A message's position is its row id."""

import sqlite3

from sensorimotor.sources.recordings.formats.bags.storage import Channel, CorruptDataError, Storage


class SqliteStorage(Storage):
    """An open SQLite database that rosbag2 wrote."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection
        try:
            # Without this, SQLite refuses a truncated file as a whole. The pragma itself writes nothing.
            connection.execute("PRAGMA writable_schema = ON")
            self._read_channels()
        except sqlite3.Error as error:
            raise CorruptDataError(error) from None
        try:
            for channel_id, log_time, row_id in connection.execute("SELECT topic_id, timestamp, rowid FROM messages"):
                self._entries[channel_id].extend((log_time, row_id))
        except (sqlite3.Error, TypeError) as error:
            self.corruption_note = (
                f"the database is corrupt ({error}), so only the messages before the corruption were read"
            )

    def read_message(self, position: int) -> bytes | None:
        """Return the serialized message in row `position`, or None if the row is corrupt."""
        try:
            row = self._connection.execute("SELECT data FROM messages WHERE rowid = ?", (position,)).fetchone()
        except sqlite3.Error:
            return None
        return row[0] if row else None

    def _read_channels(self) -> None:
        schemas = {}
        # Bags store message definitions from ROS 2 Iron on.
        if self._connection.execute("PRAGMA table_info(message_definitions)").fetchall():
            query = "SELECT topic_type, encoding, CAST(encoded_message_definition AS BLOB) FROM message_definitions"
            for message_type, encoding, schema in self._connection.execute(query):
                if schema:
                    schemas[message_type] = (encoding, schema)
        query = "SELECT id, name, type, serialization_format FROM topics"
        for channel_id, topic, message_type, message_encoding in self._connection.execute(query):
            self.channels[channel_id] = Channel(topic, message_type, message_encoding, *schemas.get(message_type, ()))
