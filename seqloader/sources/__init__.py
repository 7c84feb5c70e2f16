"""Where the values of a row come from: files, shards, other people's records, and a cache around any of them."""

from typing import Any

from ..fields import Field
from ..tfrecord.discover import Location
from ..tfrecord.records import RecordSet
from .base import Source
from .cache import cached
from .foreign import ForeignSource
from .manifest import ManifestSource
from .records import RecordSource
from .shards import ShardSource

__all__ = ["ManifestSource", "RecordSource", "Source", "cached", "open_records"]


def open_records(location: Location, fields: list[Field], size: Any, fit: str | None) -> RecordSource:
    """The source for TFRecord files, whoever wrote them."""
    records = RecordSet(location)
    if records.metadata:
        return ShardSource(records, records.metadata, fields, size, fit)
    return ForeignSource(records, fields, size, fit or "stretch")
