"""From the flags that several commands share to the manifest, fields, size and executor that they mean."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from typing import Any

import seqloader as sl

from ..errors import for_terminal, warn
from .remedies import pattern_flags

_CONNECT_SECONDS = 10


def patterns_of(arguments: Namespace) -> dict[str, str] | None:
    patterns = dict(arguments.pattern or ())
    if len(patterns) < len(arguments.pattern or ()):
        raise sl.ConfigError(f"--pattern names a column twice in {arguments.pattern}. Give each its own name.")
    return patterns or None


def build_from(arguments: Namespace, folder: str, **settings: Any) -> Any:
    df = sl.build_manifest(folder, patterns_of(arguments), strict=arguments.strict, **settings)
    _say_patterns(arguments, folder, df)
    return df


def _say_patterns(arguments: Namespace, folder: str, df: Any) -> None:
    if not arguments.pattern and "Wireframe" not in df:
        stream = sys.stderr if getattr(arguments, "json", False) else sys.stdout
        print(for_terminal(f"Read {folder} with {pattern_flags(df.attrs['patterns'])}"), file=stream)


def open_manifest(arguments: Namespace) -> Any:
    from ..check.table import PackedSet

    opened = open_manifest_or_shards(arguments)
    if isinstance(opened, PackedSet):
        raise sl.ConfigError(
            f"{arguments.manifest} holds shards, which only check, stats, show and inspect take. Name a manifest."
        )
    return opened


def open_manifest_or_shards(arguments: Namespace, path: str | None = None) -> Any:
    from .. import storage
    from ..check.table import PackedSet, holds_shards
    from ..manifest import path_columns

    path = path or arguments.manifest
    if holds_shards(path):
        if arguments.root:
            raise sl.ConfigError(f"--root is for a manifest file, but {path} holds shards. Leave it out.")
        if not storage.is_url(path):
            with suppress(sl.ManifestError):  # Pairs that were packed into their own folder still come first.
                df = sl.build_manifest(path, patterns_of(arguments), strict=arguments.strict)
                if arguments.pattern or len(path_columns(df)) > 1:  # Lone pictures may be what `show` saved.
                    _say_patterns(arguments, path, df)
                    return df
        return PackedSet(path)
    location = storage.absolute(path)
    if is_picture_folder(location, arguments.pattern):
        if arguments.root:
            raise sl.ConfigError(f"--root is for a manifest file, but {path} is a folder. Name only one folder.")
        return build_from(arguments, path)
    if arguments.pattern:
        raise sl.ConfigError(f"--pattern is for a folder, but {path} is none. Leave it out.")
    return sl.load_manifest(
        path, root=_root_of(arguments.root or []), encoding=arguments.encoding, trust=arguments.trust
    )


def is_picture_folder(location: str, patterns: Any = None) -> bool:
    """A folder of Parquet files is a manifest, even with a picture for its README."""
    from .. import storage
    from ..manifest import has_image_suffix

    if storage.is_packed_folder(location):
        return True
    if not storage.is_folder(location) or storage.is_archive(location):
        return False
    names = [] if patterns else storage.list_files(location, recursive=True)
    tables = sum(name.lower().endswith(".parquet") for name in names)
    return not tables or tables < sum(has_image_suffix(name) or name.endswith(".npy") for name in names)


def _root_of(texts: list[str]) -> str | dict[str, str] | None:
    from .. import storage

    folders = []
    by_column: dict[str, str] = {}
    for text in texts:
        column, equals, folder = text.partition("=")
        # A folder may have an equals sign in its name, as in `data/split=train`.
        if not equals or storage.is_url(column) or storage.is_folder(storage.absolute(text)):
            folders.append(text)
        elif by_column.setdefault(column, folder) != folder:
            raise sl.ConfigError(f"--root names two folders for the column {column!r}. Give it one.")
    if folders and by_column:
        raise sl.ConfigError(f"--root {folders[0]} names no column, unlike the others. Write --root COLUMN=FOLDER.")
    if len(set(folders)) > 1:
        raise sl.ConfigError(
            f"--root names {folders[0]} and {folders[-1]}. Name one, or write --root COLUMN=FOLDER for each column."
        )
    if folders:
        return folders[0]
    return by_column or None


def refuse_replacing(arguments: Namespace, outputs: Sequence[str], inputs: Mapping[str, Any]) -> None:
    """Refuse outputs that would destroy something. `inputs` has what was opened, by its path."""
    from .. import storage
    from ..check.table import PackedSet
    from ..manifest.files import file_identity, refuse_existing, refuse_files_of
    from ..tfrecord.metadata import INDEX_SUFFIX, METADATA_NAME

    if not outputs:
        return
    if len(set(map(file_identity, outputs))) < len(outputs):
        raise sl.ConfigError(f"{len(outputs)} outputs need {len(outputs)} different files, but got {list(outputs)}.")
    read = list(inputs)
    for path, opened in inputs.items():
        df = opened
        if isinstance(opened, PackedSet):
            df, folder = opened.df, storage.absolute(path)
            read.append(storage.join(folder, METADATA_NAME))
            read += [shard + suffix for shard in opened.addresses.paths for suffix in ("", INDEX_SUFFIX)]
        refuse_files_of(df, outputs)
    identities = set(map(file_identity, read))
    for output in outputs:
        if file_identity(output) in identities:
            raise sl.ConfigError(f"{output} is an input of this command, so it cannot be an output. Write elsewhere.")
    if not arguments.overwrite:
        refuse_existing(list(map(storage.absolute, outputs)))


def group_of(arguments: Namespace) -> Any:
    if arguments.group in ([], ["none"], ["None"]):
        return None
    return arguments.group


def size_of(words: list[list[int]] | None) -> Any:
    """One number, or height and width. Each word of a flag gives a list of them."""
    sides = [side for word in words or () for side in word]
    if len(sides) == 1:
        return sides[0]
    return tuple(sides) or None


def fields_of(arguments: Namespace, df: Any) -> list[Any]:
    from ..check.columns import passed_over, picture_columns
    from ..check.table import PackedSet
    from ..sources import INPUT_COLUMNS

    if isinstance(df, PackedSet):
        return _packed_fields(arguments, df)
    texts = arguments.field
    if not texts:
        detected = picture_columns(df)
        for sentence in passed_over(df, detected):
            warn(sentence)
        texts = map(str, sorted(detected, key=lambda column: column not in INPUT_COLUMNS))
    fields: list[Any] = []
    arguments.kinds = {}  # For a remedy that changes one of them.
    for text in texts:
        column, kind = _column_and_kind(text, df)
        arguments.kinds[column] = kind or _default_kind(df, column)
        fields.append(_field(arguments, column, arguments.kinds[column], getattr(arguments, "resize", "auto")))
    if not fields:
        raise sl.ManifestError(
            f"No column holds image paths or pictures among {list(df.columns)}. Name one with --field."
        )
    return fields


def _packed_fields(arguments: Namespace, shards: Any) -> list[Any]:
    """The pictures as they were packed, unless --field asks for another kind."""
    fields: list[Any] = []
    for text in arguments.field or ():
        column, kind = _column_and_kind(text, shards.df)
        stored = shards.fields_named(column)
        if kind:
            stored = [field for field in stored if getattr(field, "color_mode", "mask") == kind]
        fields += stored or [_field(arguments, column, kind, "auto")]
    fields = fields or list(shards.fields)
    for number, field in enumerate(fields):
        if isinstance(field, sl.Mask) and mask_settings(arguments):
            fields[number] = sl.Mask(field.column, name=field.name, **mask_settings(arguments))
    return fields


def mask_settings(arguments: Namespace) -> dict[str, Any]:
    settings = {"ids": arguments.ids, "threshold": arguments.threshold, "ignore_id": arguments.ignore_id}
    return {name: value for name, value in settings.items() if value is not None}


def _column_and_kind(text: str, df: Any) -> tuple[str, str]:
    if ":" not in text or text in df.columns:
        return text, ""
    column, _, kind = text.rpartition(":")
    return column, kind


def _default_kind(df: Any, column: str) -> str:
    from ..check.columns import holds_bands
    from ..sources import default_field

    if column in df.columns and holds_bands(df[column]):
        return "bands"
    return getattr(default_field(df, column), "color_mode", "mask")


def _field(arguments: Namespace, column: str, kind: str, resize: str) -> sl.Image | sl.Mask:
    if kind == "mask":
        return sl.Mask(column, **mask_settings(arguments))
    if resize == "lines" and kind != "grayscale":
        resize = "auto"
    return sl.Image(column, kind, resize=resize)


@contextmanager
def executor_of(arguments: Namespace) -> Iterator[Executor | None]:
    if not arguments.scheduler:
        yield None
        return
    try:
        from distributed import Client

        client = Client(arguments.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ImportError:
        raise sl.ConfigError("--scheduler needs Dask. Install the 'dask' extra.") from None
    except (OSError, ValueError) as error:
        raise sl.ConfigError(f"No Dask scheduler answers at {arguments.scheduler}: {error}.") from None
    with client:
        yield client.get_executor()
