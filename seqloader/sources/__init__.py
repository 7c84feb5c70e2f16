"""Row to arrays: from files, from shards, and through a cache around either."""

from .base import Source
from .cache import cached
from .files import FileSource
from .shards import ShardSource

__all__ = ["FileSource", "ShardSource", "Source", "cached"]
