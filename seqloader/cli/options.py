"""From shared flags to the manifest, fields, size and executor that they mean, and from keywords back to flags."""

import ast
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from typing import Any

import seqloader as sl

from .. import storage
from ..check.columns import holds_bands, passed_over, picture_columns
from ..check.table import PackedSet, holds_shards
from ..errors import for_terminal, warn
from ..manifest import has_image_suffix, path_columns
from ..manifest.files import file_identity, refuse_existing, refuse_files_of
from ..sources import INPUT_COLUMNS, default_field
from ..tfrecord.metadata import INDEX_SUFFIX, METADATA_NAME

_CONNECT_SECONDS = 10

_TEXT = r""""[^"]*"|'[^']*'"""
_LITERAL = rf"""{_TEXT}|\{{(?:{_TEXT}|[^}}"'])*\}}|\[(?:{_TEXT}|[^]"'])*\]|\([^)]*\)|-?\w+(?:\.\d+)?"""
_KEYWORD = re.compile(rf"(?<![^\s(])(?P<name>[a-z_]+)=(?P<value>{_LITERAL})?(?![\w/\\])")
_FIELD = re.compile(
    rf"(?:[a-z]+=)?(?:sl\.)?\b(?P<type>Image|Mask)\((?P<column>{_TEXT})?(?:, )?(?P<mode>{_TEXT})?(?:, )?"
    rf"(?P<keywords>(?:[a-z_]+=(?:{_LITERAL})?(?:, )?)*)\)"
)
_SETTLE = re.compile(r"Pass \w*transform= with what prepares .*")
_FLAG_NAMES = {"patterns": "pattern", "columns": "field", "fields": "field"}
_UNSTATED = object()  # as in "pass group=", or where the value is only a sketch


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
        print(for_terminal(f"Read {folder} with {_named_flags('--pattern', df.attrs['patterns'])}"), file=stream)


def open_manifest(arguments: Namespace) -> Any:
    opened = open_manifest_or_shards(arguments, arguments.manifest)
    if isinstance(opened, PackedSet):
        raise sl.ConfigError(
            f"{arguments.manifest} holds shards, which only check, stats, show and inspect take. Name a manifest."
        )
    return opened


def open_manifest_or_shards(arguments: Namespace, path: str) -> Any:
    has_shards = holds_shards(path)
    if not (has_shards or is_picture_folder(storage.absolute(path), arguments.pattern)):
        if arguments.pattern:
            raise sl.ConfigError(f"--pattern is for a folder, but {path} is none. Leave it out.")
        return sl.load_manifest(path, root=_root_of(arguments.root), encoding=arguments.encoding, trust=arguments.trust)
    if arguments.root:
        what = "holds shards" if has_shards else "is a folder"
        raise sl.ConfigError(f"--root is for a manifest file, but {path} {what}. Leave it out.")
    if not has_shards:
        return build_from(arguments, path)
    if not storage.is_url(path):
        with suppress(sl.ManifestError):  # Pairs that were packed into their own folder still come first.
            df = sl.build_manifest(path, patterns_of(arguments), strict=arguments.strict)
            if arguments.pattern or len(path_columns(df)) > 1:  # Lone pictures may be what `show` saved.
                _say_patterns(arguments, path, df)
                return df
    return PackedSet(path)


def is_picture_folder(location: str, patterns: Any = None) -> bool:
    """A folder of Parquet files is a manifest, even with a picture for its README."""
    if storage.is_packed_folder(location):
        return True
    if not storage.is_folder(location) or storage.is_archive(location):
        return False
    names = [] if patterns else storage.list_files(location, recursive=True)
    tables = sum(name.lower().endswith(".parquet") for name in names)
    return not tables or tables < sum(has_image_suffix(name) or name.endswith(".npy") for name in names)


def _root_of(texts: list[str] | None) -> str | dict[str, str] | None:
    by_column: dict[str, str] = {}
    for text in texts or ():
        column, equals, folder = text.partition("=")
        # A folder may have an equals sign in its name, as in `data/split=train`.
        if not equals or storage.is_url(column) or storage.is_folder(storage.absolute(text)):
            column, folder = "", text
        if by_column.setdefault(column, folder) != folder or ("" in by_column and len(by_column) > 1):
            raise sl.ConfigError(
                f"--root got {texts}. Name one folder, or write --root COLUMN=FOLDER once for each column."
            )
    return by_column.get("", by_column or None)


def refuse_replacing(arguments: Namespace, outputs: Sequence[str], inputs: Mapping[str, Any]) -> None:
    """Refuse outputs that would destroy something. `inputs` has what was opened, by its path."""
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
    return None if arguments.group in ([], ["none"], ["None"]) else arguments.group


def size_of(words: list[list[int]] | None) -> Any:
    """One number, or height and width. Each word of a flag gives a list of them."""
    sides = [side for word in words or () for side in word]
    if len(sides) == 1:
        return sides[0]
    return tuple(sides) or None


def fields_of(arguments: Namespace, df: Any) -> list[Any]:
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
        if not kind and column in df.columns and holds_bands(df[column]):
            kind = "bands"
        learned: Any = ()
        if not kind:
            default = default_field(df, column)
            kind, learned = _kind_of(default), default.learned
        arguments.kinds[column] = kind
        fields.append(_field(arguments, column, kind, getattr(arguments, "resize", "auto")))
        fields[-1].learned = learned  # A later picture in colour must not be turned gray.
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
            stored = [field for field in stored if _kind_of(field) == kind]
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


def _kind_of(field: Any) -> str:
    return getattr(field, "color_mode", "mask")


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


def with_flags(message: str, arguments: Namespace) -> str:
    """The library's message with the running command's flags in place of Python's keywords, where it has them."""
    if "no_transforms" in arguments:
        message = _SETTLE.sub("If it only augments, pass --no-transforms, and else use sl.Predictor.", message)
    message = _FIELD.sub(lambda call: _field_flags(call, arguments) or call[0], message)
    return _KEYWORD.sub(lambda keyword: _flags(keyword, arguments) or keyword[0], message)


def _named_flags(flag: str, values: Mapping[str, Any]) -> str:
    return " ".join(f"{flag} {shlex.quote(f'{key}={item}')}" for key, item in values.items())


def _field_flags(call: re.Match[str], arguments: Namespace) -> str | None:
    flags = [_flags(keyword, arguments) for keyword in _KEYWORD.finditer(call["keywords"])]
    if None in flags:
        return None
    kinds = getattr(arguments, "kinds", {})
    column, kind = _value(call["column"]), "mask"
    if call["type"] == "Image":
        kind = _value(call["mode"] or "'rgb'")
    if kinds.get(column, kind) != kind:  # One --field ends the detection of the others, so all are named.
        flags[:0] = [f"--field {shlex.quote(f'{name}:{kind}')}" for name, kind in {**kinds, column: kind}.items()]
    return " ".join(map(str, flags))


def _flags(keyword: re.Match[str], arguments: Namespace) -> str | None:
    name, value = _FLAG_NAMES.get(keyword["name"], keyword["name"]), _value(keyword["value"])
    if name not in arguments:
        return None
    flag = "--" + name.replace("_", "-")
    if value is _UNSTATED or keyword.string.startswith(" is ", keyword.end()):  # The latter quotes what was passed.
        return f"{flag} {keyword['value'] or ''}".rstrip()
    if value is True:
        return flag
    if value is False:
        return "--no-" + flag[2:]
    if value is None:
        return f"{flag} none"
    if name == "ids":
        return f"{flag} {shlex.quote(str(value))}"
    if isinstance(value, dict):
        return _named_flags(flag, value)
    if not isinstance(value, list | tuple):
        value = [value]
    if name == "field":
        return " ".join(f"{flag} {shlex.quote(str(item))}" for item in value)
    return shlex.join([flag, *map(str, value)])


def _value(literal: str | None) -> Any:
    try:
        return ast.literal_eval(literal or "")
    except (ValueError, SyntaxError, TypeError):
        return _UNSTATED
