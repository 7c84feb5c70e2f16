"""Opening a stored manifest."""

from __future__ import annotations

import re

import pandas as pd

from ... import storage
from ...errors import ManifestError, listed, warn
from ..columns import index_as_columns, require_rows, text_column
from ..locate import Locator, guess_path_columns, numbers_as_text
from ..paths import path_texts
from .compression import decompressed
from .csv import find_encoding, read_csv
from .errors import FormatError
from .limits import MAX_BYTES
from .parquet import read_parquet
from .pickle import read_pickle

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|c[a-z_.]+\n\w+\n[(pq]")
_PICKLE_NAME = re.compile(r"\.(pkl|pickle)(\.\w+)*$", re.IGNORECASE)


def load_manifest(
    path: storage.PathLike,
    *,
    root: storage.PathLike | None = None,
    encoding: str | None = None,
    trust: bool = False,
) -> pd.DataFrame:
    """Read a pickle, Parquet or CSV file, compressed or not, and make its paths absolute.

    Args:
        path: the file or URL. Its format is recognised by its content.
        root: the folder that holds the images, if they have moved. Without it, files that are not where their
            cells say are looked for around the manifest.
        encoding: the encoding of a CSV file, where it cannot be told from the file and the images on disk.
        trust: whether a pickle may run any code. Otherwise it may build only plain pandas and NumPy data.
    """
    source = storage.absolute(path)
    if root is not None:
        root = storage.absolute(root)
        storage.refuse_credentials(root)
        if not storage.is_folder(root):
            raise ManifestError(f"root={root!r} is not a folder. Pass the folder that holds the images.")
    locator = Locator(storage.dirname(source), root)
    try:
        df, recorded = _read(source, encoding, trust, locator)
        df = index_as_columns(df)
        require_rows(df)
        _make_paths_absolute(df, recorded, locator, source)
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


def _read(source: str, encoding: str | None, trust: bool, locator: Locator) -> tuple[pd.DataFrame, list[str] | None]:
    data = decompressed(storage.read_bytes(source, MAX_BYTES))
    if data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return read_parquet(data)
    if _PICKLE_START.match(data) or _PICKLE_NAME.search(source):
        return read_pickle(data, trust)
    return read_csv(data, find_encoding(data, encoding, locator.count_files)), None


def _make_paths_absolute(df: pd.DataFrame, recorded: list[str] | None, locator: Locator, source: str) -> None:
    columns = guess_path_columns(df, recorded, locator)
    not_found = []
    first_cells: dict[str, str] = {}
    for column in columns:
        cells = path_texts(numbers_as_text(df[column]).tolist(), column)
        paths, example = locator.locate(cells)
        first = next((row for row, cell in enumerate(cells) if cell), 0)
        if first_cells.setdefault(paths[first], cells[first]) != cells[first]:
            raise ManifestError(
                f"{first_cells[paths[first]]} and {cells[first]} both lead to {paths[first]}. "
                "Pass the folder that holds both as root=."
            )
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
            f"{not_found[0][1]}. Pass the folder that holds them as root=."
        )
