"""Writing shards."""

from .write import write_shards

__all__ = ["write_shards"]
