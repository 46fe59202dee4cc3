"""Validate the `FitResult` of a user's method, and convert it to the tables that the run stores."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from sensorimotor.methods.user.protocol import FitResult
from sensorimotor.runs.tables import LARGE_TABLES, build_metrics_table
from sensorimotor.store.files import encode_parquet
from sensorimotor_actors.errors import InputError

TABLE_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_]{0,63}")
RESERVED_TABLES = frozenset(
    (
        *LARGE_TABLES,
        "files",
        "log_starts",
        "scans",
        "metrics",
        "model",
        "objects",
        "recording",
        "summary",
        "timeline",
        "trials",
        "trips",
    )
)
"""The pipeline writes these tables for any method, or the report expects a built-in method's columns in them."""
RESERVED_COLUMNS = frozenset(("run", "trial"))


def convert_result(result: object) -> dict[str, pa.Table]:
    """Return the `metrics` table and the user's tables in `result` by name, or raise InputError if one is invalid."""
    if not isinstance(result, FitResult):
        raise InputError(f"method.kind: fit must return a sensorimotor.FitResult, not {type(result).__name__}")
    for field_name, value in (("metrics", result.metrics), ("tables", result.tables)):
        if not isinstance(value, Mapping):
            raise InputError(f"FitResult.{field_name} must be a dict by name, not {type(value).__name__}")
    metrics = {str(name): _convert_metric(name, value) for name, value in result.metrics.items()}
    tables = {name: _convert_table(name, data) for name, data in result.tables.items()}
    return {"metrics": build_metrics_table(metrics), **tables}


def _convert_metric(name: str, value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError, RuntimeError:  # A tensor with several elements raises RuntimeError.
        raise InputError(f"FitResult.metrics[{name!r}] must be one number, not {repr(value)[:80]}") from None


def _convert_table(name: str, data: Any) -> pa.Table:
    """Return `data` as an Arrow table, after checking that a run can store and query it under `name`."""
    if not TABLE_NAME_PATTERN.fullmatch(str(name)):
        raise InputError(f"FitResult.tables: the name {name!r} must be a lower-case identifier, such as test_errors")
    if name in RESERVED_TABLES:
        raise InputError(f"FitResult.tables: rename {name!r}; the reserved names are {sorted(RESERVED_TABLES)}")
    try:
        table = pa.table(data).replace_schema_metadata()
        encode_parquet(table.slice(0, 0))
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"FitResult.tables[{name!r}] must be a dict of one-dimensional columns of equal length, "
            f"a DataFrame or a pyarrow Table: {error}"
        ) from None
    column_names = [column_name.lower() for column_name in table.column_names]
    if not column_names or len(set(column_names)) < len(column_names) or RESERVED_COLUMNS.intersection(column_names):
        raise InputError(
            f"FitResult.tables[{name!r}] has the columns {table.column_names}. It needs at least one, "
            "with distinct names other than run and trial, which the pipeline adds."
        )
    return table
