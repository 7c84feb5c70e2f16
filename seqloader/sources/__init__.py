"""Where the values of a row come from: files, shards, other people's records, and a cache around any of them."""

from typing import Any

from ..fields import Field
from ..tfrecord.discover import Location
from ..tfrecord.records import RecordSet
from .cache import MEMORY_LIMIT, cached
from .foreign import ForeignSource
from .manifest import ManifestSource, call_read, is_plain
from .shards import RecordSource, ShardSource, match_picture, remaining_settings, stored_encoding
from .source import Source, decode_fetched, decode_rows, refuse_other_proportions
from .survey import learned, surveyed, surveyed_rows

__all__ = [
    "MEMORY_LIMIT",
    "ForeignSource",
    "ManifestSource",
    "RecordSource",
    "ShardSource",
    "Source",
    "cached",
    "call_read",
    "decode_fetched",
    "decode_rows",
    "is_plain",
    "learned",
    "match_picture",
    "open_records",
    "refuse_other_proportions",
    "remaining_settings",
    "stored_encoding",
    "surveyed",
    "surveyed_rows",
]


def open_records(location: Location, fields: list[Field], size: Any, fit: str | None) -> RecordSource:
    """The source for TFRecord files, whoever wrote them."""
    records = RecordSet(location)
    if records.metadata:
        return ShardSource(records, records.metadata, fields, size, fit)
    return ForeignSource(records, fields, size, fit or "stretch")
