"""The manifest of the pictures that `predict` is given, under the columns that its config reads."""

import posixpath
import warnings
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import pandas as pd

import seqloader as sl

from .. import storage
from ..fields import ColumnField, flatten
from ..manifest import embedded_columns, path_columns, with_layout_columns
from ..manifest.build import list_folder
from ..manifest.names import has_image_suffix, is_array_file, layout_cells, natural_key, without_suffix
from ..sources import INPUT_COLUMNS
from .options import is_picture_folder, open_manifest


def new_pictures(arguments: Namespace, keywords: Mapping[str, Any]) -> pd.DataFrame:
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
