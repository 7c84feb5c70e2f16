"""Getting a shard's index: from where it was kept, or by reading the shard once."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress

from .. import storage
from ..errors import ShardError, StorageError, warn
from . import framing
from .discover import Shard
from .example import parse_example
from .index import IndexBuilder, ShardIndex, read_index, write_index
from .metadata import INDEX_SUFFIX, StoredShard


def shard_info(path: str) -> storage.FileInfo:
    """The size and version of the shard at `path`, or a `ShardError` if it is missing."""
    try:
        return storage.info(path)
    except FileNotFoundError:
        raise missing_shard(path, 0, 0) from None


def missing_shard(path: str, record: int, offset: int) -> ShardError:
    """The error for a `record` at `offset` in a shard whose `path` does not exist."""
    cause = f"is missing, so record {record} at offset {offset} cannot be read"
    return ShardError(cause, "Restore the shard, or write the set again.", path=path, kind="missing")


def own_index(path: str, stored: StoredShard, column_keys: Collection[str]) -> ShardIndex:
    """The index of a shard that `write_shards` wrote.

    Args:
        path: The shard.
        stored: What the set's metadata says of it.
        column_keys: The features that hold the manifest's columns.
    """
    size = shard_info(path).size
    index_paths = [path + INDEX_SUFFIX, _in_user_cache(path)]
    if size == stored.size:
        index = _first_valid(index_paths, stored.digest)
        if index and index.digest == stored.digest and index.offsets[-1] == size:
            return index
    index = _build(path, framing.read_blocks(path, size), column_keys)
    if len(index.lengths) < stored.rows:
        raise framing.damage(path, len(index.lengths), size, f"should have {stored.rows} records, but is cut off")
    if index.digest != stored.digest:
        raise ShardError("is not the shard that its set was written with", "Copy or write it again.", path=path)
    _save(index, stored.digest, index_paths)
    return index


def foreign_index(shard: Shard, inflated: Iterator[bytes] | None) -> ShardIndex:
    """The index of another writer's shard.

    Args:
        shard: The shard.
        inflated: Its decompressed content, which is always read to its end, or None if it is not compressed.
    """
    info = shard_info(shard.path)
    stamp = f"{info.size}-{info.version}"
    # Hidden, so that the owner's patterns such as train-* do not match it.
    beside = storage.join(storage.dirname(shard.path), f".{storage.basename(shard.path)}{INDEX_SUFFIX}")
    index_paths = [beside, _in_user_cache(shard.path)]
    index = _first_valid(index_paths, stamp)
    if index is None:
        blocks = inflated
        if blocks is None:
            blocks = framing.read_blocks(shard.path, info.size)
        index = _build(shard.path, blocks, None)
        _save(index, stamp, index_paths)
    elif inflated is not None:
        try:
            for _ in inflated:
                pass
        except zlib.error as error:
            raise ShardError(f"is damaged ({error})", "Copy it again.", path=shard.path) from None
    if not len(index.lengths):
        warn(f"{shard.path} holds no records.")
    return index


def _in_user_cache(path: str) -> str:
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
    return os.path.join(storage.user_cache_folder(), "indexes", name + INDEX_SUFFIX)


def _first_valid(index_paths: list[str], stamp: str) -> ShardIndex | None:
    for index_path in index_paths:
        with suppress(storage.RefusedError):  # So a bucket that forbids listing says that it has no such index.
            index = read_index(index_path, stamp)
            if index is not None:
                return index
    return None


def _build(path: str, blocks: Iterator[bytes], kept_keys: Collection[str] | None) -> ShardIndex:
    builder = IndexBuilder(kept_keys)
    for number, data in enumerate(framing.scan(blocks, path)):
        try:
            builder.add(data, parse_example(data))
        except ShardError as error:
            raise error.at(path=f"{path}, record {number},") from None
    return builder.finish()


def _save(index: ShardIndex, stamp: str, index_paths: list[str]) -> None:
    """Save the index in the first path that can be written. Reading from a bucket never writes to it."""
    for index_path in index_paths:
        with suppress(StorageError):
            if not storage.is_url(index_path):
                write_index(index_path, index, stamp)
                return
