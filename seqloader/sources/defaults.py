"""The fields that the columns' names stand for, where the user gives none."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import pandas as pd

from ..errors import ConfigError, ManifestError, SeqloaderError, listed
from ..fields import ColumnField, Field, Image, Layout, Mask, Picture, Structure, flatten
from ..images import MASK
from ..manifest import as_text, embedded_columns, path_columns, require_rows, with_index_columns
from ..manifest.names import is_array_file
from ..tfrecord.metadata import VALUES
from ..tfrecord.records import RecordSet
from .foreign import ForeignSource
from .manifest import ManifestSource
from .shards import ShardSource
from .source import Source
from .survey import are_gray

Data: TypeAlias = pd.DataFrame | RecordSet

INPUT_COLUMNS = ("Model", "Image")
_TARGET_COLUMNS = ("Mask", "Depth", "Target")


def open_source(data: Data, fields: Sequence[Field], size: Any, fit: str | None) -> Source:
    """The source for a manifest, or for TFRecord files, whoever wrote them."""
    if not isinstance(data, RecordSet):
        return ManifestSource(data, fields, size, fit or "stretch")
    if data.metadata:
        return ShardSource(data, data.metadata, fields, size, fit)
    return ForeignSource(data, fields, size, fit or "stretch")


def default_layout(
    data: Data,
    inputs: Structure | EllipsisType = ...,
    targets: Structure | EllipsisType | None = ...,
    weights: Structure | None = None,
    mode: str = "train",
) -> Layout:
    """The layout of these fields, with the default ones in place of `...`."""
    if inputs is ...:
        inputs = _default_input(data, targets)
    if targets is ...:
        targets = _default_target(data, _columns_of(inputs=inputs, weights=weights), mode)
    layout = Layout(inputs, targets, weights)
    if mode == "predict":
        present = set(_columns(data))
        if isinstance(data, RecordSet):
            present.update(data.keys, data.df.columns)
        if not present.issuperset(_columns_of(targets=targets)):
            return layout.with_absent_targets()
        if not present.issuperset(_columns_of(weights=weights)):
            return Layout(inputs, targets, None)
    return layout


def default_field(data: Data, column: Any) -> Picture:
    """The field for a column of pictures, going by its name."""
    name = str(column).lower()
    if "mask" in name:
        return Mask(column)
    if "wireframe" in name:
        return Image(column, "grayscale")
    if name == "depth":
        return Image(column, "bands")
    if name != "target":
        return Image(column)
    if isinstance(data, RecordSet) and data.metadata:  # Its files were looked at when they were packed.
        mode = next(picture.settings.color_mode for picture in data.metadata.pictures if picture.column == column)
        return Mask(column) if mode == MASK else Image(column, mode)
    field = Image(column)
    if are_gray(open_source(data, [field], None, None), field):
        field = Image(column, "grayscale")
        field.learned = ("color_mode",)
    return field


def _default_input(data: Data, targets: Any) -> Picture:
    if found := _present(data, INPUT_COLUMNS):
        return default_field(data, found[0])
    unused = [name for name in _picture_columns(data) if name not in _columns_of(targets=targets)]
    fields = [default_field(data, name) for name in unused[:2]] or [Image("NAME")]
    first, *others = sorted(fields, key=lambda field: isinstance(field, Mask))
    remedy = f"inputs=sl.{first}"
    if targets is ...:
        remedy += f", targets=sl.{others[0]}" if others else ", targets=None"
    raise _error(data, "The default inputs need a column 'Model' or 'Image'", remedy)


def _default_target(data: Data, used: list[Any], mode: str) -> Picture | None:
    if "Wireframe" in _columns(data):
        return default_field(data, "Wireframe")
    found = _present(data, [name for name in _TARGET_COLUMNS if name not in used])
    if len(found) == 1:
        return default_field(data, found[0])
    if mode == "predict" and not found:
        return None
    choices = found or [name for name in _picture_columns(data) if name not in used]
    if not choices and "Image" in used:
        return None
    cause = "The default targets need a column 'Wireframe', or just one of 'Mask', 'Depth' and 'Target'"
    remedies = [*(f"targets=sl.{default_field(data, name)}" for name in choices[:3]), "targets=None"]
    raise _error(data, cause, " or ".join(remedies))


def _columns_of(**parts: Any) -> list[Any]:
    fields = [field for role, part in parts.items() if part not in (None, ...) for field in flatten(part, role)]
    return [column for field in fields if isinstance(field, ColumnField) for column in field.columns]


def _error(data: Data, cause: str, remedy: str) -> SeqloaderError:
    columns = listed(_columns(data), 60)
    if isinstance(data, RecordSet):
        return ConfigError(f"{cause}. The records hold {columns}. Pass {remedy}.")
    return ManifestError(f"{cause}. The manifest's columns are {columns}. Pass {remedy} (to write_shards, in fields=).")


def _present(data: Data, names: Sequence[str]) -> list[str]:
    """Beside a column of pictures, a namesake such as a camera's `Model` does not count."""
    found = [name for name in names if name in _columns(data)]
    if len(found) > 1:
        return [name for name in found if name in _picture_columns(data)] or found
    return found


def _columns(data: Data) -> list[Any]:
    if not isinstance(data, RecordSet):
        require_rows(data)
        return [*data.columns, *filter(None, data.index.names)]
    if data.metadata:
        return [picture.column for picture in data.metadata.pictures if picture.settings != VALUES]
    return data.keys


def _picture_columns(data: Data) -> list[Any]:
    if isinstance(data, RecordSet) and data.metadata:
        return _columns(data)
    if isinstance(data, RecordSet):  # Of other people's records, the DataFrame has only the small features.
        embedded = embedded_columns(data.df)
        return [name for name in data.keys if name not in data.df or name in embedded]
    df = with_index_columns(data)
    arrays = [name for name, cells in df.items() if is_array_file(as_text(cells.iloc[0]))]
    pictures = [*path_columns(df), *embedded_columns(df), *arrays]
    return [name for name in df.columns if name in pictures]
