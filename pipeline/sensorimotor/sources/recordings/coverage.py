"""How much of a recording was checked, from the tables that its `episodes` stage writes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

MAX_LISTED_NAMES = 8
MAX_LISTED_PROBLEMS = 3
SUMMARIZED_NOTES = ("files", "rows", "episodes")
type Row = Mapping[str, Any]


@dataclass(frozen=True)
class Coverage:
    """The rows of the tables `files`, `unused_streams` and `outages`, and the counts in the table `recording`."""

    files: Sequence[Row] = ()
    unused_streams: Sequence[Row] = ()
    outages: Sequence[Row] = ()
    notes: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def from_tables(cls, get_table: Callable[[str], pa.Table | None]) -> Coverage:
        """Return the coverage of one trial. `get_table(name)` returns None for a table that the trial lacks."""

        def read_rows(name: str) -> list[Row]:
            table = get_table(name)
            return [] if table is None else table.to_pylist()

        notes = {row["what"]: row["count"] for row in read_rows("recording")}
        return cls(read_rows("files"), read_rows("unused_streams"), read_rows("outages"), notes)

    @property
    def is_complete(self) -> bool:
        """Whether every row of every log was read. Unrelated files and outages do not affect this."""
        return all(file["unchecked_row_count"] == 0 for file in self.files)

    def describe_problems(self) -> str:
        """Return one sentence that states how much went unchecked and every outage, or "" if there is neither."""
        incomplete_files = [file for file in self.files if file["unchecked_row_count"] != 0]
        unread_files = [file for file in incomplete_files if file["status"] != "read"]
        partly_read_files = [file for file in incomplete_files if file["status"] == "read"]
        truncated_files = [file for file in partly_read_files if file["unchecked_row_count"] is None]
        files_with_losses = [file for file in partly_read_files if file["unchecked_row_count"]]
        clauses = []
        if unread_files:
            log_count = len(unread_files) + sum(bool(file["row_count"]) for file in self.files)
            verb = "was" if len(unread_files) == 1 else "were"
            clauses.append(
                f"{len(unread_files):,} of {log_count:,} logs {verb} not checked {_list_files(unread_files)}"
            )
        if truncated_files:
            log_count_text = _format_count(len(truncated_files), "log")
            clauses.append(f"part of {log_count_text} was not checked {_list_files(truncated_files)}")
        if files_with_losses:
            unchecked_count = sum(file["unchecked_row_count"] for file in files_with_losses)
            total_count = unchecked_count + sum(file["row_count"] for file in self.files)
            verb = "was" if unchecked_count == 1 else "were"
            clauses.append(
                f"{unchecked_count:,} of {total_count:,} rows {verb} not checked {_list_files(files_with_losses)}"
            )
        if self.outages:
            clauses.append(self._describe_outages())
        sentence = "; ".join(clauses)
        return f"{sentence[0].upper()}{sentence[1:]}." if sentence else ""

    def describe_reading(self) -> list[str]:
        """Return sentences that state what was read, how it was changed, and what was not used."""
        sentences = []
        if "rows" in self.notes:
            rows = _format_count(self.notes["rows"], "row")
            episodes = _format_count(self.notes["episodes"], "episode")
            sentences.append(f"Read {rows} in {episodes} from {_format_count(self.notes['files'], 'file')}.")
        details = [f"{note}: {count:,}" for note, count in self.notes.items() if count and self._is_detail(note)]
        if details:
            sentences.append(f"Counts from the `recording` table: {'; '.join(details)}.")
        if self.unused_streams:
            names = _list_by_reason([(stream["name"], stream["reason"]) for stream in self.unused_streams])
            sentences.append(f"These streams were not used (see the `unused_streams` table): {names}.")
        unread_files = [(file["source_file"], file["reason"]) for file in self.files if file["status"] != "read"]
        if unread_files:
            sentences.append(f"These files were not read (see the `files` table): {_list_by_reason(unread_files)}.")
        return sentences

    def _is_detail(self, note: str) -> bool:
        """Return whether the note named `note` is stated by no other sentence of `describe_reading`."""
        is_skipped_name = bool(self.files) and note.startswith("skipped ") and note.endswith(")")
        return note not in SUMMARIZED_NOTES and not is_skipped_name

    def _describe_outages(self) -> str:
        """Return a clause with the number and total duration of the outages, and where the longest is."""
        durations = [outage["end_time"] - outage["start_time"] for outage in self.outages]
        longest_outage = self.outages[durations.index(max(durations))]
        period = f"from {longest_outage['start_time']:.2f} s to {longest_outage['end_time']:.2f} s"
        location = f"in {longest_outage['source_file']}, {period}"
        if len(durations) == 1:
            return f"the recording has an outage of {_format_seconds(durations[0])} with no data ({location})"
        total = _format_seconds(sum(durations))
        return (
            f"the recording has {len(durations):,} outages with no data, {total} in total (the longest is {location})"
        )


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_seconds(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 10 else f"{seconds:.2g} s"


def _join_first(texts: Sequence[str], max_count: int, separator: str) -> str:
    """Return the first `max_count` of `texts`, joined by `separator`, followed by the number of the others."""
    remainder = [f"and {len(texts) - max_count:,} more"] if len(texts) > max_count else []
    return separator.join([*texts[:max_count], *remainder])


def _list_files(files: Sequence[Row]) -> str:
    """Return the first few of `files` with their reasons, in parentheses."""
    descriptions = [f"{file['source_file']}: {file['reason']}" for file in files]
    return f"({_join_first(descriptions, MAX_LISTED_PROBLEMS, '; ')})"


def _list_by_reason(names_and_reasons: Sequence[tuple[str, str]]) -> str:
    """Return the names grouped by reason, with each reason in parentheses after its group."""
    names_by_reason = defaultdict(list)
    for name, reason in names_and_reasons:
        names_by_reason[reason].append(name)
    groups = [f"{_join_first(names, MAX_LISTED_NAMES, ', ')} ({reason})" for reason, names in names_by_reason.items()]
    return _join_first(groups, MAX_LISTED_NAMES, "; ")
