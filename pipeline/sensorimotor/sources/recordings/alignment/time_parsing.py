"""Parsing a table's time columns as seconds, from numbers in some unit, dates, or times of day."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sensorimotor.sources.recordings import cell_parsing
from sensorimotor.sources.recordings.records import ColumnSelection, RowBatch, SourceTable

HOUR_SECONDS = 3600
DAY_SECONDS = 86_400
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS_PER_TICK = {"min": 60, "h": HOUR_SECONDS, "d": DAY_SECONDS}
UNIT_SPELLINGS = {
    "ms": "ms|msecs?|millis|millisec(ond)?s?",
    "us": "[uμ]s|usecs?|micros|microsec(ond)?s?",
    "ns": "ns|nsecs?|nanos|nanosec(ond)?s?",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes",
    "h": "h|hrs?|hours",
    "d": "days",
}
UNIX_TIME_RANGE = (9.4e8, 4.1e9)
"""The years 2000 to 2100, in seconds since 1970."""
SPREADSHEET_DAY_RANGE = (36_526, 73_051)
"""The years 2000 to 2100, as a spreadsheet's serial day numbers."""
SPREADSHEET_UNIX_EPOCH_DAY = 25_569
MAX_SPREADSHEET_INTERVAL_SECONDS = 8
ROUND_INTERVALS_SECONDS = (10, 15, 20, 30, 60, 120, 300, 600, 900)
TIME_OF_DAY_PATTERN = (
    r"^(?P<first>\d+):(?P<second>\d{1,2})(?::(?P<third>\d{1,2}))?(?P<fraction>[.,]\d*)? ?(?P<meridiem>[AaPp][Mm])?$"
)
DATE_PATTERN = r":|\d[/-]\d|\d\.\d+\.\d|[A-Za-z]{3}|\dT\d"
NUMERIC_DATE_PATTERN = r"^(?P<first>\d{1,2})(?P<separator>[/.-])(?P<second>\d{1,2})[/.-]\d{2,4}\b"
ASSUMED_UNIT_NOTE = "rows whose time has no unit, taken as seconds (source.time_unit)"


class TimeParser:
    """Parses the batches of one table in order, since a unit, a date order or a midnight applies to later batches."""

    def __init__(self, table: SourceTable, selection: ColumnSelection) -> None:
        self._columns = selection.time
        self._is_day_first = selection.settings.day_first
        self._unit = selection.settings.time_unit or _find_unit_in_name(
            table.units.get(self._columns[0], self._columns[0])
        )
        self._is_unit_assumed = False
        self._has_hours_and_minutes: bool | None = None  # Whether a time with two fields is H:MM, rather than MM:SS.
        self._last_time_of_day = np.nan
        self._rollover_seconds = 0.0

    def add_seconds(self, batch: RowBatch) -> RowBatch:
        """Return `batch` with `seconds`, which is NaN where the time cell is empty."""
        if not len(batch.rows):
            return batch
        if len(self._columns) == 1:
            seconds = self._parse_column(batch, self._columns[0])
        else:
            seconds = self._parse_column_pair(batch)
        notes = {ASSUMED_UNIT_NOTE: len(seconds)} if self._is_unit_assumed else {}
        return replace(batch, seconds=np.where(np.isinf(seconds), np.nan, seconds), notes={**batch.notes, **notes})

    def _parse_column_pair(self, batch: RowBatch) -> np.ndarray:
        """Return the sum of a date and a time of day, in either order, or of seconds and nanoseconds."""
        first_name, second_name = sorted(self._columns, key=lambda name: is_time_of_day_column(batch.columns[name]))
        second_column = batch.columns[second_name]
        if is_time_of_day_column(second_column):
            self._has_hours_and_minutes = True
            self._unit = "d"
            dates = self._parse_column(batch, first_name)
            time_of_day = self._parse_column(batch, second_name) % DAY_SECONDS
            return dates + time_of_day
        if not cell_parsing.compute_presence_mask(second_column).any():
            return np.full(len(batch.rows), np.nan)
        self._unit = self._unit or "s"
        nanoseconds = cell_parsing.parse_numbers(batch, [second_name])[:, 0]
        return self._parse_column(batch, first_name) + nanoseconds / TICKS_PER_SECOND["ns"]

    def _parse_column(self, batch: RowBatch, name: str) -> np.ndarray:
        column = batch.columns[name]
        if pa.types.is_string(column.type):
            text = cell_parsing.nullify_blanks(column)
            first_cell = _get_first_cell(text)
            if re.match(TIME_OF_DAY_PATTERN, first_cell):
                return self._parse_times_of_day(batch, name, text)
            if re.search(DATE_PATTERN, first_cell):
                column = self._parse_dates(batch, name, text)
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("s"))
        if pa.types.is_temporal(column.type):
            ticks = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
            return ticks.to_numpy(zero_copy_only=False) / TICKS_PER_SECOND[column.type.unit]
        return self._convert_to_seconds(cell_parsing.parse_numbers(batch, [name])[:, 0])

    def _convert_to_seconds(self, numbers: np.ndarray) -> np.ndarray:
        """Return the times `numbers` in seconds, inferring their unit from the first batch that has any."""
        finite_numbers = numbers[np.isfinite(numbers)]
        if not len(finite_numbers):
            return np.full(len(numbers), np.nan)
        if self._unit is None:
            inferred_unit = _infer_unit(finite_numbers)
            self._is_unit_assumed = inferred_unit is None
            self._unit = inferred_unit or "s"
        if self._unit in TICKS_PER_SECOND:
            return numbers / TICKS_PER_SECOND[self._unit]
        if self._unit == "d" and _is_in_range(finite_numbers, SPREADSHEET_DAY_RANGE):
            # A spreadsheet resolves milliseconds, and the further digits of a serial day are rounding error.
            return np.round((numbers - SPREADSHEET_UNIX_EPOCH_DAY) * DAY_SECONDS, 3)
        return numbers * float(SECONDS_PER_TICK[self._unit])

    def _parse_times_of_day(self, batch: RowBatch, name: str, text: pa.Array) -> np.ndarray:
        """Return the cells `text`, such as 13:05:00.5, 1:05 PM or 05:00.5, as seconds that continue past a rollover."""
        matches = pc.extract_regex(text, TIME_OF_DAY_PATTERN)
        _check_parsed(batch, name, text, matches)
        fields = dict(zip(matches.type.names, matches.flatten(), strict=True))
        fields["fraction"] = pc.replace_substring_regex(fields["fraction"], "^[.,]$", "")
        numbers = cell_parsing.parse_numbers(replace(batch, columns=fields), ["first", "second", "third", "fraction"])
        first, second, third, fraction = numbers.T
        meridiem = pc.utf8_lower(fields["meridiem"]).to_numpy(zero_copy_only=False)
        has_meridiem = (meridiem == "am") | (meridiem == "pm")
        has_hours = np.isfinite(third) | has_meridiem
        if self._has_hours_and_minutes is None and (np.isfinite(first) & ~has_hours).any():
            self._has_hours_and_minutes = self._resolve_two_fields(batch, name, text, numbers, has_hours)
        has_hours |= bool(self._has_hours_and_minutes)
        hours = np.select([meridiem == "am", meridiem == "pm"], [first % 12, first % 12 + 12], first)
        seconds = np.where(has_hours, HOUR_SECONDS * hours + 60 * second + np.nan_to_num(third), 60 * first + second)
        return self._unwrap_rollovers(
            seconds + np.nan_to_num(fraction), DAY_SECONDS if has_hours.any() else HOUR_SECONDS
        )

    def _resolve_two_fields(
        self, batch: RowBatch, name: str, text: pa.Array, numbers: np.ndarray, has_hours: np.ndarray
    ) -> bool:
        """Return whether times such as 13:01 are hours and minutes, or raise InputError if no row decides that.

        `numbers` has the (rows, 4) fields of TIME_OF_DAY_PATTERN, and `has_hours` marks the unambiguous rows.
        """
        if self._unit in ("s", "min"):
            return self._unit == "min"
        first, _, _, fraction = numbers[~has_hours].T
        if np.isfinite(fraction).any() or np.nanmax(first) > 24:
            return False
        if has_hours.any():  # A spreadsheet omits the seconds of some rows if they are zero.
            return True
        index = int(cell_parsing.compute_presence_mask(text).argmax())
        problem = (
            f"{text[index].as_py()!r} is ambiguous; set source.time_unit=min if it is hours and minutes, "
            "or source.time_unit=s if it is minutes and seconds"
        )
        raise batch.make_cell_error(index, name, problem)

    def _unwrap_rollovers(self, seconds: np.ndarray, period: int) -> np.ndarray:
        """Return `seconds` with `period` added after each rollover, continuing from the previous batch."""
        is_known = np.isfinite(seconds)
        known_seconds = seconds[is_known]
        is_rollover = np.diff(known_seconds, prepend=self._last_time_of_day) < -0.9 * period
        offsets = self._rollover_seconds + period * np.cumsum(is_rollover)
        seconds[is_known] += offsets
        self._last_time_of_day = known_seconds[-1]
        self._rollover_seconds = offsets[-1]
        return seconds

    def _parse_dates(self, batch: RowBatch, name: str, text: pa.Array) -> pa.Array:
        """Return the cells `text` as timestamps. Arrow parses ISO 8601, and pandas every other notation."""
        text = pc.replace_substring_regex(text, r"(:\d\d),(\d)", r"\1.\2")
        for time_zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return text.cast(pa.timestamp("ns", time_zone))
        import pandas

        options = {"dayfirst": self._resolve_date_order(batch, name, text), "utc": True, "errors": "coerce"}
        cells = text.to_pandas()
        with warnings.catch_warnings(action="ignore"):
            dates = pandas.to_datetime(cells, **options)
            is_other_notation = dates.isna() & cells.notna()
            other_dates = pandas.to_datetime(cells[is_other_notation], format="mixed", **options)
        timestamps = pa.array(dates.dt.as_unit("ns").fillna(other_dates.dt.as_unit("ns")))
        _check_parsed(batch, name, text, timestamps)
        return timestamps

    def _resolve_date_order(self, batch: RowBatch, name: str, text: pa.Array) -> bool:
        """Return whether the dates `text` have the day before the month, or raise InputError if it is ambiguous."""
        dates = pc.extract_regex(text, NUMERIC_DATE_PATTERN).drop_null()
        if not len(dates):
            return False
        if self._is_day_first is None:
            first = dates.field("first").cast(pa.int64()).to_numpy()
            second = dates.field("second").cast(pa.int64()).to_numpy()
            if first.max() > 12 or dates[0]["separator"].as_py() == ".":
                self._is_day_first = True
            elif second.max() > 12:
                self._is_day_first = False
            elif (first != second).any():
                index = int(cell_parsing.compute_presence_mask(text).argmax())
                problem = f"{text[index].as_py()!r} may have the day or the month first; set source.day_first"
                raise batch.make_cell_error(index, name, problem)
        return bool(self._is_day_first)


def is_time_of_day_column(column: pa.Array) -> bool:
    """Return whether `column` holds times without a date."""
    if not pa.types.is_string(column.type):
        return pa.types.is_time(column.type)
    return bool(re.match(TIME_OF_DAY_PATTERN, _get_first_cell(cell_parsing.nullify_blanks(column))))


def _get_first_cell(text: pa.Array) -> str:
    cells = text.drop_null()
    return cells[0].as_py() if len(cells) else ""


def _check_parsed(batch: RowBatch, name: str, text: pa.Array, parsed: pa.Array) -> None:
    """Raise InputError for the first cell that has a value in `text` but is null in `parsed`."""
    index = pc.index(pc.and_(text.is_valid(), parsed.is_null()), True).as_py()
    if index >= 0:
        problem = f"{text[index].as_py()!r} is not a time such as 2024-01-31 12:00:00.5"
        raise batch.make_cell_error(index, name, problem)


def _find_unit_in_name(name: str) -> str | None:
    """Return the unit in a column name such as `time_ms`, `time (s)` or `timems`, or in a units cell."""
    if name.endswith(("times", "stamps")):
        return None
    for unit, spellings in UNIT_SPELLINGS.items():
        if re.search(rf"(^|[^a-z]|time|stamp)({spellings})\W*$", name):
            return unit
    return None


def _is_in_range(numbers: np.ndarray, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] < np.median(numbers) < bounds[1])


def _infer_unit(numbers: np.ndarray) -> str | None:
    """Return the unit in which the finite `numbers` are Unix times or a spreadsheet's serial days, if there is one."""
    for unit, ticks_per_second in TICKS_PER_SECOND.items():
        if _is_in_range(numbers / ticks_per_second, UNIX_TIME_RANGE):
            return unit
    intervals = np.abs(np.diff(numbers))
    if not _is_in_range(numbers, SPREADSHEET_DAY_RANGE) or not intervals.any():
        return None
    # Seconds since boot have the same magnitude. They would imply over 10 kHz here, or an unlikely rate.
    interval_seconds = np.median(intervals[intervals > 0]) * DAY_SECONDS
    is_round = np.isclose(interval_seconds, ROUND_INTERVALS_SECONDS, rtol=0.002).any()
    return "d" if interval_seconds <= MAX_SPREADSHEET_INTERVAL_SECONDS or is_round else None
