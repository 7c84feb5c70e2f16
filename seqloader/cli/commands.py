"""What each command does."""

import dataclasses
import json
import os
import posixpath
import re
import warnings
from argparse import Namespace
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import pandas as pd
import PIL.Image

import seqloader as sl

from .. import storage
from ..check.table import PackedSet, counted
from ..config import open_loader, predicting_keywords
from ..demo import run_demo
from ..errors import describe_error, for_terminal, listed, warn
from ..fields import ColumnField, Layout, flatten
from ..loader import Loader, parse_settings
from ..manifest import embedded_columns, group_codes, part_columns, path_columns, with_layout_columns
from ..manifest.build import list_folder
from ..manifest.files import suffix_of
from ..manifest.names import has_image_suffix, is_array_file, layout_cells, natural_key, without_suffix
from ..predictions import Predictions, save_predictions
from ..preview import draw_batch
from ..sources import INPUT_COLUMNS, ManifestSource, surveyed
from ..tfrecord.metadata import read_metadata
from ..tfrecord.records import summarize
from ..timing import time_loading
from .options import (
    build_from,
    executor_of,
    fields_of,
    group_of,
    is_picture_folder,
    mask_settings,
    open_manifest,
    open_manifest_or_shards,
    patterns_of,
    refuse_replacing,
    size_of,
    with_flags,
)

_LONGEST_SIDES = {"PNG": 2**31 - 1, "JPEG": 65_500, "WEBP": 16_383}
_SPLIT_NAMES = {2: ("train", "val"), 3: ("train", "val", "test")}


def build(arguments: Namespace) -> None:
    df = build_from(arguments, arguments.folder, shuffle=arguments.shuffle, seed=arguments.seed)
    refuse_replacing(arguments, [arguments.output], {arguments.folder: df})
    _save(df, arguments.output, arguments.relative)


def split(arguments: Namespace) -> None:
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
    sl.save_manifest(df, path, relative=relative)
    df = with_layout_columns(df)
    counts = [f"{len(df):,} rows"]
    if columns := part_columns(df):
        counts.append(f"{group_codes(df[columns]).max() + 1:,} parts")
    if "Class" in df:
        counts.append(f"{df['Class'].nunique():,} classes")
    _say(f"Wrote {path}: {', '.join(counts)}.")


def check(arguments: Namespace) -> int:
    splits = {path: open_manifest_or_shards(arguments, path) for path in arguments.manifest}
    if arguments.clean and len(splits) > 1:
        raise sl.ConfigError("--clean writes one file, but several manifests were given. Clean each on its own.")
    refuse_replacing(arguments, [path for path in (arguments.html, arguments.clean) if path], splits)
    first = splits[arguments.manifest[0]]
    manifests, columns = first if len(splits) == 1 else splits, _asked_fields(arguments, first)
    with executor_of(arguments) as executor:
        report = sl.check_manifest(manifests, columns=columns, group=group_of(arguments), executor=executor)
    if columns is None and (report.problems["kind"] == "ambiguous").any():
        with warnings.catch_warnings(action="ignore"):
            fields_of(arguments, first)  # A remedy that changes the kind of one column names those of all.
    _print_result(report, arguments)
    if arguments.html:
        report.save(arguments.html)
    if arguments.clean:
        df, summary = report.clean(), report.to_dict()
        sl.save_manifest(df, arguments.clean)
        line = f"Wrote {arguments.clean}: {len(df):,} of {summary['rows']:,} rows"
        if summary["conflict_rows"]:
            line += f", {summary['conflict_rows']:,} of them with a conflict to settle"
        if not arguments.json:
            _say(f"{line}.")
    return int(not report.ok)


def stats(arguments: Namespace) -> None:
    df = open_manifest_or_shards(arguments, arguments.manifest)
    with executor_of(arguments) as executor:
        _print_result(sl.manifest_stats(df, columns=_asked_fields(arguments, df), executor=executor), arguments)


def _asked_fields(arguments: Namespace, df: Any) -> list[Any] | None:
    return fields_of(arguments, df) if arguments.field or mask_settings(arguments) else None


def _print_result(result: sl.Report | sl.Stats, arguments: Namespace) -> None:
    if not arguments.json:
        print(with_flags(str(result), arguments))
        return
    summary = result.to_dict()
    summary["notes"] = [with_flags(note, arguments) for note in summary["notes"]]
    for problem in summary.get("problems", ()):
        problem["message"] = with_flags(problem["message"], arguments)
    print(json.dumps(summary, indent=1))


def pack(arguments: Namespace) -> None:
    df = open_manifest(arguments)
    fields = fields_of(arguments, df)
    # A shard cannot hold encoded pictures as a plain column, and the command has no other way to drop one.
    others = [name for name in embedded_columns(df) if name not in [field.column for field in fields]]
    if left_out := [name for name in others if not hasattr(df[name].dropna().iloc[0], "shape")]:
        warn(f"Left out {listed(left_out)}: bytes are packed only as pictures. To pack a picture, add its --field.")
    df, size = df.drop(columns=left_out), size_of(arguments.size)
    settings = _given(arguments, "codec", "shard_size", "fit", "overwrite")
    with executor_of(arguments) as executor:
        sl.write_shards(df, arguments.output, size=size, fields=fields, executor=executor, **settings)
    metadata = read_metadata(storage.absolute(arguments.output))
    assert metadata
    megabytes = sum(shard.size for shard in metadata.shards) / 1e6
    codecs = ", ".join(f"{picture.key} as {picture.codec}" for picture in metadata.pictures)
    counts = f"{counted(len(df), 'row')} in {counted(len(metadata.shards), 'shard')}, {megabytes:,.1f} MB"
    _say(f"Wrote {arguments.output}: {counts}; {codecs}.")


def inspect(arguments: Namespace) -> None:
    summary = summarize(arguments.shards)
    if arguments.json:
        print(json.dumps(summary, indent=1))
        return
    records, shards = counted(summary["records"], "record"), counted(summary["shards"], "shard")
    print(f"{records} in {shards}, {summary['bytes']:,} bytes")
    table = [("key", "type", "size", "records")]
    for key, facts in summary["keys"].items():
        sizes = " to ".join(f"{size:,}" for size in sorted({facts["smallest"], facts["largest"]}))
        unit = "values" if {"float", "int64"} & set(facts["types"]) else "bytes"
        name = key if key.isprintable() else repr(key)
        table.append((name, ", ".join(facts["types"]), f"{sizes} {unit}", f"{facts['records']:,}"))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    for key, picture in summary["pictures"].items():
        settings = picture["settings"]
        _say(f"{key} is stored as {settings['color_mode']}, size {settings['size']}, resize {settings['resize']}")


def show(arguments: Namespace) -> None:
    df = open_manifest_or_shards(arguments, arguments.manifest)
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
    changes = {"transform": None, "batch_transform": None} if arguments.no_transforms else {}
    keywords = predicting_keywords(arguments.config, **changes)
    if keywords["size"] is None:  # New pictures may differ in size.
        keywords["batch_size"] = 1
    with closing(open_loader(_new_pictures(arguments, keywords), **keywords)) as loader:
        predictions = Predictions(loader, _load_model(arguments.model), size_of(arguments.tile), arguments.overlap)
        paths = save_predictions(predictions, arguments.output, arguments.overwrite)["Prediction"].tolist()
    _say(f"Wrote {paths[0]}." if len(paths) == 1 else f"Wrote {len(paths):,} predictions: {paths[0]} to {paths[-1]}.")


def _load_model(path: str) -> Any:
    """For predicting, so a custom loss or metric need not be there."""
    import keras

    if not os.path.exists(path):
        raise sl.ConfigError(f'The model {path} does not exist. Save one with model.save("model.keras").')
    try:
        return keras.models.load_model(path, compile=False)
    except Exception as error:  # Keras passes on whatever its formats and layers raise.
        raise sl.ConfigError(
            f"Keras cannot load {path}: {describe_error(error):.300}. If the model has layers of your own, load it in "
            "Python and use sl.Predictor."
        ) from None


def _new_pictures(arguments: Namespace, keywords: Mapping[str, Any]) -> pd.DataFrame:
    """The manifest of the pictures to predict for, under the columns that the config reads."""
    path, columns = storage.absolute(arguments.manifest), _columns(keywords["inputs"])
    if len(columns) != 1:
        return open_manifest(arguments)
    if not (arguments.pattern or arguments.root) and is_picture_folder(path):
        return _of_folder(path, columns[0])
    if has_image_suffix(path) or is_array_file(path):
        return _of_files(storage.dirname(path), [storage.basename(path)], columns[0])
    df = open_manifest(arguments)
    others = [name for name in [*path_columns(df), *embedded_columns(df)] if name not in _columns(keywords["targets"])]
    others = [name for name in others if name in INPUT_COLUMNS] or others
    if columns[0] not in df and len(others) == 1:
        df[columns[0]] = df[others[0]]
    return df


def _columns(structure: Any) -> list[Any]:
    fields = [] if structure is None else flatten(structure, "inputs")
    return list(dict.fromkeys(name for field in fields if isinstance(field, ColumnField) for name in field.columns))


def _of_files(folder: str, names: list[str], column: Any) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Folder": [posixpath.dirname(name) or "." for name in names],
            "Name": [without_suffix(posixpath.basename(name)) for name in names],
            column: [storage.join(folder, name) for name in names],
        }
    )


def _of_folder(path: str, column: Any) -> pd.DataFrame:
    """Every picture but those that the folder's layout shows to be targets, with what that layout says of it."""
    folder, names = list_folder(path)
    names = list(filter(has_image_suffix, names)) or list(filter(is_array_file, names))
    if not names:
        raise sl.ManifestError(f"{folder} holds no pictures. Name a folder that does, a manifest or a picture.")
    df = _of_files(folder, sorted(names, key=natural_key), column)
    try:
        with warnings.catch_warnings(action="ignore", category=sl.SeqloaderWarning):  # New pictures need no partners.
            paired = sl.build_manifest(folder, strict=False)
    except sl.ManifestError:
        if not all(map(layout_cells, df[column])):  # Only in the default layout is it certain that none is a target.
            raise
        return with_layout_columns(df.drop(columns="Name")).assign(Name=df["Name"])
    sides = list(paired.attrs["patterns"])
    read = column if column in sides else sides[0]
    sides.remove(read)
    df = df[~df[column].isin(paired[sides].to_numpy().ravel())]
    paired = paired.rename(columns={read: column}).drop(columns=["Folder", "Name"], errors="ignore")
    return df.merge(paired.drop_duplicates(column), how="left", on=column)


def bench(arguments: Namespace) -> None:
    df = open_manifest(arguments)
    transforms = [sl.RandomFlip(), sl.RandomAffine(), sl.ColorJitter()] if arguments.augment else []
    timing = time_loading(df, fields_of(arguments, df), size_of(arguments.size), transforms, arguments.rows)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(timing), indent=1))
    else:
        _say(timing)


def demo(arguments: Namespace) -> None:
    settings = _given(arguments, "data", "output", "epochs", "size", "strict", "overwrite")
    if mask_settings(arguments):
        settings["targets"] = sl.Mask("Mask", **mask_settings(arguments))
    run_demo(**settings, patterns=patterns_of(arguments), group=group_of(arguments))


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if name in arguments}


def _say(text: object) -> None:
    """Print text that may hold names from the user's files."""
    print(for_terminal(str(text)))
