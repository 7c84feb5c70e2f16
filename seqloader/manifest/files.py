"""Loading and saving a manifest, and the guards that keep any writer from replacing a file unasked."""

import io
import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
from PIL import Image

from .. import storage
from ..concurrency import map_in_order
from ..errors import ConfigError, ManifestError, listed, warn
from .columns import (
    absolute_cell,
    as_text,
    column_like,
    columns_where,
    embedded_columns,
    is_description,
    path_columns,
    paths_in,
    require_rows,
    with_paths,
)
from .csv import read_csv, write_csv
from .formats import (
    MAX_BYTES,
    FormatError,
    check_limit,
    check_shape,
    decompressed,
    is_json,
    read_json,
    read_parquet,
    write_parquet,
)
from .locate import ROOT_REMEDY, WEB_SCHEMES, PathFinder, Root, split_in
from .names import SLASH, composed, has_image_suffix, natural_key

_SUFFIXES = (".pkl", ".csv", ".parquet")
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|c[a-z_.]+\n\w+\n[(pq]")
_PICKLE_NAME = re.compile(r"\.(pkl|pickle)(\.\w+)*$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*)-[0-9]+-of-([0-9]+)\b")
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def load_manifest(
    path: storage.PathLike, *, root: Root = None, encoding: str | None = None, trust: bool = False
) -> pd.DataFrame:
    """Read a manifest from a pickle, Parquet, JSON, CSV or a list of paths, and make its paths absolute.

    Args:
        path: The file or URL to read. Its format and compression are recognised by its content. Several Parquet files
            are named by their folder or by a pattern, such as "data/train-*.parquet".
        root: The folder that holds the images, or a dict with a folder for each column. Without one, files that are
            not where their cells say are looked for around the manifest.
        encoding: The encoding of a text file, such as "cp1252". By default it is detected, which is reliable only for
            UTF-8, UTF-16 and UTF-32.
        trust: If true, a pickle may run any code. Otherwise it may build only plain pandas and NumPy data.
    """
    source, load = storage.absolute(path), partial(_load_file, root=root, encoding=encoding, trust=trust)
    try:
        b"-".decode(encoding or "ascii", "ignore")
    except (LookupError, TypeError):
        raise ConfigError(f"encoding={encoding!r} is unknown. Pass one such as 'cp1252' or 'big5'.") from None
    try:
        return load(source)
    except FileNotFoundError:
        files = _files_of(path)
    if not files:
        raise ManifestError(
            f"{source} is not a file, and leads to no Parquet files. Pass a manifest, or use build_manifest on a "
            "folder of pictures."
        )
    try:
        return _joined(files, load)
    except FormatError as error:
        raise ManifestError(f"{source} {error}") from None


def _files_of(path: storage.PathLike) -> list[str]:
    """The Parquet files below a folder, or the files that fit a pattern."""
    source, files = storage.absolute(path), []
    if source.startswith(WEB_SCHEMES):  # A web server need not show folders, and `?` starts a query there.
        return []
    if storage.is_folder(source):
        names = [name for name in storage.list_files(source, recursive=True) if not re.search(r"(^|/)[._]", name)]
        files = [storage.join(source, name) for name in names if name.lower().endswith(".parquet")]
        _refuse_absent_files(source, files)
    elif storage.is_url(os.fspath(path)):
        files = storage.glob(source)
    else:  # as it was written, since the working directory may have brackets in its name
        files = list(map(storage.absolute, storage.glob(os.path.expanduser(path))))
    return sorted(files, key=natural_key)


def _refuse_absent_files(folder: str, files: list[str]) -> None:
    counts = Counter(found.groups() for file in files if (found := _NUMBERED.match(file)))
    for (stem, total), count in counts.items():
        if count < int(total):
            raise ManifestError(
                f"{folder} has {count} of the {int(total)} files of {storage.basename(stem)}. Fetch the others, or "
                f"pass {stem + '-*.parquet'!r} to load those that are there."
            )


def _joined(files: list[str], load: Callable[[str], pd.DataFrame]) -> pd.DataFrame:
    """The files' rows, with columns for what only their paths say: the split, and folders such as `year=2020`."""
    slashed = ["/".join(SLASH.split(file)) for file in files]
    start = os.path.commonprefix(slashed).rfind("/") + 1  # noqa: RUF071 - cut at a slash
    names = [file[start:] for file in slashed]
    splits = [split_in(name) or None for name in names]
    dfs: list[pd.DataFrame] = []
    for file, name, split in zip(files, names, splits, strict=True):
        df = load(file)
        df = df.assign(**{key: unquote(value) for key, value in _PARTITION.findall(name) if key not in df})
        if len(set(splits)) > 1 and column_like(df, "Split") is None:
            df["Split"] = split
        if dfs and set(df) != set(dfs[0]):
            raise ManifestError(
                f"{file} has the columns {listed(df.columns)}, but {files[0]} has {listed(dfs[0].columns)}. "
                "Pass a pattern that fits only the files of one table."
            )
        dfs.append(df)
        check_shape(sum(map(len, dfs)), df.shape[1])
    return pd.concat(dfs, ignore_index=True)


def _load_file(source: str, root: Root, encoding: str | None, trust: bool) -> pd.DataFrame:
    finder = PathFinder(source, root)
    recorded, csv_encoding, is_own_csv = None, "", False
    try:
        data = decompressed(storage.read_bytes(source, MAX_BYTES))
        if data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
            df, recorded = read_parquet(data)
        elif _PICKLE_START.match(data) or _PICKLE_NAME.search(source):
            from .pickles import read_pickle  # It rests on a private class of pandas, so other formats do without.

            df, recorded = read_pickle(data, trust)
        elif is_json(data):
            df = read_json(data.decode(encoding or json.detect_encoding(data)))
        else:
            df, csv_encoding, is_own_csv = read_csv(data, encoding, finder.finds_files)
        df = _index_as_columns(df)
        require_rows(df)
        not_found = finder.make_absolute(df, recorded, is_own_csv)
        if csv_encoding and not is_own_csv:
            _refuse_footer(df)
    except UnicodeError as error:
        tried = encoding or getattr(error, "encoding", "text")
        raise ManifestError(
            f"{source} is not valid {tried}. Pass the encoding= that it was saved in, or save it as UTF-8."
        ) from None
    except storage.TooLargeError as error:
        raise ManifestError(f"{source} {error}. Divide the manifest into several files.") from None
    except FormatError as error:
        raise ManifestError(f"{source} {error}") from None
    except ManifestError as error:
        raise ManifestError(f"{source}: {error}") from None
    except MemoryError:
        raise ManifestError(f"{source} needs more memory than there is. It is damaged or too large.") from None
    _warn_of_missing_files(df, source, not_found, csv_encoding)
    return df


def _refuse_footer(df: pd.DataFrame) -> None:
    """Totals in any language, or a note, below rows that all have a picture."""
    columns = path_columns(df)
    paths = [as_text(df[column].iloc[-1]) for column in columns]
    if any(has_image_suffix(path) or storage.is_url(path) or (path and storage.is_file(path)) for path in paths):
        return
    if columns and df[columns][:-1].notna().any(axis="columns").all():
        cells = [storage.basename(str(cell)) for cell in df.iloc[-1].dropna()]
        raise ManifestError(
            f"The last line (row {len(df) - 1}), {listed(cells)}, names no picture, so it may hold totals or a note. "
            "Delete it, or write its paths in full."
        )


def _warn_of_missing_files(df: pd.DataFrame, source: str, not_found: dict[str, str], encoding: str) -> None:
    """`encoding` is that in which a CSV file was read, and "" for other formats."""
    remedy = ROOT_REMEDY
    if encoding and not encoding.lower().startswith("ascii"):
        remedy += f" If the name is garbled, the file is not in {encoding}: pass encoding=, such as 'cp1252' or 'big5'."
    if encoding and not encoding.lower().startswith(("ascii", "utf")):
        # A wrong encoding may garble only a few rows, which a sample misses.
        for column in path_columns(df):
            for path in map(as_text, df[column]):
                if not path.isascii() and not storage.is_url(path) and not storage.is_file(path):
                    not_found[column] = path
                    break
    if not_found:
        example = next(iter(not_found.values()))
        warn(f"{source}: the files of {listed(not_found)} were not found, such as {example}. {remedy}")


def save_manifest(df: pd.DataFrame, path: storage.PathLike, *, relative: bool = False) -> None:
    """Write a manifest to a file, which appears whole or not at all.

    Args:
        df: The manifest to write. It is not changed.
        path: The file or URL to write. Its suffix chooses the format: `.pkl`, `.csv` or `.parquet`.
        relative: If true, paths are stored as seen from the file, so that it can move together with the images.
            Otherwise they are stored absolute.
    """
    require_rows(df)
    destination = storage.absolute(path)
    suffix = suffix_of(destination)
    if suffix not in _SUFFIXES:
        raise ConfigError(f"{destination} has no known suffix. End its name with one of {listed(_SUFFIXES)}.")
    start = storage.dirname(destination) if relative else None
    try:
        check_shape(*df.shape)
        data, changed = _encoded(df, suffix, start)
        check_limit(len(data), MAX_BYTES, "bytes")
    except FormatError as error:
        raise ManifestError(f"{destination} {error}") from None
    if changed:
        warn(
            f"A {suffix} file cannot keep the name or type of {listed(changed)}, which will not load as saved "
            "(categories, dates, mixed types or empty text). Save as .pkl to keep them."
        )
    storage.write_bytes(destination, data)


def _encoded(df: pd.DataFrame, suffix: str, start: str | None) -> tuple[bytes, list[str]]:
    """The file's bytes, with paths relative to `start` if there is one, and the columns that will load otherwise."""
    stored = df.copy(deep=False) if suffix == ".pkl" else _index_as_columns(df)
    embedded = embedded_columns(stored)
    images = [name for name in path_columns(stored) if not is_description(stored[name], embedded)]
    # Paths of meshes and the like travel with the images.
    others = columns_where(stored, lambda cell: os.path.isabs(cell) and os.path.isfile(cell))
    columns = [name for name in stored.columns if name in images + others and name not in embedded]
    for name in embedded:
        stored[name] = np.fromiter((storable(cell, name) for cell in stored[name]), object)
    for name in embedded + columns:
        paths = paths_in(stored[name])
        stored[name] = with_paths(stored[name], paths, _stored_paths(paths, start))
    if suffix == ".pkl":
        from .pickles import write_pickle

        return write_pickle(stored, columns), []
    if unnamed := [name for name in stored.columns if not isinstance(name, str)]:
        raise FormatError(f"needs text as column names, not {listed(unnamed)}. Rename them, or save as .pkl.")
    if suffix == ".csv":
        return write_csv(stored)
    return write_parquet(stored, columns)


def storable(cell: Any, column: str) -> Any:
    """The same picture as plain bytes or a plain array, which loads without running any code."""
    if isinstance(cell, Image.Image):
        try:
            return _encoded_without_loss(cell)
        except (OSError, ValueError) as error:
            raise FormatError(
                f"cannot hold a Pillow image of column {column!r} ({error}). Put its path or its array in the cell."
            ) from None
    if isinstance(cell, memoryview):
        return bytes(cell)
    if hasattr(cell, "__array__") and np.ndim(cell) > 1 and not isinstance(cell, np.ma.MaskedArray | pd.DataFrame):
        return np.asarray(cell)
    return cell


def _encoded_without_loss(image: Image.Image) -> bytes:
    if image.mode in ("YCbCr", "HSV", "RGBX"):
        image = image.convert("RGB")
    file_format = "PNG" if image.mode in _PNG_MODES else "TIFF"
    file = io.BytesIO()
    # A copy has no tags of its source file, whose compression may lose detail.
    image.copy().save(file, file_format, exif=image.info.get("exif", b""), compression="raw")
    return file.getvalue()


def _stored_paths(cells: list[str], start: str | None) -> list[str]:
    seen_from_start, here = cache(_relative_folder), os.getcwd()
    stored = []
    for cell in cells:
        storage.refuse_credentials(cell)
        is_from_windows = os.sep == "/" and ("\\" in cell or cell[1:3] == ":/") and not os.path.isfile(cell)
        if not cell or is_from_windows:  # kept for load_manifest to report or to resolve
            stored.append(cell)
        elif start is None:
            stored.append(absolute_cell(cell, here))
        else:
            folder, _, file_name = absolute_cell(cell, here).replace(os.sep, "/").rpartition("/")
            stored.append(seen_from_start(folder or "/", start) + file_name)
    return stored


def _relative_folder(folder: str, start: str) -> str:
    if _store_of(folder) != _store_of(start):
        raise FormatError(
            f"cannot name {folder} by a relative path. Save it beside the images, or pass relative=False."
        )
    if storage.is_url(folder):
        steps = posixpath.relpath("/" + folder.partition("://")[2], "/" + start.partition("://")[2])
    else:
        steps = os.path.relpath(folder, start).replace(os.sep, "/")
    if steps == ".":
        return ""
    if steps[0] == "~" or ":" in steps.partition("/")[0]:  # It would be read as a home folder, drive or scheme.
        return f"./{steps}/"
    return f"{steps}/"


def _store_of(path: str) -> list[str]:
    """The scheme and bucket of a URL, or the drive of a local path."""
    if storage.is_url(path):
        return path.split("/")[:3]
    return [os.path.splitdrive(path)[0].lower()]


def _index_as_columns(df: pd.DataFrame) -> pd.DataFrame:
    """Rows numbered from 0. An index that holds more than row numbers becomes columns."""
    names = [name for name in df.index.names if name is not None]
    numbers_only = not names and all(
        df.index.get_level_values(level).dtype.kind in "iu" for level in range(df.index.nlevels)
    )
    repeats_columns = bool(names) and all(name in df.columns for name in names)
    return df.reset_index(drop=numbers_only or repeats_columns, allow_duplicates=True)


def file_identity(path: str) -> str:
    """Equal for names that some file system takes for one file."""
    path = storage.absolute(path)
    if not storage.is_url(path):
        path = os.path.realpath(path)
    return composed(path).casefold()


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def refuse_existing(paths: Sequence[str]) -> None:
    """Raise a `ConfigError` that names `overwrite=True` if there is a file at any of the absolute `paths`."""
    threads = storage.REQUESTS if any(map(storage.is_url, paths)) else 1
    found = map_in_order(storage.is_file, paths, threads=threads)
    existing = [path for path, is_file in zip(paths, found, strict=True) if is_file]
    if existing:
        count = f", one of {len(existing):,} such files" if len(existing) > 1 else ""
        raise ConfigError(
            f"{existing[0]} already exists{count}. Write elsewhere, or pass overwrite=True to replace it."
        )


def refuse_files_of(df: pd.DataFrame, paths: Sequence[str]) -> None:
    """Raise a `ConfigError` if any of `paths` is a file that a cell of the manifest names."""
    by_identity = {file_identity(path): path for path in paths}
    suffixes, picture_columns = set(map(suffix_of, paths)), path_columns(df)
    for column, cells in df.items():
        if cells.dtype.kind not in "OUS":
            continue
        for cell in cells.tolist():
            text = as_text(cell.get("path") if isinstance(cell, dict) else cell)
            may_be_file = text and "\0" not in text and (column in picture_columns or suffix_of(text) in suffixes)
            if may_be_file and (path := by_identity.get(file_identity(text))):
                raise ConfigError(
                    f"Writing {path} would overwrite a file that the manifest uses in the column {column!r}. "
                    "Write elsewhere."
                )
