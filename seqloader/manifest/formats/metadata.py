"""What a pickle or Parquet file records beside the rows: a format version, and the path columns."""

from __future__ import annotations

from typing import Any

from .errors import FormatError

FORMAT_VERSION = 1
METADATA_KEY = "seqloader"


def metadata(path_columns: list[str]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "path_columns": path_columns}


def recorded_path_columns(stored: Any) -> list[str] | None:
    """The path columns that `save_manifest` noted, or None for another writer's file."""
    if stored is None:
        return None
    version = None
    if isinstance(stored, dict):
        version = stored.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise FormatError(
            f"has format version {version}, but this seqloader reads up to {FORMAT_VERSION}. Upgrade seqloader."
        )
    if not isinstance(version, int) or not isinstance(stored.get("path_columns"), list):
        raise FormatError("has damaged seqloader metadata. Save it again.")
    return list(stored["path_columns"])
