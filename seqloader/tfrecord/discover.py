"""From a folder, a pattern or a list to the shards that it means."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .. import storage
from ..errors import ShardError, listed
from ..manifest import natural_key
from .framing import read_blocks, scan
from .metadata import INDEX_SUFFIX, METADATA_NAME, SHARD_NAME, Metadata, StoredShard, read_metadata

Location = storage.PathLike | Sequence[storage.PathLike]

_COMPANION_ENDINGS = (INDEX_SUFFIX, ".idx", ".tfindex", ".json", ".crc", "thumbs.db", "desktop.ini")
_COMPANION_STARTS = (".", "_SUCCESS", "_started_", "_committed_", "_metadata")
_FILE_OR_PATTERN = re.compile(r"[*?]|\d-of-\d[^/]*$|\.(tfrecord|tfrec|record|gz|zip|tar)$")
_NUMBERED = re.compile(r"(.*?)(\d+)(-of-(\d{1,6})(?:\D.*|))")
_SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train|val|test|eval|dev|holdout)(?:ing|id|idation|val|set|data)?(?![a-z])")


class Shard(NamedTuple):
    """One TFRecord file. That of another writer has only its path."""

    path: str
    stored: StoredShard | None = None  # its entry in `metadata`
    metadata: Metadata | None = None  # of its set


def find_shards(location: Location, *, any_splits: bool = False) -> list[Shard]:
    """The shards in reading order, which all hold the same columns. Only a list, or `any_splits`, joins splits."""
    places: Any = location if isinstance(location, list | tuple) else [location]
    shards = []
    for place in map(storage.absolute, places):
        found = _find(place)
        if not any_splits:
            _require_one_split(place, [shard.path for shard in found])
        shards += found
    if not shards:
        raise ShardError("The list of TFRecord files is empty", "Pass a folder, a pattern or some files.")
    contents = [shard.metadata and (shard.metadata.pictures, shard.metadata.columns) for shard in shards]
    for shard, content in zip(shards, contents, strict=True):
        if content != contents[0]:
            cause = f"and {shards[0].path} are not shards with the same columns and settings"
            raise ShardError(cause, "Leave one of them out, or pack them together.", path=shard.path)
    return shards


def _find(location: str) -> list[Shard]:
    if storage.basename(location) == METADATA_NAME:
        location = storage.dirname(location)
    # A web server, or a bucket that forbids listing, cannot say what is a folder. So the metadata is asked for.
    if storage.is_url(location) and not _FILE_OR_PATTERN.search(location):
        with suppress(storage.RefusedError):  # If the location itself is closed to us, its look-up says so.
            if found := _listed_shards(location, "*"):
                return found
    if storage.is_file(location) and not storage.is_packed_folder(location):
        storage.refuse_remote_archive(location)
        paths, pattern = [location], glob.escape(storage.basename(location))
    elif storage.is_folder(location):
        if found := _listed_shards(location, "*"):
            return found
        paths = [storage.join(location, name) for name in storage.list_files(location) if not _is_companion(name)]
        pattern = "*"
    else:
        paths = [path for path in storage.glob(location) if not _is_companion(storage.basename(path))]
        pattern = storage.basename(location)
    if not paths:
        remedy = "Pass the folder that write_shards wrote, a file, or a pattern such as 'train-*'."
        raise ShardError("holds or matches no TFRecord file", remedy, path=location, kind="missing")
    by_folder = defaultdict(list)
    for path in sorted(paths, key=natural_key):
        by_folder[storage.dirname(path)].append(storage.basename(path))
    return [shard for folder, names in by_folder.items() for shard in _in_folder(folder, names, pattern)]


def _is_companion(name: str) -> bool:
    return name.lower().endswith(_COMPANION_ENDINGS) or name.startswith(_COMPANION_STARTS)


def _listed_shards(folder: str, pattern: str) -> list[Shard]:
    """The metadata decides, so that a missing shard is noticed and one left from an interrupted run is not read."""
    if not (metadata := read_metadata(folder)):
        return []
    wanted = [stored for stored in metadata.shards if fnmatchcase(stored.name, pattern)]
    return [Shard(storage.join(folder, stored.name), stored, metadata) for stored in wanted]


def _in_folder(folder: str, names: list[str], pattern: str) -> list[Shard]:
    foreign = [name for name in names if not SHARD_NAME.fullmatch(name)]
    _refuse_gaps(folder, foreign, pattern)
    ours = []
    if len(foreign) < len(names) and not (ours := _listed_shards(folder, pattern)):
        cause = f"has shards that no {METADATA_NAME} lists, so the set is unfinished or was copied in part"
        raise ShardError(cause, "Copy or write it again.", path=folder, kind="missing")
    return ours + [Shard(storage.join(folder, name)) for name in foreign]


def _refuse_gaps(folder: str, names: list[str], pattern: str) -> None:
    """Among names such as train-00003-of-00008."""
    series = defaultdict(set)
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        start, number, end, count = match.groups()
        digits = len(count) if len(number) == len(count) else 1
        series[start, digits, end, int(count)].add(int(number))
    for (start, digits, end, total), numbers in series.items():
        first = int(total in numbers and 0 not in numbers)  # Some series count from one.
        absent = (f"{start}{n:0{digits}}{end}" for n in range(first, first + total) if n not in numbers)
        if missing := [name for name in absent if fnmatchcase(name, pattern)]:
            cause = f"lacks {len(missing)} of {total} shards: {listed(missing, 3)}"
            remedy = "Restore them. To read only some shards, pass a list of their paths."
            raise ShardError(cause, remedy, path=folder, kind="missing")


def _require_one_split(location: str, paths: list[str]) -> None:
    """Refuse files whose paths name different splits, such as train-* and validation-*, with patterns for each."""
    start = len(os.path.commonprefix([re.sub(r"[^/\\]*$", "", path) for path in paths]))  # noqa: RUF071
    patterns, last_file = defaultdict(set), {}
    for path in paths:
        root, rest = glob.escape(path[:start]), path[start:]
        words = list(_SPLIT_WORD.finditer(rest))
        end = words[-1].end() + 1 if words else len(rest)
        # A wildcard stands for each number, and for all that follows the name of the split.
        pattern = root + re.sub(r"\d+", "*", glob.escape(rest[:end])) + re.sub(r"[^/\\]+", "*", rest[end:])
        split = frozenset(word[0].lower() for word in words)
        patterns[split].add(pattern)
        last_file[split] = path
    if len(patterns) > 1:
        for path in last_file.values():  # A README is no split, and reading it says so.
            next(scan(read_blocks(path), path), None)
        choices = " or ".join(f"[{listed(sorted(each))}]" for each in patterns.values())
        remedy = f"Pass {choices}. One list of them all reads them together."
        raise ShardError("holds the records of several splits", remedy, path=location)
