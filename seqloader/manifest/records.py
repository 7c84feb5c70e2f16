"""Manifests as JSON: a record on each line, or a list of records."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

import pandas as pd

from ..errors import listed
from .columns import text_column
from .formats import FormatError, check_shape
from .names import has_image_suffix

# JSON below a comment is recognised too, so that its error does not speak of CSV.
_START = re.compile(r"""\s*(?:(?:#|//|```).*\n\s*)*(\{\s*["'}]|\[\s*[\[{"\]])""")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff\x1a]*")  # Files that were joined end to end each bring their BOM.


def is_json(data: bytes) -> bool:
    return _START.match(data[:4096].decode(json.detect_encoding(data), "ignore")) is not None


def read_json(data: bytes, encoding: str) -> pd.DataFrame:
    """A row for each record, with its keys as the columns."""
    try:
        records = _values(data.decode(encoding))
        if len(records) == 1 and isinstance(records[0], list):
            records = records[0]
        elif len(records) == 1:
            _refuse_document(records[0])
    except json.JSONDecodeError as error:
        raise FormatError(
            f"is not valid JSON in line {error.lineno}, column {error.colno} ({error.msg}). Correct it there, or "
            "copy the file again if it was cut off."
        ) from None
    except RecursionError:
        raise FormatError("is JSON that is nested too deeply. Save a flat record for each row.") from None
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise FormatError(
                f"has {json.dumps(record)[:60]} as row {row}. Write each row with the names of its columns, as in "
                '{"image": "a.jpg", "mask": "a.png"}.'
            )
    names = dict.fromkeys(name for record in records for name in record)
    check_shape(len(records), len(names))
    return pd.DataFrame({name: _column([record.get(name) for record in records], name) for name in names})


def _values(text: str) -> list[Any]:
    decoder, values, position = json.JSONDecoder(), [], 0
    while (position := _BETWEEN_VALUES.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        value, position = decoder.raw_decode(text, position)
        values.append(value)
        check_shape(len(values))
    return values


def _refuse_document(only: dict[str, Any]) -> None:
    """A file of one object may be a manifest of one row, but is more often something else."""
    for name, keys in [
        ("COCO", {"images", "annotations"}),
        ("COCO", {"images", "categories"}),
        ("LabelMe", {"shapes", "imagePath"}),
    ]:
        if keys <= only.keys():
            raise FormatError(
                f'holds {name} annotations, not a manifest. Read it with the recipe "{name}" in docs/recipes.md.'
            )
    cells = [_picture(cell, name) for name, cell in only.items()]
    has_picture = any(isinstance(cell, bytes) or (isinstance(cell, str) and has_image_suffix(cell)) for cell in cells)
    if not has_picture and any(isinstance(cell, list | dict) for cell in cells):
        raise FormatError(
            f"is one JSON object, with the keys {listed(only)}, where a list of records was expected. Make a "
            'DataFrame of its rows, and save that with to_json(path, orient="records").'
        )


def _column(cells: list[Any], name: str) -> pd.Series:
    cells = [_picture(cell, name) for cell in cells]
    if set(map(type, cells)) == {int, type(None)}:  # As floats, long ids would lose their last digits.
        return pd.Series(cells, dtype=object)
    return text_column(cells)


def _picture(cell: Any, column: str) -> Any:
    """Hugging Face's `{"bytes": ..., "path": ...}` as its bytes or else its path. Other cells stay as they are."""
    if not isinstance(cell, dict) or not cell or not cell.keys() <= {"bytes", "path"}:
        return cell
    if not cell.get("bytes"):
        return cell.get("path")
    try:
        return base64.b64decode(cell["bytes"], validate=True)
    except (ValueError, TypeError):
        raise FormatError(f"has bytes in column {column!r} that are not Base64. Save the set as Parquet.") from None
