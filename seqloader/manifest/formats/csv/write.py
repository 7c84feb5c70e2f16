"""Writing a manifest as CSV. Text is always quoted and numbers never are, which is how types survive."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ....errors import listed, warn
from ..errors import FormatError
from .cells import escape_formula
from .layout import clean_header

_NEEDS_QUOTES = re.compile(r'[,;|"\t\r\n]')
_KINDS = {"integer": int, "floating": float, "boolean": bool}


def write_csv(df: pd.DataFrame) -> bytes:
    names = list(df.columns)
    header = [_header_cell(name) for name in names]
    if clean_header(list(map(escape_formula, names)), from_quoting_writer=True) != names:
        warn(f"The column names {listed(names)} will load with other spaces or letter case. Use .pkl.")
    written = {name: _cells(df[name], name) for name in names}
    if retyped := [name for name, (_, exact) in written.items() if not exact]:
        warn(
            f"CSV keeps only text, numbers and truth values, so {listed(retyped)} will not load as saved "
            "(categories, dates, mixed types or empty text). Save as .pkl to keep them."
        )
    rows = zip(*(cells for cells, _ in written.values()), strict=True)
    text = "\n".join([",".join(header), *map(",".join, rows), ""])
    if text.isascii():
        return text.encode("ascii")
    try:
        return text.encode("utf-8-sig")  # Excel needs the mark to see UTF-8
    except UnicodeEncodeError as error:
        raise FormatError(
            f"cannot hold {text[error.start : error.end]!r}, which is not Unicode. Save as .pkl."
        ) from None


def _header_cell(name: str) -> str:
    if _NEEDS_QUOTES.search(name):
        return _quoted(name)
    return escape_formula(name)


def _cells(column: pd.Series, name: str) -> tuple[list[str], bool]:
    """A column's cells as written, and whether they will load as they are."""
    values, missing = column.astype(object), column.isna().tolist()
    kind = pd.api.types.infer_dtype(values[~np.array(missing)], skipna=False)
    exact = not isinstance(column.dtype, pd.CategoricalDtype)
    if kind in _KINDS:
        plain = _KINDS[kind]
        return _texts(values.tolist(), missing, lambda value: repr(plain(value))), exact
    if kind == "empty" and column.dtype.kind in "fiub":
        return [""] * len(missing), exact
    if kind != "string" and any(pd.api.types.is_list_like(value) or isinstance(value, bytes) for value in values):
        raise FormatError(
            f"cannot hold column {name!r}, whose cells are arrays, lists or bytes. Save as .pkl or .parquet."
        )
    texts = _texts(values.tolist(), missing, str)
    if max(map(len, texts)) >= csv.field_size_limit():
        raise FormatError(f"cannot hold column {name!r}, which has a very long cell. Save as .pkl or .parquet.")
    all_text = kind == "string" or all(isinstance(value, str | os.PathLike) for value in values.dropna())
    return list(map(_quoted, texts)), exact and all_text and texts.count("") == sum(missing)


def _texts(values: list[Any], missing: list[bool], to_text: Callable[[Any], str]) -> list[str]:
    texts = [""] * len(values)
    for row, value in enumerate(values):
        if not missing[row]:
            texts[row] = to_text(value)
    return texts


def _quoted(text: str) -> str:
    return '"' + escape_formula(text).replace('"', '""') + '"'
