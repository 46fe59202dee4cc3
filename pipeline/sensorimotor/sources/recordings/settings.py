"""Settings of the `recording` source."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictInt

from sensorimotor_actors.settings import PositiveFloat, PositiveInt, Settings


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Column = StrictInt | str
Columns = Annotated[tuple[Column, ...], BeforeValidator(_wrap_in_list)]
NonEmptyColumns = Annotated[Columns, Field(min_length=1)]


class RecordingSettings(Settings):
    """A robot's log, or a directory of logs: tables, bags, flight logs, data sets or videos.

    Columns are given by name, by a pattern such as `sonar*`, or by position from 0. Letter case and spaces around a
    name are ignored. In a bag or a flight log, the names are topics or fields of topics.
    """

    kind: Literal["recording"] = "recording"
    path: Annotated[str, Field(min_length=1)]
    """A file, a directory or an `s3://` URI. A relative path starts from the experiment file's directory."""
    observation: NonEmptyColumns | Annotated[dict[str, NonEmptyColumns], Field(min_length=1)] | None = None
    """The observation columns. Scalar columns form one vector; to form several, map each name to its columns."""
    action: Columns | None = None
    """The action columns: numeric columns, or one column of names. `[]` if the log has no actions."""
    time: Column | tuple[Column, Column] | None = None
    """A column of numbers or dates, or the pair `[SECONDS, NANOSECONDS]` or `[DATE, TIME]`."""
    time_unit: Literal["s", "ms", "us", "ns", "min", "h", "d"] | None = None
    """The unit of `time`. By default it follows from the format, the column's name or the magnitude; else seconds."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February. It is needed only if the dates are ambiguous."""
    rate: Annotated[PositiveFloat, Field(le=100_000)] | None = None
    """Rows a second. By default, rows fall on the clock of the first observation named."""
    episode: Column | None = None
    """A column that identifies each row's episode or robot."""
    action_kind: Literal["auto", "continuous", "named"] = "auto"
    """`auto` takes text, or one column of at most 16 distinct integers, as named (discrete) actions."""
    header: Literal["auto"] | bool = "auto"
    """Whether a text table has a header. `auto` takes a first row that contains no number as the header."""
    gap: Annotated[PositiveFloat, Field(gt=1)] = 4.0
    """A stream is missing after this many of its typical intervals. An episode ends once every stream is silent."""
    periods: dict[str, PositiveFloat] | None = None
    """The period of each column that wraps around, by name or pattern, such as `{encoder*: 4096}`."""
    image_size: Annotated[PositiveInt, Field(ge=8, le=256, multiple_of=8)] = 32
    """The side, in pixels, to which images are resized, except for object discovery."""

    @property
    def time_columns(self) -> tuple[Column, ...]:
        """The zero, one or two columns that `time` names."""
        if self.time is None:
            return ()
        return self.time if isinstance(self.time, tuple) else (self.time,)
