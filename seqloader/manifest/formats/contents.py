"""What all stored manifests share: limits and a format version.

Readers and writers raise `Unusable` with a cause that reads on from the file's path.
"""

from __future__ import annotations

from typing import Any

FORMAT_VERSION = 1
METADATA_KEY = "seqloader"

MAX_BYTES = 1 << 30  # also after decompression
MAX_ROWS = 10_000_000
MAX_CELLS = 200_000_000


class Unusable(Exception):
    """Becomes a ManifestError where the path is known."""


def past_limit(what: str, limit: int) -> Unusable:
    return Unusable(f"is past the limit of {limit:,} {what}. Divide the manifest into several files.")


def check_shape(rows: int, columns: int = 1) -> None:
    if rows > MAX_ROWS:
        raise past_limit("rows", MAX_ROWS)
    if rows * columns > MAX_CELLS:
        raise past_limit("cells", MAX_CELLS)


def metadata(path_columns: list[str]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "path_columns": path_columns}


def recorded_path_columns(stored: Any) -> list[str] | None:
    """The path columns that `save_manifest` noted, or None for another writer's file."""
    if stored is None:
        return None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise Unusable(
            f"has format version {version}, but this seqloader reads up to {FORMAT_VERSION}. Upgrade seqloader."
        )
    if not isinstance(version, int) or not isinstance(stored.get("path_columns"), list):
        raise Unusable("has damaged seqloader metadata. Save it again.")
    return list(stored["path_columns"])
