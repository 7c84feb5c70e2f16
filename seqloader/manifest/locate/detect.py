"""Which columns hold paths, in a stored manifest, which may or may not say."""

from __future__ import annotations

import re

import pandas as pd

from ..embedded import embedded_columns, is_description
from ..names import PATH_WORDS, SLASH, has_image_suffix, without_suffix
from ..paths import mostly, sampled_text
from .locator import Locator

_NEVER_PATHS = {"class", "angle", "label"}
_SAMPLED_NUMBERS = 1000


def guess_path_columns(df: pd.DataFrame, recorded: list[str] | None, locator: Locator, named: list[str]) -> list[str]:
    """The path columns besides those that the user has `named`."""
    embedded = embedded_columns(df)
    samples = {
        name: sampled_text(df[name]) or sampled_text(numbers_as_text(df[name].head(_SAMPLED_NUMBERS)))
        for name in df.columns
        if name not in named and name not in embedded
    }
    images = [name for name, cells in samples.items() if mostly([has_image_suffix(cell) for cell in cells])]
    images = [name for name in images if not is_description(df[name], embedded) or locator.count_files(samples[name])]
    if recorded := [name for name in samples if name in (recorded or [])]:
        # pandas carries the record along when a user adds or renames a column and saves again.
        return recorded + [name for name in images if name not in recorded and any(map(SLASH.search, samples[name]))]
    # Beside real paths, a column of bare file names may be only a description.
    columns = [name for name in images if _says_path(name) or any(map(SLASH.search, samples[name]))]
    certain = [*named, *columns]
    for name in images:
        if name in certain or _repeats_file_names(df, name, certain):
            continue
        if not certain or locator.count_files(samples[name]):
            columns.append(name)
    for name, cells in samples.items():
        # Without an image suffix, only the files themselves can show that a column holds paths.
        if name in images or not cells:
            continue
        if _may_hold_paths(df, name, cells, [*named, *columns]) and locator.finds_most(cells):
            columns.append(name)
    return columns


def numbers_as_text(cells: pd.Series) -> pd.Series:
    """`17` may stand for `17.jpg`."""
    if cells.dtype.kind in "iu":
        return cells.astype("string")
    return cells


def _may_hold_paths(df: pd.DataFrame, name: str, cells: list[str], known: list[str]) -> bool:
    if str(name).lower() in _NEVER_PATHS:
        return False
    if str(name).lower() in PATH_WORDS or all(map(SLASH.search, cells)) or cells[0].lower().endswith(".npy"):
        return True
    if _says_path(name):
        return not _repeats_file_names(df, name, known)
    return not known and not any(map(_says_path, df.columns)) and df[name].astype(str).is_unique


def _says_path(name: object) -> bool:
    return not PATH_WORDS.isdisjoint(re.findall("[a-z]+", str(name).lower()))


def _repeats_file_names(df: pd.DataFrame, name: str, path_columns: list[str]) -> bool:
    file_names = [SLASH.split(str(df[column].iloc[0]))[-1] for column in path_columns]
    return str(df[name].iloc[0]) in [*file_names, *map(without_suffix, file_names)]
