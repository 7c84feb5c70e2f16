"""Opening a stored manifest."""

from __future__ import annotations

import re

import pandas as pd

from .. import storage
from ..errors import ManifestError, listed, warn
from .columns import index_as_columns, require_rows, text_column
from .compression import decompressed
from .csv_encoding import find_encoding
from .csv_read import read_csv
from .locate import Locator
from .names import PATH_WORDS, has_image_suffix, without_suffix
from .parquet import read_parquet
from .paths import as_text, mostly, sampled_text
from .pickles import read_pickle
from .stored import MAX_BYTES, Unusable

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|c[a-z_.]+\n\w+\n[(pq]")
_PICKLE_NAME = re.compile(r"\.(pkl|pickle)(\.\w+)*$", re.IGNORECASE)
_NEVER_PATHS = {"class", "angle", "label"}


def load_manifest(
    path: storage.PathLike,
    *,
    root: storage.PathLike | None = None,
    encoding: str | None = None,
    trust: bool = False,
) -> pd.DataFrame:
    """Read a pickle, Parquet or CSV file, compressed or not, and make its paths absolute.

    Files that are not where their cells say are looked for around the manifest, or under `root`. `encoding`
    is for CSV. A pickle may build only plain pandas and NumPy data, unless `trust` lets it run any code.
    """
    source = storage.absolute(path)
    root = None if root is None else storage.absolute(root)
    storage.refuse_credentials(root or "")
    if root and not storage.is_folder(root):
        raise ManifestError(f"root={root!r} is not a folder. Pass the folder that holds the images.")
    locator = Locator(storage.dirname(source), root)
    try:
        df, recorded = _read(source, encoding, trust, locator)
        df = index_as_columns(df)
        require_rows(df)
        _make_paths_absolute(df, recorded, locator, source)
    except FileNotFoundError:
        raise ManifestError(
            f"{source} is not a file. Pass a manifest, or use build_manifest on a folder."
        ) from None
    except storage.TooLargeError as error:
        raise ManifestError(f"{source} {error}. Divide the manifest into several files.") from None
    except Unusable as error:
        raise ManifestError(f"{source} {error}") from None
    except ManifestError as error:
        raise ManifestError(f"{source}: {error}") from None
    except MemoryError:
        raise ManifestError(
            f"{source} needs more memory than there is. It is damaged or too large."
        ) from None
    return df


def _read(
    source: str, encoding: str | None, trust: bool, locator: Locator
) -> tuple[pd.DataFrame, list[str] | None]:
    data = decompressed(storage.read_bytes(source, MAX_BYTES))
    if data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return read_parquet(data)
    if _PICKLE_START.match(data) or _PICKLE_NAME.search(source):
        return read_pickle(data, trust)
    return read_csv(data, find_encoding(data, encoding, locator.count_files)), None


def _make_paths_absolute(df: pd.DataFrame, recorded: list[str] | None, locator: Locator, source: str) -> None:
    columns = (
        _guess_path_columns(df, locator) if recorded is None else [name for name in df if name in recorded]
    )
    lost, first_cells = [], {}
    for column in columns:
        cells = _texts(df[column], column)
        paths, found = locator.locate(cells)
        first = next((row for row, cell in enumerate(cells) if cell), 0)
        if first_cells.setdefault(paths[first], cells[first]) != cells[first]:
            raise ManifestError(
                f"{first_cells[paths[first]]} and {cells[first]} both lead to {paths[first]}. "
                "Pass the folder that holds both as root=."
            )
        if paths[first] != cells[first]:  # the manifest's own URL may have brought a login along
            storage.refuse_credentials(paths[first])
        if not found:
            lost.append((column, paths[first]))
        if "" in cells:
            warn(
                f"{source}: column {column!r} has no path in {cells.count(''):,} of its rows, first in row "
                f"{cells.index('')}. Fill them in or drop them before training."
            )
        if paths != cells or not isinstance(df[column].iloc[first], str):
            df[column] = text_column([path or None for path in paths])
    if lost:
        warn(
            f"{source}: the files of {listed(column for column, _ in lost)} were not found, such as "
            f"{lost[0][1]}. Pass the folder that holds them as root=."
        )


def _texts(column: pd.Series, name: str) -> list[str]:
    if column.dtype.kind in "iu":
        column = column.astype("string")
    cells = column.tolist()
    texts = [cell if type(cell) is str and cell.strip() else as_text(cell) for cell in cells]
    if "" in texts:
        for row, (cell, text) in enumerate(zip(cells, texts, strict=True)):
            if not text and not isinstance(cell, str) and pd.isna(cell) is not True:
                raise ManifestError(
                    f"Row {row}, column {name!r} holds a {type(cell).__name__}. Expected a path."
                )
    return texts


def _guess_path_columns(df: pd.DataFrame, locator: Locator) -> list[str]:
    """The path columns of a file that does not name them."""
    samples = {
        name: sampled_text(df[name].head(1000).astype("string") if df[name].dtype.kind in "iu" else df[name])
        for name in df.columns
    }
    named = [name for name, cells in samples.items() if mostly([has_image_suffix(cell) for cell in cells])]
    certain = [
        name
        for name in named
        if _says_path(name)
        or any(re.search(r"[\\/]", cell) for cell in samples[name])
        or locator.count_files(samples[name])
    ]
    columns = certain or named
    for name, cells in samples.items():
        if name in named or not cells or str(name).lower() in _NEVER_PATHS:
            continue
        # Without an image suffix, only the files themselves show that a column holds paths.
        if all("/" in cell and without_suffix(cell) != cell for cell in cells) or _says_path(name):
            plausible = not any(_is_stem_of(df[name], df[other]) for other in columns) or _says_only_path(
                name
            )
        else:
            plausible = (
                not columns and not any(map(_says_path, df.columns)) and df[name].astype(str).is_unique
            )
        if plausible and locator.finds_most(cells):
            columns = [*columns, name]
    return columns


def _says_path(name: object) -> bool:
    return any(word in PATH_WORDS for word in re.findall("[a-z]+", str(name).lower()))


def _says_only_path(name: object) -> bool:
    return str(name).lower() in PATH_WORDS


def _is_stem_of(names: pd.Series, paths: pd.Series) -> bool:
    return str(names.iloc[0]) == without_suffix(re.split(r"[\\/]", str(paths.iloc[0]))[-1])
