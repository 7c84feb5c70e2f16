"""The `root=` of `load_manifest`: one folder for all columns, or a folder for each."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TypeAlias

import pandas as pd

from ... import storage
from ...errors import ConfigError, ManifestError, warn
from ..columns import column_like, require_columns
from .locator import Locator, subfolders
from .lookup import Lookup

Root: TypeAlias = storage.PathLike | Mapping[str, storage.PathLike] | None


class Roots:
    """Gives each column of a manifest that lies in `folder` its locator."""

    def __init__(self, folder: str, root: Root) -> None:
        self._folder = folder
        self._by_column: dict[str, Locator] = {}
        if isinstance(root, Mapping):
            self._by_column = {column: Locator(folder, _checked(own)) for column, own in root.items()}
            self.default = Locator(folder, None)
        elif root is None:
            self.default = Locator(folder, None)
        else:
            self.default = Locator(folder, _checked(root))

    def count_files(self, cells: list[str]) -> int:
        """How many of a sample of cells lead to a file, under any of the roots."""
        return sum(locator.count_files(cells) for locator in self._by_column.values() or [self.default])

    def named_in(self, df: pd.DataFrame) -> dict[str, Locator]:
        """The locators of the columns of `df` that have a folder of their own."""
        named = {column_like(df, str(name)) or name: locator for name, locator in self._by_column.items()}
        require_columns(df, named)
        return named

    def question_shared_file(self, columns: tuple[str, str], cell: str, path: str) -> None:
        """Two `columns` have one relative `cell`, found at `path`. It may be meant to start at two folders."""
        tail = cell.replace("\\", "/").removeprefix("./")
        folder = path
        for _ in tail.split("/"):
            folder = storage.dirname(folder)
        shared = f"Columns {columns[0]!r} and {columns[1]!r} both lead to {path}"
        remedy = f"Pass a folder for each column, as in root={dict.fromkeys(columns, 'FOLDER')}."
        nearby = subfolders(folder)
        if folder != self._folder:
            nearby += [sibling for sibling in subfolders(storage.dirname(folder)) if sibling != folder]
        lookup = Lookup()
        for other in nearby:
            if twins := lookup.matches(os.path.join(other, tail)):
                raise ManifestError(f"{shared}, but {twins[0]} exists too. {remedy}")
        if folder != self._folder or "/" not in tail:
            warn(f"{shared}, so they hold the same pictures. {remedy}")


def _checked(root: storage.PathLike) -> str:
    if not isinstance(root, str | os.PathLike):
        raise ConfigError(f"root must be a folder, or a dict with a folder for each column, but holds {root!r}.")
    folder = storage.absolute(root)
    storage.refuse_credentials(folder)
    if not storage.is_folder(folder):
        raise ManifestError(f"root={folder!r} is not a folder. Pass the folder that holds the images.")
    return folder
