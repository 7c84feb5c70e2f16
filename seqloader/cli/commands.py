"""What each command does. The library is imported only once one runs, so `--help` is instant."""

import dataclasses
import json
import os
import re
import warnings
from argparse import Namespace
from contextlib import closing
from typing import Any

import seqloader as sl

from ..errors import for_terminal, listed, warn
from .options import (
    build_from,
    executor_of,
    fields_of,
    group_of,
    mask_settings,
    open_manifest,
    open_manifest_or_shards,
    patterns_of,
    refuse_replacing,
    size_of,
)
from .remedies import with_flags

_LONGEST_SIDES = {"PNG": 2**31 - 1, "JPEG": 65_500, "WEBP": 16_383}
_SPLIT_NAMES = {2: ("train", "val"), 3: ("train", "val", "test")}


def build(arguments: Namespace) -> None:
    """Pair the images in a folder, and save the manifest."""
    df = build_from(arguments, arguments.folder, shuffle=arguments.shuffle, seed=arguments.seed)
    refuse_replacing(arguments, [arguments.output], {arguments.folder: df})
    _save(df, arguments.output, arguments.relative)


def split(arguments: Namespace) -> None:
    """Split a manifest so that no part is on two sides."""
    count = len(arguments.fractions)
    stem, extension = _stem_and_extension(arguments.manifest)
    names = _SPLIT_NAMES.get(count, range(1, count + 1))
    outputs = arguments.output or [f"{stem}_{name}{extension}" for name in names]
    if len(outputs) != count:
        raise sl.ConfigError(f"{count} fractions need {count} different files, but --output names {outputs}.")
    df = open_manifest(arguments)
    refuse_replacing(arguments, outputs, {arguments.manifest: df})
    parts = sl.split_manifest(
        df, arguments.fractions, group=group_of(arguments), stratify=arguments.stratify, seed=arguments.seed
    )
    for part, output in zip(parts, outputs, strict=True):
        _save(part, output, arguments.relative)


def _stem_and_extension(path: str) -> tuple[str, str]:
    if os.path.isdir(path):  # Its whole name, also for `cad.v2` and `.`.
        return os.path.join(os.path.dirname(os.path.normpath(path)), os.path.basename(os.path.abspath(path))), ".pkl"
    stem, extension = os.path.splitext(path.rstrip("/\\"))
    if not os.path.isfile(path) and re.search(r"[*?[]", stem):  # The next use of a pattern must not find the splits.
        return _stem_and_extension(os.path.dirname(re.split(r"[*?[]", stem)[0]) or ".")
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
    _say(f"Wrote {path}: {', '.join(counts)}.")


def check(arguments: Namespace) -> int:
    """Find bad files and wrong pairs; given several splits, also leaks. Exits with 1 if there are any."""
    splits = {path: open_manifest_or_shards(arguments, path) for path in arguments.manifest}
    if arguments.clean and len(splits) > 1:
        raise sl.ConfigError("--clean writes one file, but several manifests were given. Clean each on its own.")
    refuse_replacing(arguments, [path for path in (arguments.html, arguments.clean) if path], splits)
    first = splits[arguments.manifest[0]]
    manifests: Any = splits
    if len(splits) == 1:
        manifests = first
    with executor_of(arguments) as executor:
        report = sl.check_manifest(
            manifests, columns=_columns(arguments, first), group=group_of(arguments), executor=executor
        )
    _print_report(report, arguments, first)
    if arguments.html:
        report.save(arguments.html)
    if arguments.clean:
        _save_clean(report, arguments.clean, quiet=arguments.json)
    return int(not report.ok)


def _print_report(report: sl.Report, arguments: Namespace, df: Any) -> None:
    if "kinds" not in arguments and (report.problems["kind"] == "ambiguous").any():
        with warnings.catch_warnings(action="ignore"):
            fields_of(arguments, df)  # A remedy that changes the kind of one column names those of all.
    if not arguments.json:
        print(with_flags(str(report), arguments))
        return
    summary = report.to_dict()
    summary["notes"] = [with_flags(note, arguments) for note in summary["notes"]]
    for problem in summary["problems"]:
        problem["message"] = with_flags(problem["message"], arguments)
    print(json.dumps(summary, indent=1))


def _save_clean(report: sl.Report, path: str, quiet: bool) -> None:
    df = report.clean()
    sl.save_manifest(df, path)
    if quiet:
        return
    summary = report.to_dict()
    line = f"Wrote {path}: {len(df):,} of {summary['rows']:,} rows"
    if summary["conflict_rows"]:
        line += f", {summary['conflict_rows']:,} of them with a conflict to settle"
    _say(f"{line}.")


def stats(arguments: Namespace) -> None:
    """Count rows by class and angle, measure image sizes and channels, and count the ids of masks."""
    df = open_manifest_or_shards(arguments)
    with executor_of(arguments) as executor:
        figures = sl.manifest_stats(df, columns=_columns(arguments, df), executor=executor)
    if not arguments.json:
        print(with_flags(str(figures), arguments))
        return
    summary = figures.to_dict()
    summary["notes"] = [with_flags(note, arguments) for note in summary["notes"]]
    print(json.dumps(summary, indent=1))


def _columns(arguments: Namespace, df: Any) -> list[Any] | None:
    from ..check.table import PackedSet

    needs_fields = not isinstance(df, PackedSet) and {"Mask", "Depth"} & set(df.columns)  # They hold no colours.
    if not (arguments.field or mask_settings(arguments) or needs_fields):
        return None
    return fields_of(arguments, df)


def pack(arguments: Namespace) -> None:
    """Pack a manifest into TFRecord shards."""
    from .. import storage
    from ..tfrecord.metadata import read_metadata

    df = open_manifest(arguments)
    fields = fields_of(arguments, df)
    df = _without_other_pictures(df, fields)
    with executor_of(arguments) as executor:
        sl.write_shards(
            df,
            arguments.output,
            size=size_of(arguments.size),
            fields=fields,
            codec=arguments.codec,
            shard_size=arguments.shard_size,
            fit=arguments.fit,
            executor=executor,
            overwrite=arguments.overwrite,
        )
    metadata = read_metadata(storage.absolute(arguments.output))
    assert metadata
    megabytes = sum(shard.size for shard in metadata.shards) / 1e6
    codecs = ", ".join(f"{picture.key} as {picture.codec}" for picture in metadata.pictures)
    counts = f"{len(df):,} rows in {len(metadata.shards):,} shards, {megabytes:,.1f} MB"
    _say(f"Wrote {arguments.output}: {counts}; {codecs}.")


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
    from ..tfrecord.records import summarize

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
        _say(f"{key} is stored as {settings['color_mode']}, size {settings['size']}, resize {settings['resize']}")


def show(arguments: Namespace) -> None:
    """Save a picture of a batch as a model gets it."""
    import PIL.Image

    from .. import storage
    from ..check.table import PackedSet
    from ..fields import Layout
    from ..loader import Loader, parse_settings
    from ..manifest.files import suffix_of
    from ..preview import draw_batch
    from ..sources import ManifestSource, surveyed

    df = open_manifest_or_shards(arguments)
    refuse_replacing(arguments, [arguments.output], {arguments.manifest: df})
    fields, size = fields_of(arguments, df), size_of(arguments.size)
    if isinstance(df, PackedSet):
        df, fields = df.df, [df.reading(field) for field in fields]
    file_format = PIL.Image.registered_extensions().get(suffix_of(arguments.output))
    if file_format not in _LONGEST_SIDES:
        raise sl.ConfigError(f"{arguments.output} is not the name of a picture. End it in .png, .jpg or .webp.")
    source, layout = surveyed(ManifestSource(df, fields, size, "stretch"), Layout.first_as_input(fields))
    with closing(Loader(source, layout, parse_settings(arguments.count, "train", seed=arguments.seed))) as loader:
        plan = loader.plan(0)
        picture = draw_batch(loader, plan, 0, loader.load(plan, 0).result, arguments.overlay, arguments.count)
    if max(picture.size) > _LONGEST_SIDES[file_format]:
        raise sl.ConfigError(f"{arguments.count} samples are too wide for {file_format}. Show fewer, or save a .png.")
    with storage.atomic_write(storage.absolute(arguments.output)) as file:
        picture.save(file, file_format)
    _say(f"Wrote {arguments.output}.")


def predict(arguments: Namespace) -> None:
    """Run a saved model on new pictures, and save each prediction at its picture's own size."""
    from ..config import open_loader, predicting_keywords
    from ..predictions import Predictions, save_predictions
    from .new_pictures import new_pictures

    changes = {"transform": None, "batch_transform": None} if arguments.no_transforms else {}
    keywords = predicting_keywords(arguments.config, **changes)
    if keywords["size"] is None:  # New pictures may differ in size.
        keywords["batch_size"] = 1
    with closing(open_loader(new_pictures(arguments, keywords), **keywords)) as loader:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        from ..keras.saved_model import load_model

        predictions = Predictions(loader, load_model(arguments.model), size_of(arguments.tile), arguments.overlap)
        paths = save_predictions(predictions, arguments.output, arguments.overwrite)["Prediction"].tolist()
    _say(f"Wrote {paths[0]}." if len(paths) == 1 else f"Wrote {len(paths):,} predictions: {paths[0]} to {paths[-1]}.")


def bench(arguments: Namespace) -> None:
    """Time each step of loading your data, and what a cache or shards would gain."""
    from ..timing import time_loading

    df = open_manifest(arguments)
    transforms: list[Any] = []
    if arguments.augment:
        transforms = [sl.RandomFlip(), sl.RandomAffine(), sl.ColorJitter()]
    timing = time_loading(df, fields_of(arguments, df), size_of(arguments.size), transforms, arguments.rows)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(timing), indent=1))
    else:
        _say(timing)


def demo(arguments: Namespace) -> None:
    """Train a small U-Net on built-in parts, or on your own wireframes, masks, depth or photos."""
    from ..demo import run_demo

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    names = ("data", "output", "epochs", "size", "strict", "overwrite")
    settings = {name: getattr(arguments, name) for name in names if name in arguments}
    if mask_settings(arguments):
        settings["targets"] = sl.Mask("Mask", **mask_settings(arguments))
    run_demo(**settings, patterns=patterns_of(arguments), group=group_of(arguments))


def _say(text: object) -> None:
    """Print text that may hold names from the user's files."""
    print(for_terminal(str(text)))
