"""Class labels."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConfigError, ManifestError, listed, require_count
from ..manifest import natural_key, require_columns
from .base import ColumnField, Table, View


@dataclass(frozen=True)
class LabelTable(Table):
    ids: np.ndarray
    classes: list[Any] | None
    one_hot_width: int | None

    def take(self, rows: Sequence[int], generators: Iterable[np.random.Generator]) -> np.ndarray:
        ids = self.ids.take(rows)
        if self.one_hot_width is None:
            return ids
        return np.asarray(ids[:, None] == np.arange(self.one_hot_width), np.float32)

    def identity(self) -> bytes:
        return self.ids.astype("<f8").tobytes()


class Label(ColumnField):
    """A field that reads one class for each row, and gives int64 ids as `(batch,)`.

    Args:
        column: This column holds the classes. Integers are used as they are stored. Text needs `classes` or a
            Categorical column, so that the ids agree between splits.
        classes: This lists the classes in the order of their ids, as `class_names` gives them. For a column of
            integer ids, it may be the number of classes.
        one_hot: If true, the field gives float32 one-hot vectors as `(batch, classes)`.
        name: This is the field's key in a transform's sample. It is the column's name by default, and no two fields
            may share one.
        view: In a sequence with `views=`, a number picks the view that the value comes from, which is view 0 by
            default. "all" adds an axis of all views after the batch axis.
    """

    kind = "label"

    def __init__(
        self,
        column: str,
        *,
        classes: Iterable[Any] | int | None = None,
        one_hot: bool = False,
        name: str | None = None,
        view: View | None = None,
    ) -> None:
        super().__init__(column, name, view=view)
        self.classes = _parse_classes(classes)
        self.one_hot = one_hot

    def read_table(self, df: pd.DataFrame, earlier: LabelTable | None) -> LabelTable:
        """The column as ids. Classes that `earlier` rows had keep theirs."""
        require_columns(df, self.columns)
        cells = df[self.column]
        self._refuse(cells.isna().to_numpy(), cells, "is empty. Fill it in, or drop the row")
        if cells.dtype == object:
            complaint = "is a list, but a Label is one class. For several, read a column of 0-or-1 vectors with Values"
            self._refuse(np.array([self._is_list(cell) for cell in cells]), cells, complaint)
        classes = self._class_list(cells, earlier)
        if classes is None:
            ids = self._integers(cells)
            count = self._class_count(ids, earlier)
        else:
            ids = pd.Index(classes, dtype=object).get_indexer(cells.astype(object))
            self._refuse(ids < 0, cells, f"is not among the classes {listed(classes)}. Add it to classes=")
            count = len(classes)
        if self.one_hot or self.classes:
            self._refuse((ids < 0) | (ids >= count), cells, f"is not from 0 to {count - 1}. Set classes=")
        one_hot_width = None
        if self.one_hot:
            one_hot_width = count
        return LabelTable(ids.astype(np.int64), classes, one_hot_width)

    def _is_list(self, cell: Any) -> bool:
        if isinstance(cell, tuple):  # It may be the name of a class.
            return not isinstance(self.classes, list)
        return not isinstance(cell, Hashable)

    def _class_count(self, ids: np.ndarray, earlier: LabelTable | None) -> int:
        if isinstance(self.classes, int):
            return self.classes
        if earlier and earlier.one_hot_width:
            return earlier.one_hot_width
        return int(ids.max()) + 1

    def _class_list(self, cells: pd.Series, earlier: LabelTable | None) -> list[Any] | None:
        """None where the cells are the ids."""
        if isinstance(self.classes, list):
            return self.classes
        if self.classes is not None:
            return None
        known = []
        if earlier and earlier.classes:
            known = earlier.classes
        if not isinstance(cells.dtype, pd.CategoricalDtype) or cells.cat.categories.dtype.kind in "iu":
            return known or None
        seen = set(known)
        return known + [category for category in cells.cat.categories if category not in seen]

    def _integers(self, cells: pd.Series) -> np.ndarray:
        numbers = cells.to_numpy()
        if numbers.dtype == object:
            numbers = np.array(numbers.tolist())
        if numbers.dtype.kind not in "biuf" or numbers.ndim != 1:
            raise ConfigError(
                f"Column {self.column!r} holds {cells.iloc[0]!r}, not an integer, so its ids could differ "
                f"between splits. Pass Label({self.column!r}, classes=sl.class_names(df, {self.column!r})) "
                "with the whole manifest, or make the column Categorical before you split it."
            )
        self._refuse(numbers % 1 != 0, cells, "is not a whole number. Read it with Values")
        return numbers.astype(np.int64)

    def _refuse(self, wrong: np.ndarray, cells: pd.Series, complaint: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            cell = cells.iloc[[row]].tolist()[0]
            raise ManifestError(f"Row {row}, column {self.column!r}: the label {cell!r:.80} {complaint}.")


def _parse_classes(classes: Any) -> list[Any] | int | None:
    if classes is None:
        return None
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        return require_count("classes", classes)
    if isinstance(classes, set | frozenset):  # A set's order differs from run to run.
        classes = sorted(classes, key=lambda name: natural_key(str(name)))
    names = [name.item() if isinstance(name, np.generic) else name for name in classes]
    if not names or not all(isinstance(name, Hashable) for name in names) or len(set(names)) < len(names):
        raise ConfigError(f"classes must name each class once, but is {listed(names)}.")
    return names
