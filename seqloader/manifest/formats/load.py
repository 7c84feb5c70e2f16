"""Opening a stored manifest."""

from __future__ import annotations

import re

import pandas as pd

from ... import storage
from ...errors import ManifestError, listed, warn
from ..columns import index_as_columns, require_rows, text_column
from ..embedded import embedded_columns, paths_among, with_paths
from ..locate import ROOT_REMEDY, Root, Roots, guess_path_columns, is_relative, numbers_as_text
from ..paths import path_texts
from .compression import decompressed
from .csv import find_encoding, read_csv, refuse_plain_list
from .errors import FormatError
from .limits import MAX_BYTES
from .parquet import read_parquet
from .pickle import read_pickle

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|c[a-z_.]+\n\w+\n[(pq]")
_PICKLE_NAME = re.compile(r"\.(pkl|pickle)(\.\w+)*$", re.IGNORECASE)


def load_manifest(
    path: storage.PathLike,
    *,
    root: Root = None,
    encoding: str | None = None,
    trust: bool = False,
) -> pd.DataFrame:
    """Read a manifest from a pickle, Parquet or CSV file, compressed or not, and make its paths absolute.

    Args:
        path: This is the file or URL to read. Its format is recognised by its content.
        root: This is the folder that holds the images, or a dict with a folder for each column. Without one, files
            that are not where their cells say are looked for around the manifest.
        encoding: This names the encoding of a CSV file, such as "cp1252". It is needed only where neither the file
            nor the images on disk settle it.
        trust: If true, a pickle may run any code. Otherwise it may build only plain pandas and NumPy data.
    """
    source = storage.absolute(path)
    roots = Roots(storage.dirname(source), root)
    try:
        df, recorded = _read(source, encoding, trust, roots)
        df = index_as_columns(df)
        require_rows(df)
        _make_paths_absolute(df, recorded, roots, source)
    except FileNotFoundError:
        raise ManifestError(f"{source} is not a file. Pass a manifest, or use build_manifest on a folder.") from None
    except storage.TooLargeError as error:
        raise ManifestError(f"{source} {error}. Divide the manifest into several files.") from None
    except FormatError as error:
        raise ManifestError(f"{source} {error}") from None
    except ManifestError as error:
        raise ManifestError(f"{source}: {error}") from None
    except MemoryError:
        raise ManifestError(f"{source} needs more memory than there is. It is damaged or too large.") from None
    return df


def _read(source: str, encoding: str | None, trust: bool, roots: Roots) -> tuple[pd.DataFrame, list[str] | None]:
    data = decompressed(storage.read_bytes(source, MAX_BYTES))
    if data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return read_parquet(data)
    if _PICKLE_START.match(data) or _PICKLE_NAME.search(source):
        return read_pickle(data, trust)
    df = read_csv(data, find_encoding(data, encoding, roots.count_files))
    refuse_plain_list(df, roots.count_files)
    return df, None


def _make_paths_absolute(df: pd.DataFrame, recorded: list[str] | None, roots: Roots, source: str) -> None:
    named = roots.named_in(df)
    guessed = guess_path_columns(df, recorded, roots.default, list(named))
    not_found = []
    first_users: dict[str, tuple[str, str]] = {}  # the column and cell that first led to a path
    embedded = embedded_columns(df)
    for column in embedded:
        mixed = df[column].tolist()
        if any(cells := paths_among(mixed)):
            paths, example = named.get(column, roots.default).locate(cells)
            if paths != cells:
                storage.refuse_credentials(max(paths))
            df[column] = pd.Series(with_paths(mixed, paths), dtype=object)
            if example:
                not_found.append((column, example))
    for column in [*(name for name in named if name not in embedded), *guessed]:
        cells = path_texts(numbers_as_text(df[column]).tolist(), column)
        paths, example = named.get(column, roots.default).locate(cells)
        first = next((row for row, cell in enumerate(cells) if cell), 0)
        cell, path = cells[first], paths[first]
        other_column, other_cell = first_users.setdefault(path, (column, cell))
        if other_column != column and column not in named:
            if other_cell != cell:
                raise ManifestError(f"The files {other_cell} and {cell} both lead to {path}. {ROOT_REMEDY}")
            if recorded is None and not example and is_relative(cell):
                roots.question_shared_file((other_column, column), cell, path)
        if paths[first] != cells[first]:  # the manifest's own URL may have brought a login along
            storage.refuse_credentials(paths[first])
        if example:
            not_found.append((column, example))
        if "" in cells:
            warn(
                f"{source}: column {column!r} has no path in {cells.count(''):,} of its rows, first in row "
                f"{cells.index('')}. Fill them in or drop them before training."
            )
        if paths != cells or not isinstance(df[column].iloc[first], str):
            df[column] = text_column([path or None for path in paths])
    if not_found:
        warn(
            f"{source}: the files of {listed(column for column, _ in not_found)} were not found, such as "
            f"{not_found[0][1]}. {ROOT_REMEDY}"
        )
