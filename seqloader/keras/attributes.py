"""The attributes that a hand-written Sequence has, which code that moves over goes on using."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..loader import Loader
from ..manifest import picture_cells, require_columns
from .mistakes import PathList, SetByInit
from .serving import ServingSequence


class ManifestAttributes(ServingSequence):
    """The manifest, its order and its paths, as the current reader sees them."""

    if not TYPE_CHECKING:
        _path_lists = SetByInit()

    def __init__(self, loader: Loader) -> None:
        super().__init__(loader)
        self._path_lists: dict[str, tuple[pd.DataFrame, list[str]]] = {}

    @property
    def df(self) -> pd.DataFrame:
        """A copy of the manifest, made when it was passed. Assigning to it calls `update`."""
        read = self._reading.get().read
        if read is None:
            return self._loader.df
        return read.epoch.pipeline.source.df

    @df.setter
    def df(self, df: pd.DataFrame) -> None:
        self.update(df)

    def update(self, df: pd.DataFrame) -> None:
        """Use other rows from the next epoch on, or at once if nothing of the current epoch has been read.

        Classes keep their ids. If the data grows during a `fit`, also pass `callback(max_rows=)` to it.

        Args:
            df: This manifest replaces the current one. On TFRecords, it must consist of rows that the files hold.
        """
        self._loader.update(df)

    @property
    def indexes(self) -> np.ndarray:
        """This epoch's row positions, in order. Assign to it, or shuffle it in place, to set another order."""
        return self._visible_epoch.plan.rows

    @indexes.setter
    def indexes(self, rows: Any) -> None:
        ending = self._reading.get().ending
        if ending is not None and ending.adapter is not None:  # Keras may call the hook in the middle of a pass.
            self._loader.set_rows(rows)
        else:
            self._loader.restart_with_rows(rows)

    @property
    def bsz(self) -> int:
        """The batch size."""
        return self._loader.planner.batch_size

    @property
    def mode(self) -> str:
        """The mode that was passed."""
        return self._loader.options.mode

    @property
    def Model_list(self) -> list[str]:
        """The paths of the first input picture, in manifest order."""
        return self._paths("input", "Model")

    @property
    def Wireframe_list(self) -> list[str]:
        """The paths of the first target picture, in manifest order."""
        return self._paths("target", "Wireframe")

    def _paths(self, role: str, usual_column: str) -> list[str]:
        df, paths = self._path_lists.get(role, (None, []))
        if df is not self.df:
            source, roles = self._loader.source, self._loader.layout.roles
            pictures = (field for field in source.fields if field.name in source.settings)
            column = next((field.column for field in pictures if roles[field.name] == role), usual_column)
            require_columns(self.df, [column])
            paths = PathList(picture_cells(self.df, column), self._warn_of_slice)
            self._path_lists[role] = self.df, paths
        return paths

    def _warn_of_slice(self) -> None:
        read = self._reading.get().read
        if read is not None and (np.diff(read.epoch.plan.rows) != 1).any():
            self._loader.warn_once(
                "sliced paths",
                "Model_list and Wireframe_list are in the manifest's order, so a slice of them holds other rows than "
                "the rest of this batch. Take the batch's paths from self.rows(index).",
            )
