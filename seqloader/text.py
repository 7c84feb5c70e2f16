"""Users' text, made safe for a page, a terminal and JSON, and the words by which a state names a setting."""

import html
import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

Class = TypeVar("Class", bound=type)

_LONGEST_TEXT = 1000
# Without these classes, Jupyter would typeset the text between dollar signs as a formula.
NO_FORMULAS = "tex2jax_ignore mathjax_ignore"


def printable(text: str) -> str:
    """`text` with control characters, and the bytes of a file name that is not UTF-8, spelled out."""
    return re.sub(r"[^\n -~]", lambda character: repr(character[0])[1:-1], text)


def _shortened(value: object) -> str:
    text = str(value)
    if len(text) > _LONGEST_TEXT:
        text = text[:_LONGEST_TEXT] + "…"
    return printable(text)


def escaped(value: object) -> str:
    return html.escape(_shortened(value))


def html_table(df: pd.DataFrame, max_rows: int | None = None) -> str:
    """The first `max_rows` rows, or all, as a table in which every cell and column name stays text."""
    texts = df.iloc[:max_rows].astype(object).map(_shortened).rename(columns=_shortened)
    table: str = texts.to_html(index=False, escape=True, border=0, classes=NO_FORMULAS)
    if len(texts) < len(df):
        table += f"<p>… and {len(df) - len(texts):,} more.</p>"
    return table


def html_notes(notes: list[str]) -> str:
    if not notes:
        return ""
    items = "".join(f"<li>{escaped(note)}</li>" for note in notes)
    return f'<ul class="{NO_FORMULAS}">{items}</ul>'


def json_records(df: pd.DataFrame) -> list[dict[str, Any]]:
    """A dict for each row, of values that strict JSON can hold."""
    names = [str(name) for name in df.columns]
    return [dict(zip(names, map(_json_value, row), strict=True)) for row in df.itertuples(index=False)]


def _json_value(value: Any) -> Any:
    if pd.isna(value) is True:
        return None
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value)):
        return value
    return str(value)


def hide_at_default(*keywords: str) -> Callable[[Class], Class]:
    """Decorates a dataclass, so that its `repr` shows these `keywords` only where they differ from their defaults.

    Saved states name samplers and transforms by their `repr`, so it must outlast the keywords that they gain.
    """

    def represent(self: Any) -> str:
        arguments = []
        for field in fields(self):
            value = getattr(self, field.name)
            if field.repr and not (field.name in keywords and value == field.default):
                arguments.append(f"{field.name}={value!r}")
        return f"{type(self).__qualname__}({', '.join(arguments)})"

    def decorate(dataclass: Any) -> Any:
        dataclass.__repr__ = represent
        return dataclass

    return decorate


def function_name(function: Any) -> str:
    """A user's function or object by a name that is the same in every process."""
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))


def describe(function: Any) -> str:
    """A sampler or transform in words that are the same in every process."""
    if isinstance(function, int) or (is_dataclass(function) and type(function).__module__.startswith("seqloader.")):
        return repr(function)
    return function_name(function)
