"""All support for stores that earlier releases wrote. It is applied on reading, and never modifies the store.

The manifest schema is the same in every release so far. Each model format has a migration module of its own.
"""

from typing import Any


def migrate_source_settings(settings: dict[str, Any], release: str) -> dict[str, Any]:
    """Return the source `settings` stored by the version `release`, amended so that they reproduce the same steps."""
    if settings["kind"] == "robot" and _parse_minor_version(release) < (0, 4):
        return {"hard_starts": 0.0} | settings  # The setting did not exist, and its default is 1.
    return settings


def _parse_minor_version(release: str) -> tuple[int, ...]:
    return tuple(int(part) for part in release.split(".")[:2])
