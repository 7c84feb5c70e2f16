"""`pack` and `inspect`."""

from __future__ import annotations

import json
from argparse import Namespace
from typing import Any

import seqloader as sl

from ..errors import listed, warn
from . import options
from .options import add_command, say


def add_commands(commands: Any) -> None:
    parser = add_command(commands, pack)
    options.add_manifest(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER", help="a folder or URL for the shards")
    options.add_pictures(parser)
    parser.add_argument("--fit", default="stretch", help="stretch (the default), pad or crop")
    parser.add_argument("--codec", default="auto", help="auto, zstd, lz4, raw, original, or jpeg for resized photos")
    parser.add_argument("--shard-size", type=options.positive, metavar="ROWS", help="by default about 128 MB")
    options.add_scheduler(parser)

    parser = add_command(commands, inspect)
    parser.add_argument("shards", nargs="+", metavar="SHARDS", help="a folder, a pattern or files")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def pack(arguments: Namespace) -> None:
    """Pack a manifest into TFRecord shards."""
    from .. import storage
    from ..tfrecord.metadata import read_metadata

    df = options.open_manifest(arguments)
    fields = options.fields_of(arguments, df)
    df = _without_other_pictures(df, fields)
    with options.executor_of(arguments) as executor:
        sl.write_shards(
            df,
            arguments.output,
            size=options.size_of(arguments),
            fields=fields,
            codec=arguments.codec,
            shard_size=arguments.shard_size,
            fit=arguments.fit,
            executor=executor,
        )
    metadata = read_metadata(storage.absolute(arguments.output))
    assert metadata
    megabytes = sum(shard.size for shard in metadata.shards) / 1e6
    codecs = ", ".join(f"{picture.key} as {picture.codec}" for picture in metadata.pictures)
    counts = f"{len(df):,} rows in {len(metadata.shards):,} shards, {megabytes:,.1f} MB"
    say(f"Wrote {arguments.output}: {counts}; {codecs}.")


def _without_other_pictures(df: Any, fields: list[Any]) -> Any:
    """A shard cannot hold encoded pictures as a plain column, and the command has no other way to drop one."""
    from ..manifest import embedded_columns

    others = [name for name in embedded_columns(df) if name not in [field.column for field in fields]]
    left_out = [name for name in others if not hasattr(df[name].dropna().iloc[0], "shape")]
    if left_out:
        warn(f"Left out {listed(left_out)}: bytes are packed only as pictures. To pack a picture, add its --field.")
    return df.drop(columns=left_out)


def inspect(arguments: Namespace) -> None:
    """Show the count, keys, types and sizes of any TFRecord files, and check every record."""
    from ..tfrecord.summary import summarize

    summary = summarize(arguments.shards)
    if arguments.json:
        print(json.dumps(summary, indent=1))
        return
    print(f"{summary['records']:,} records in {summary['shards']:,} shards, {summary['bytes']:,} bytes")
    table = [("key", "type", "size", "records")]
    for key, facts in summary["keys"].items():
        sizes = " to ".join(f"{size:,}" for size in sorted({facts["smallest"], facts["largest"]}))
        unit = "bytes"
        if {"float", "int64"} & set(facts["types"]):
            unit = "values"
        name = key
        if not key.isprintable():
            name = repr(key)
        table.append((name, ", ".join(facts["types"]), f"{sizes} {unit}", f"{facts['records']:,}"))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    for key, picture in summary["pictures"].items():
        settings = picture["settings"]
        say(f"{key} is stored as {settings['color_mode']}, size {settings['size']}, resize {settings['resize']}")
