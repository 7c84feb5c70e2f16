"""A report as one HTML page, with no script and no outside file. Each finding is a card with its pictures."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import pandas as pd
from PIL import Image

from ..concurrency import map_in_order
from ..errors import SampleError, without_credentials
from ..text import escaped, html_notes, html_table
from .table import KINDS, Findings, Problem, SplitTable
from .thumbnails import (
    Overlay,
    Thumbnail,
    as_drawing,
    as_one_of_a_pair,
    as_viewed,
    disagreement,
    overlay,
    strokes_on_edges,
)

_MAX_CARDS = 120
_MAX_COPIES = 24
_MAX_LISTED = 2000
_MAX_COLUMNS = 3
_COPIES_MEANING = "Altered copies within a split. They are no problem, and cleaning keeps them"
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>seqloader check</title>
<style>
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --text: #1c2330; --soft: #5d6778;
  --line: #dde1e8; --bad: #c2410c; --good: #15803d }
@media (prefers-color-scheme: dark) { :root { --page: #14171d; --card: #1e232c; --text: #e6e9ef;
  --soft: #9aa4b5; --line: #333b49; --bad: #fb923c; --good: #4ade80 } }
body { margin: 0 auto; padding: 28px 24px; max-width: 1280px; background: var(--page); color: var(--text);
  font: 15px/1.45 system-ui, sans-serif }
h1 { margin: 0 0 14px; font-size: 26px } h1.ok { color: var(--good) }
h1 small { display: block; font-size: 15px; font-weight: 400 }
h2 { margin: 32px 0 12px; font-size: 19px } h2 small { margin-left: 8px; font-size: 14px; font-weight: 400 }
small, ul, figcaption, code, header p { color: var(--soft) } ul { padding-left: 20px } p { margin: 4px 0 }
small a { color: inherit } nav { display: flex; flex-wrap: wrap; gap: 8px }
nav a { padding: 4px 14px; border-radius: 16px; color: inherit; text-decoration: none }
nav b, section:not(.copies) .blamed b { color: var(--bad) }
nav a, article, table { background: var(--card); border: 1px solid var(--line) }
.cards { display: grid; gap: 14px; align-items: start;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 520px), 1fr)) }
article { padding: 14px 16px; border-radius: 10px; overflow-wrap: anywhere }
h3 { margin: 0; font-size: 15px } code { display: block; font-size: 12px }
h4 { margin: 12px 0 0; padding-top: 10px; border-top: 1px solid var(--line); font-size: 14px }
.pictures { display: grid; grid-template-columns: repeat(3, 1fr); gap: 10px; margin-top: 10px }
.pictures.two { grid-template-columns: repeat(2, 1fr) }
figcaption b { display: block; font-weight: 600 }
figure { margin: 0; min-width: 0; font-size: 12px; text-align: center }
img { display: block; width: 100%; max-height: 300px; object-fit: contain; box-sizing: border-box;
  margin-bottom: 4px; border: 1px solid var(--line); border-radius: 6px; background: var(--page) }
section:not(.copies) .blamed img { border-color: var(--bad) }
summary { margin: 32px 0 12px; font-weight: 600; cursor: pointer }
table { width: 100%; border-collapse: collapse; font-size: 13px }
th, td { padding: 5px 10px; border-top: 1px solid var(--line); text-align: left; vertical-align: top }
td:nth-last-child(3), header { overflow-wrap: anywhere } details { overflow-x: auto }
@media (max-width: 600px) { body { padding: 16px 8px } h1 { font-size: 21px } article { padding: 10px }
  .pictures { gap: 6px } h2 small { display: block; margin: 0 }
  .mismatch .pictures { grid-template-columns: 1fr 1fr } .mismatch figure:nth-child(3) { grid-column: span 2 } }
</style></head><body>
"""


def render_page(table: SplitTable, findings: Findings, headline: str, notes: list[str], listing: pd.DataFrame) -> str:
    found, copies = findings.problems, findings.copies
    by_kind = {kind: some for kind in KINDS if (some := [problem for problem in found if problem.kind == kind])}
    links = "".join(f'<a href="#{kind}"><b>{len(some):,}</b> {kind}</a>' for kind, some in by_kind.items())
    if copies:
        links += f'<a href="#copies">copies to note: {len(copies):,}</a>'
    verdict = "bad" if found else "ok"
    first_sentence, stop, rest = headline.partition(".")
    title = f'<h1 class="{verdict}">{escaped(first_sentence + stop)} <small>{escaped(rest)}</small></h1>'
    html = [_HEAD, f"<header><p>seqloader check</p>{title}<nav>{links}</nav>{html_notes(notes)}</header>"]

    rows_by_kind = {kind: {problem.row for problem in problems} for kind, problems in by_kind.items()}

    def card(problem: Problem) -> str:
        other_kinds = [kind for kind, rows in rows_by_kind.items() if problem.row in rows and kind != problem.kind]
        return _Card(table, problem, findings.drawings).html(other_kinds)

    def section(name: str, meaning: str, problems: list[Problem], shown: int) -> str:
        cards = map_in_order(card, problems[:shown])
        text = f'<h2 id="{name}">{name} <small>{meaning}</small></h2><div class="cards">{"".join(cards)}</div>'
        if len(problems) > shown:
            text += f"<p>… and {len(problems) - shown:,} more.</p>"
        return f'<section class="{name}">{text}</section>'

    # The kinds take turns, so that a flood of one does not hide the others.
    turns = sorted((turn, kind) for kind, problems in by_kind.items() for turn in range(len(problems)))
    shares = Counter(kind for _, kind in turns[:_MAX_CARDS])
    html += [section(kind, KINDS[kind], problems, shares[kind]) for kind, problems in by_kind.items()]
    if copies:
        html.append(section("copies", _COPIES_MEANING, copies, _MAX_COPIES))
    if found:
        html.append(f"<details><summary>As a table</summary>{html_table(listing, _MAX_LISTED)}</details>")
    return "\n".join([*html, "</body></html>\n"])


class _Card:
    """One finding, with the pictures that a person needs to judge it. Those that cannot be read are left out."""

    def __init__(self, table: SplitTable, problem: Problem, drawings: list[int]) -> None:
        self._table, self._problem, self._drawings = table, problem, drawings

    def html(self, other_kinds: Sequence[str]) -> str:
        """`other_kinds` are those of the row's other problems, one of which may be the cause of this one."""
        row, column, kind, message, other_row, partner = self._problem
        path = self._path(row, column)
        if partner is not None and other_row is not None and kind == "conflict":
            pictures = self._conflict(partner, other_row)
        elif partner is not None:
            pictures = self._mismatch(partner)
        elif other_row is not None:
            pictures, path = self._copies(other_row), ""  # Each has its path below it.
        else:
            others = [other for other in range(len(self._table.columns)) if other != column]
            shown = sorted([column, *others[: _MAX_COLUMNS - 1]])
            pictures = _grid(*(self._cell_figure(row, each, self._open(row, each, as_viewed)) for each in shown))
        title = f"{self._row_title(row)}, {self._table.columns[column]}"
        text = escaped(without_credentials(message))
        if other_kinds:
            links = ", ".join(f'<a href="#{other}">{other}</a>' for other in other_kinds)
            text += f" <small>This row is also under {links}.</small>"
        return f"<article><h3>{escaped(title)}</h3><p>{text}</p>{path}{pictures}</article>"

    def _copies(self, original: int) -> str:
        column = self._problem.column
        figures = []
        for row in (self._problem.row, original):
            with suppress(SampleError):
                picture = as_viewed(self._table.cell(row, column))
                figures.append(_figure(self._row_title(row), picture, row != original, self._path(row, column)))
        return _grid(*figures, classes="pictures two")

    def _mismatch(self, partner: int) -> str:
        row, column, other_row = self._problem.row, self._problem.column, self._problem.other_row
        target = self._open(row, column)
        picture = self._open_input(row, partner, target)
        html = self._path(row, partner, "with ") + _grid(
            self._cell_figure(row, partner, picture),
            self._cell_figure(row, column, target),
            _figure("Overlay", self._overlay(row, partner, picture, target)),
        )
        if other_row is None:
            return html
        likely = self._open_input(other_row, partner, target)
        html += f"<h4>Likely partner: {escaped(self._table.name_row(other_row))}</h4>{self._path(other_row, partner)}"
        title = f"With row {self._table.locate(row)[1]}'s {self._table.columns[column]}"
        return html + _grid(
            self._cell_figure(other_row, partner, likely),
            self._cell_figure(other_row, column, self._open(other_row, column), "Its own "),
            _figure(title, self._overlay(other_row, partner, likely, target)),
        )

    def _conflict(self, partner: int, other_row: int) -> str:
        row, column = self._problem.row, self._problem.column
        target, other = self._open(row, column), self._open(other_row, column)
        picture = self._open_input(row, partner, target)
        figures = [
            self._cell_figure(row, partner, picture),
            self._cell_figure(row, column, target),
            self._cell_figure(other_row, column, other, "The other "),
        ]
        if picture and target and other:
            figures += [
                _figure("Both targets", disagreement(target, other)),
                _figure("Overlay", self._overlay(row, partner, picture, target)),
                _figure("The other overlay", self._overlay(row, partner, picture, other)),
            ]
        return self._path(other_row, column, "and ") + _grid(*figures)

    def _open_input(self, row: int, column: int, target: Thumbnail | None) -> Thumbnail | None:
        """Beside a mask or a drawing, a picture with a few flat tones is a render and no second mask."""
        may_be_mask = target is not None and target.regions is None and target.drawing is None
        return self._open(row, column, partial(as_one_of_a_pair, may_be_mask=may_be_mask))

    def _open(self, row: int, column: int, show: Callable[..., Thumbnail] = as_one_of_a_pair) -> Thumbnail | None:
        if column in self._drawings:
            show = as_drawing
        with suppress(SampleError):
            return show(self._table.cell(row, column))
        return None

    def _overlay(self, row: int, column: int, picture: Thumbnail | None, target: Thumbnail | None) -> Overlay | None:
        """`picture` is that of the row and column."""
        if picture is None or target is None:
            return None
        if target.drawing is None:
            return overlay(picture, target)
        with suppress(SampleError):
            return strokes_on_edges(self._table.cell(row, column).open(), target.drawing, target.size)
        return None

    def _cell_figure(self, row: int, column: int, picture: Thumbnail | None, prefix: str = "") -> str:
        blamed = (row, column) == (self._problem.row, self._problem.column)
        return _figure(f"{prefix}{self._table.columns[column]}", picture, blamed)

    def _row_title(self, row: int) -> str:
        name = self._table.name_row(row)
        return name[0].upper() + name[1:]

    def _path(self, row: int, column: int, prefix: str = "") -> str:
        path = self._table.path(row, column)
        return f"<code>{prefix}{escaped(without_credentials(path))}</code>" if path else ""


def _figure(title: str, picture: Thumbnail | Overlay | None, blamed: bool = False, footer: str = "") -> str:
    if picture is None:
        return ""
    file = io.BytesIO()
    Image.fromarray(picture.pixels).save(file, "JPEG", quality=85, subsampling=0)
    image = f'<img src="data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}" alt="">'
    caption = f"<figcaption><b>{escaped(title)}</b> {escaped(picture.legend)}{footer}</figcaption>"
    tag = '<figure class="blamed">' if blamed else "<figure>"
    return f"{tag}{image}{caption}</figure>"


def _grid(*figures: str, classes: str = "pictures") -> str:
    return f'<div class="{classes}">{"".join(figures)}</div>'
