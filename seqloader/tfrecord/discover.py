"""From a folder, a pattern or a list to the shards that it means."""

import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from .. import storage
from ..errors import ShardError, listed
from ..manifest import natural_key
from .framing import compression
from .metadata import INDEX_SUFFIX, METADATA_NAME, SHARD_NAME, Metadata, StoredShard, read_metadata

Location = storage.PathLike | Sequence[storage.PathLike]

_COMPANION_ENDINGS = (INDEX_SUFFIX, ".idx", ".tfindex", ".json", ".crc", "thumbs.db", "desktop.ini")
_COMPANION_STARTS = (".", "_SUCCESS", "_started_", "_committed_", "_metadata")
_FILE_OR_PATTERN = re.compile(r"[*?]|\.(tfrecord|tfrec|record|gz|zip|tar)$")
_NUMBERED = re.compile(r"(.*?)(\d+)(-of-(\d{1,6}))(\D.*|)")
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|val|test|eval|dev|holdout)(?:ing|id|idation|val|set|data)?(?![a-z])", re.IGNORECASE
)


class Shard(NamedTuple):
    """One TFRecord file. That of another writer has only its path."""

    path: str
    stored: StoredShard | None = None  # its entry in `metadata`
    metadata: Metadata | None = None  # of its set


def find_shards(location: Location, *, any_splits: bool = False) -> list[Shard]:
    """The shards of a folder, a file, a pattern or a list of those, in reading order. All hold the same columns.

    Only a list may join several splits, unless `any_splits` is set.
    """
    if not isinstance(location, list | tuple):
        location = [location]  # type: ignore[list-item]
    shards = []
    for place in map(storage.absolute, location):
        found = _find(place)
        if not any_splits:
            _require_one_split(place, found)
        shards += found
    if not shards:
        raise ShardError("The list of TFRecord files is empty", "Pass a folder, a pattern or some files.")
    contents = [shard.metadata and (shard.metadata.pictures, shard.metadata.columns) for shard in shards]
    for shard, content in zip(shards, contents, strict=True):
        if content != contents[0]:
            for path in (shards[0].path, shard.path):
                compression(path)  # Names a file that is no TFRecord at all.
            cause = f"was not written with the same columns and settings as {shards[0].path}"
            raise ShardError(cause, "Read them as two sequences, or pack them together.", path=shard.path)
    return shards


def _find(location: str) -> list[Shard]:
    if storage.basename(location) == METADATA_NAME:
        location = storage.dirname(location)
    if metadata := _set_at_url(location):
        return _listed_shards(location, metadata)
    if storage.is_file(location) and not storage.is_packed_folder(location):
        storage.refuse_remote_archive(location)
        paths, name_pattern = [location], re.sub(r"[*?[]", r"[\g<0>]", storage.basename(location))
    elif storage.is_folder(location):
        if metadata := read_metadata(location):
            return _listed_shards(location, metadata)
        paths = [storage.join(location, name) for name in storage.list_files(location) if not _is_companion(name)]
        name_pattern = "*"
    else:
        paths = [path for path in storage.glob(location) if not _is_companion(path)]
        name_pattern = storage.basename(location)

    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in sorted(paths, key=natural_key):
        by_folder[storage.dirname(path)].append(storage.basename(path))
    found = [shard for folder, names in by_folder.items() for shard in _in_folder(folder, names, name_pattern)]
    if not found:
        remedy = "Pass the folder that write_shards wrote, a file, or a pattern such as 'train-*'."
        raise ShardError("holds or matches no TFRecord file", remedy, path=location, kind="missing")
    return found


def _set_at_url(location: str) -> Metadata | None:
    """A web server, or a bucket that forbids listing, cannot say what is a folder. So the metadata is asked for."""
    name = storage.basename(location)
    if not storage.is_url(location) or _FILE_OR_PATTERN.search(location) or _NUMBERED.fullmatch(name):
        return None
    with suppress(storage.RefusedError):  # If the location itself is closed to us, its look-up says so.
        return read_metadata(location)
    return None


def _listed_shards(folder: str, metadata: Metadata, name_pattern: str = "*") -> list[Shard]:
    wanted = [stored for stored in metadata.shards if fnmatch.fnmatchcase(stored.name, name_pattern)]
    return [Shard(storage.join(folder, stored.name), stored, metadata) for stored in wanted]


def _is_companion(path: str) -> bool:
    return path.lower().endswith(_COMPANION_ENDINGS) or storage.basename(path).startswith(_COMPANION_STARTS)


def _in_folder(folder: str, names: list[str], name_pattern: str) -> list[Shard]:
    foreign = [name for name in names if not SHARD_NAME.fullmatch(name)]
    _check_numbering(folder, foreign, name_pattern)
    found = [Shard(storage.join(folder, name)) for name in foreign]
    if len(foreign) == len(names):
        return found
    metadata = read_metadata(folder)
    if metadata is None:
        cause = f"has shards but no {METADATA_NAME}, so the set is unfinished or was copied in part"
        raise ShardError(cause, "Copy or write it again.", path=folder, kind="missing")
    # The metadata decides, so that a missing shard is noticed and one left from an interrupted run is not read.
    return _listed_shards(folder, metadata, name_pattern) + found


def _check_numbering(folder: str, names: list[str], name_pattern: str) -> None:
    """Notice gaps among names such as train-00003-of-00008."""
    series: dict[tuple[str, int, str, int], set[int]] = defaultdict(set)
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        start, number, of, count, end = match.groups()
        digits = 1
        if len(number) == len(count):
            digits = len(count)
        series[start, digits, of + end, int(count)].add(int(number))
    for (start, digits, end, total), numbers in series.items():
        first = int(total in numbers and 0 not in numbers)  # Some series count from one.
        absent = (number for number in range(first, first + total) if number not in numbers)
        candidates = (f"{start}{number:0{digits}}{end}" for number in absent)
        missing = [name for name in candidates if fnmatch.fnmatchcase(name, name_pattern)]
        if missing:
            cause = f"lacks {len(missing)} of {total} shards: {listed(missing, 3)}"
            remedy = "Restore them. To read only some shards, pass a list of their paths."
            raise ShardError(cause, remedy, path=folder, kind="missing")


def _require_one_split(location: str, shards: list[Shard]) -> None:
    """Refuse files whose paths name different splits, such as train-* and validation-*."""
    start = len(os.path.commonprefix([re.sub(r"[^/\\]*$", "", shard.path) for shard in shards]))  # noqa: RUF071
    splits: dict[frozenset[str], list[str]] = defaultdict(list)
    for shard in shards:
        splits[frozenset(word[0].lower() for word in _SPLIT_WORD.finditer(shard.path[start:]))].append(shard.path)
    if len(splits) == 1:
        return
    choices = []
    for paths in splits.values():
        compression(paths[0])  # Names a file that is no TFRecord at all.
        patterns = (glob.escape(path[:start]) + _pattern_of_split(path[start:]) for path in paths)
        choices.append(f"[{listed(dict.fromkeys(patterns))}]")
    remedy = f"Pass {' or '.join(choices)}. One list of them all reads them together."
    raise ShardError("holds the records of several splits", remedy, path=location)


def _pattern_of_split(path: str) -> str:
    """`path` with a wildcard for each number, and for all that follows the name of its split."""
    end = max((word.end() + 1 for word in _SPLIT_WORD.finditer(path)), default=len(path))
    return re.sub(r"\d+", "*", glob.escape(path[:end])) + re.sub(r"[^/\\]+", "*", path[end:])
