"""The advice in an error about missing columns: what a table contains, and a config to start from."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from sensorimotor.sources.recordings import cell_parsing, images
from sensorimotor.sources.recordings.alignment.time_parsing import is_time_of_day_column
from sensorimotor.sources.recordings.column_matching import (
    CLOCK_PATTERN,
    COMMAND_PATTERN,
    ROBOT_PATTERN,
    read_first_batch,
)
from sensorimotor.sources.recordings.records import METADATA_COLUMN_PATTERN, ColumnSelection, RowBatch, SourceTable
from sensorimotor.sources.recordings.settings import RecordingSettings
from sensorimotor_actors.errors import InputError

EPISODE_PATTERN = re.compile(rf"episode|^(trip|run|trial|session|lap)(_?id)?$|{ROBOT_PATTERN.pattern}")
DATE_PATTERN = re.compile(r"^date(?!.*time)|^day$")
MAX_LISTED_COLUMNS = 200
MAX_SUGGESTED_TOPICS = 8
MAX_SUGGESTED_COLUMNS = 12
"""With more observation columns than this, numbered ones are suggested as patterns."""


def format_advice(table: SourceTable, settings: RecordingSettings) -> str:
    """Return a listing of the topics or columns of `table`, followed by a config that reads it."""
    if table.topics:
        topic_lines = "".join(f"\n  {name}: {topic.summary}" for name, topic in table.topics.items())
        listing = f"Its topics are:{topic_lines}\n"
        inferred_roles = _infer_topic_roles(table)
    else:
        listing = f"Its columns are {', '.join(table.columns[:MAX_LISTED_COLUMNS])}. "
        inferred_roles = _infer_column_roles(table, settings)
    defaults = {key: value for key, value in table.defaults.items() if value or value == []}
    source = {"kind": "recording", "path": settings.path, **inferred_roles, **defaults}
    lines = [f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in source.items() if value is not None]
    return f"{listing}A config to start from:\n\nbase: recording\nsource:\n" + "\n".join(lines)


def _infer_topic_roles(table: SourceTable) -> dict[str, object]:
    names = [name for name, topic in table.topics.items() if topic.default_columns]
    senses = [name for name in names if not COMMAND_PATTERN.search(name)]
    commands = [name for name in names if COMMAND_PATTERN.search(name)]
    return {"observation": senses[:MAX_SUGGESTED_TOPICS], "action": commands[:1]}


def _infer_column_roles(table: SourceTable, settings: RecordingSettings) -> dict[str, object]:
    """Return the likeliest `observation`, `action`, `time` and `episode` settings for the columns of `table`."""
    clock_names = [name for name in table.columns if CLOCK_PATTERN.search(name) or DATE_PATTERN.search(name)]
    episode = next(filter(EPISODE_PATTERN.search, table.columns), None)
    names = [
        name
        for name in dict.fromkeys(table.columns)
        if name != episode and not METADATA_COLUMN_PATTERN.search(name) and name not in table.unusable_columns
    ]
    sample = None
    with suppress(InputError):
        sample = read_first_batch(table, ColumnSelection((*names, *clock_names), (), settings))
    time = _infer_time(clock_names, sample)
    time_names = time if isinstance(time, list) else [time]
    names = [name for name in names if name not in time_names]
    text_names = [name for name in names if sample and _is_label_column(sample, name)]
    commands = list(filter(COMMAND_PATTERN.search, names))
    numeric_commands = [name for name in commands if name not in text_names]
    actions = numeric_commands or commands[:1] or text_names[-1:] or names[1:][-1:]
    senses = [name for name in names if name not in (*actions, *text_names)]
    patterns = {re.sub(r"\d+$", "*", name) for name in senses} if len(senses) > MAX_SUGGESTED_COLUMNS else set()
    observation = sorted(pattern for pattern in patterns if pattern != "*") or senses
    return {"observation": observation, "action": actions, "time": time, "episode": episode}


def _infer_time(clock_names: Sequence[str], sample: RowBatch | None) -> str | list[str] | None:
    """Return a date column together with a time-of-day column if `clock_names` has both, or else its first."""
    time_of_day_names = [name for name in clock_names if sample and is_time_of_day_column(sample.columns[name])]
    date_names = list(filter(DATE_PATTERN.search, clock_names))
    if date_names and time_of_day_names:
        return [date_names[0], time_of_day_names[0]]
    return min(clock_names, key=date_names.__contains__, default=None)


def _is_label_column(sample: RowBatch, name: str) -> bool:
    column = sample.columns[name]
    return cell_parsing.is_text_column(column, booleans_are_text=False) and not images.is_image_column(column)
