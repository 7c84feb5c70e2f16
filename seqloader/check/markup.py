"""Users' text, made safe for a page, a terminal and JSON."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

_LONGEST_TEXT = 1000
_NO_FORMULAS = 'class="tex2jax_ignore mathjax_ignore"'  # Jupyter would typeset the text between dollar signs.


def printable(text: str) -> str:
    """`text` with control characters, and the bytes of a file name that is not UTF-8, spelled out."""
    return "".join(sign if sign.isprintable() or sign == "\n" else ascii(sign)[1:-1] for sign in text)


def escaped(value: object) -> str:
    text = str(value)
    return html.escape(printable(text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"))


def html_table(df: pd.DataFrame, most: int) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escaped(cell)}</{tag}>' for cell in cells)}</tr>"

    rows = "".join(line("td", row) for row in df.head(most).itertuples(index=False))
    rest = f"<p>… and {len(df) - most:,} more.</p>" if len(df) > most else ""
    head = f"<table {_NO_FORMULAS}><thead>{line('th', df.columns)}</thead>"
    return f"{head}<tbody>{rows}</tbody></table>{rest}"


def html_notes(notes: list[str]) -> str:
    return f"<ul {_NO_FORMULAS}>{''.join(f'<li>{escaped(note)}</li>' for note in notes)}</ul>" if notes else ""


def records(df: pd.DataFrame) -> list[dict[str, Any]]:
    names = [str(name) for name in df.columns]
    return [dict(zip(names, map(plain, row), strict=True)) for row in df.itertuples(index=False)]


def plain(value: Any) -> Any:
    """A cell as a value that strict JSON can hold."""
    if pd.isna(value) is True:
        return None
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    fits = np.isfinite(value) if isinstance(value, float) else isinstance(value, str | int)
    return value if fits else str(value)
