"""`build`, `split`, `check` and `stats`."""

from __future__ import annotations

import json
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

import seqloader as sl

from .options import (
    add_command,
    add_fields,
    add_manifest,
    add_scheduler,
    executor_of,
    fields_of,
    open_manifest,
    open_manifest_or_shards,
    say,
)

_SPLIT_NAMES = {2: ("train", "val"), 3: ("train", "val", "test")}


def add_commands(commands: Any) -> None:
    parser = add_command(commands, build)
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="a .pkl, .csv or .parquet file")
    parser.add_argument(
        "--pattern",
        action="append",
        type=_named_pattern,
        metavar="COLUMN=PATTERN",
        help="such as 'Image=images/{Name}.jpg'; repeat for each column. "
        "By default Class/model/Angle/Name and Class/wireframe/Angle/Name",
    )
    parser.add_argument("--strict", action="store_true", help="fail on a file that has no partner")
    parser.add_argument("--shuffle", action="store_true", help="store the pairs in random order")
    parser.add_argument("--seed", type=int, help="for --shuffle")
    _add_relative(parser)

    parser = add_command(commands, split)
    add_manifest(parser)
    parser.add_argument("--fractions", nargs="+", type=float, default=[0.8, 0.2], metavar="F", help="default 0.8 0.2")
    parser.add_argument(
        "-o", "--output", nargs="+", metavar="FILE", help="one for each fraction; by default NAME_train, NAME_val, ..."
    )
    parser.add_argument(
        "--group", nargs="*", metavar="COLUMN", help="what names a part; by default Class and Name; empty for rows"
    )
    parser.add_argument("--stratify", nargs="?", default=..., metavar="COLUMN", help="by default Class; empty for none")
    parser.add_argument("--seed", type=int, default=0)
    _add_relative(parser)

    parser = add_command(commands, check)
    add_manifest(parser, nargs="+", shards=True)
    add_fields(parser)
    parser.add_argument("--html", metavar="FILE", help="save a page with a picture of each problem")
    parser.add_argument("--clean", metavar="FILE", help="save the manifest without its bad rows")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    add_scheduler(parser)

    parser = add_command(commands, stats)
    add_manifest(parser, shards=True)
    add_fields(parser)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_scheduler(parser)


def _add_relative(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--relative", action="store_true", help="store paths relative to the file, so that the folder can travel"
    )


def _named_pattern(text: str) -> tuple[str, str]:
    column, _, pattern = text.partition("=")
    if not column or not pattern:
        raise ArgumentTypeError(f"expected COLUMN=PATTERN, but got {text!r}")
    return column, pattern


def build(arguments: Namespace) -> None:
    """Pair the images in a folder, and save the manifest."""
    patterns = None
    if arguments.pattern:
        patterns = dict(arguments.pattern)
        if len(patterns) < len(arguments.pattern):
            raise sl.ConfigError(f"--pattern names a column twice in {arguments.pattern}. Give each its own name.")
    df = sl.build_manifest(
        arguments.folder, patterns, shuffle=arguments.shuffle, seed=arguments.seed, strict=arguments.strict
    )
    _save(df, arguments.output, arguments.relative)


def split(arguments: Namespace) -> None:
    """Split a manifest so that no part is on two sides."""
    from .. import storage

    count = len(arguments.fractions)
    stem, extension = _stem_and_extension(arguments.manifest)
    names = _SPLIT_NAMES.get(count, range(1, count + 1))
    outputs = arguments.output or [f"{stem}_{name}{extension}" for name in names]
    distinct = {storage.absolute(output) for output in outputs}
    if len(outputs) != count or len(distinct) != count:
        raise sl.ConfigError(f"{count} fractions need {count} different files, but --output names {outputs}.")
    group = arguments.group
    if group is None:
        group = ...
    parts = sl.split_manifest(
        open_manifest(arguments), arguments.fractions, group=group, stratify=arguments.stratify, seed=arguments.seed
    )
    for part, output in zip(parts, outputs, strict=True):
        _save(part, output, arguments.relative)


def _stem_and_extension(path: str) -> tuple[str, str]:
    if os.path.isdir(path):  # Its whole name, also for `cad.v2` and `.`.
        return os.path.join(os.path.dirname(os.path.normpath(path)), os.path.basename(os.path.abspath(path))), ".pkl"
    stem, extension = os.path.splitext(path.rstrip("/\\"))
    if extension.lower() in (".csv", ".parquet"):
        return stem, extension
    return stem, ".pkl"


def _save(df: Any, path: str, relative: bool) -> None:
    from ..manifest import group_codes, part_columns, with_layout_columns

    sl.save_manifest(df, path, relative=relative)
    df = with_layout_columns(df)
    counts = [f"{len(df):,} rows"]
    if columns := part_columns(df):
        counts.append(f"{group_codes(df[columns]).max() + 1:,} parts")
    if "Class" in df:
        counts.append(f"{df['Class'].nunique():,} classes")
    say(f"Wrote {path}: {', '.join(counts)}.")


def check(arguments: Namespace) -> int:
    """Find bad files and wrong pairs; given several splits, also leaks. Exits with 1 if there are any."""
    splits = {path: open_manifest_or_shards(arguments, path) for path in arguments.manifest}
    if arguments.clean and len(splits) > 1:
        raise sl.ConfigError("--clean writes one file, but several manifests were given. Clean each on its own.")
    manifests: Any = splits
    if len(splits) == 1:
        manifests = splits[arguments.manifest[0]]
    with executor_of(arguments) as executor:
        report = sl.check_manifest(
            manifests, columns=_columns(arguments, splits[arguments.manifest[0]]), executor=executor
        )
    _print(report, arguments.json)
    if arguments.html:
        report.save(arguments.html)
    if arguments.clean:
        _save_clean(report, arguments.clean, quiet=arguments.json)
    if report.ok:
        return 0
    return 1


def _save_clean(report: sl.Report, path: str, quiet: bool) -> None:
    df = report.clean()
    sl.save_manifest(df, path)
    if quiet:
        return
    summary = report.to_dict()
    line = f"Wrote {path}: {len(df):,} of {summary['rows']:,} rows"
    if summary["conflict_rows"]:
        line += f", {summary['conflict_rows']:,} of them with a conflict to settle"
    say(f"{line}.")


def stats(arguments: Namespace) -> None:
    """Count rows by class and angle, measure image sizes and channels, and count the ids of masks."""
    df = open_manifest_or_shards(arguments)
    with executor_of(arguments) as executor:
        figures = sl.manifest_stats(df, columns=_columns(arguments, df), executor=executor)
    _print(figures, arguments.json)


def _columns(arguments: Namespace, df: Any) -> list[Any] | None:
    if not arguments.field:
        return None
    return fields_of(arguments, df)


def _print(result: sl.Report | sl.Stats, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_dict(), indent=1))
    else:
        print(result)
