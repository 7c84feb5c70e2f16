"""Writing shards."""

from .write import write_shards
