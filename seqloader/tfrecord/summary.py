"""What a set of TFRecord files holds."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

from ..concurrency import progress_bar
from ..errors import ShardError
from ..images import image_format
from ..images.codecs import ORIGINAL
from . import framing
from .discover import Location, find_shards
from .example import BYTES, Feature, features_of, parse_message, parse_tensor
from .index import shard_info


@dataclass
class _KeySummary:
    types: set[str] = field(default_factory=set)
    records: int = 0
    smallest: int = framing.MAX_RECORD_BYTES
    largest: int = 0

    def add(self, type_name: str, size: int) -> None:
        self.types.add(type_name)
        self.records += 1
        self.smallest, self.largest = min(self.smallest, size), max(self.largest, size)


def summarize(location: Location) -> dict[str, Any]:
    """Counts, keys, types and sizes. It reads and checks every record, and writes nothing.

    A size is in bytes for a bytes feature and in values for a list of numbers.
    """
    shards = find_shards(location, any_splits=True)
    pictures = []
    if metadata := shards[0].metadata:
        pictures = metadata.pictures
    codecs = {picture.key: picture.codec for picture in pictures if picture.codec != ORIGINAL}
    keys: dict[str, _KeySummary] = defaultdict(_KeySummary)
    sizes = [shard_info(shard.path).size for shard in shards]
    records = 0
    with progress_bar("Reading", None, "records") as bar:
        for shard, size in zip(shards, sizes, strict=True):
            blocks = framing.read_blocks(shard.path, size)
            if framing.compression(shard.path):
                blocks = framing.inflate(blocks)
            count = 0
            for data in framing.scan(blocks, shard.path):
                _add_record(keys, data, codecs)
                count += 1
                bar.update()
            if shard.stored and count != shard.stored.rows:
                raise framing.damage(shard.path, count, size, f"should have {shard.stored.rows} records, but ends")
            records += count
    return {
        "shards": len(shards),
        "records": records,
        "bytes": sum(sizes),
        "keys": {key: {**asdict(keys[key]), "types": sorted(keys[key].types)} for key in sorted(keys)},
        "pictures": {picture.key: asdict(picture) for picture in pictures},
    }


def _add_record(keys: dict[str, _KeySummary], data: bytes, codecs: dict[str, str]) -> None:
    try:
        message = parse_message(data)
    except ShardError:
        keys["(whole record)"].add("not an Example", len(data))
        return
    for entry in message.feature_lists.feature_list:
        keys[entry.key].add("SequenceExample feature list", entry.ByteSize())
    for key, feature in features_of(message).items():
        size = len(feature.values)
        if feature.kind == BYTES:
            size = sum(map(len, feature.values))
        keys[key].add(_type_name(feature, codecs.get(key)), size)


def _type_name(feature: Feature, codec: str | None) -> str:
    if codec:
        return f"bytes: {codec} pixels"
    if not feature.kind:
        return "empty"
    if feature.kind != BYTES or not feature.values:
        return feature.kind.removesuffix("_list")
    data = feature.values[0]
    if name := image_format(data):
        return f"bytes: {name}"
    if (tensor := parse_tensor(data)) is not None:
        return f"bytes: {tensor.dtype} tensor"
    return "bytes"
