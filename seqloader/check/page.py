"""A report as one HTML page, with no script and no outside file."""

from __future__ import annotations

from contextlib import suppress

import pandas as pd

from ..concurrency import map_in_order
from ..errors import SampleError, without_credentials
from ..markup import escaped, html_notes, html_table
from .findings import KINDS, Problem
from .pictures import Picture, open_picture
from .table import Table
from .thumbnails import overlay, thumbnail

_MAX_CARDS = 120
_MAX_COLUMNS_ON_A_CARD = 3
_MAX_LISTED = 2000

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
h2 { margin: 32px 0 12px; font-size: 19px } h2 small { margin-left: 8px; font-size: 14px; font-weight: 400 }
small, ul, figcaption, code, header p { color: var(--soft) } ul { padding-left: 20px } p { margin: 4px 0 }
nav { display: flex; flex-wrap: wrap; gap: 8px }
nav a { padding: 4px 14px; border-radius: 16px; color: inherit; text-decoration: none }
nav b, figure.blamed figcaption { color: var(--bad) }
nav a, article, table { background: var(--card); border: 1px solid var(--line) }
.cards { display: grid; gap: 14px; grid-template-columns: repeat(auto-fill, minmax(min(100%, 520px), 1fr)) }
article { padding: 14px 16px; border-radius: 10px; overflow-wrap: anywhere }
h3 { margin: 0; font-size: 15px } code { font-size: 12px }
.pictures { display: grid; grid-template-columns: repeat(3, 1fr); gap: 10px; margin-top: 10px }
figure { margin: 0; min-width: 0; font-size: 12px; text-align: center }
img { display: block; width: 100%; aspect-ratio: 1; object-fit: contain; box-sizing: border-box;
  margin-bottom: 4px; border: 1px solid var(--line); border-radius: 6px; background: var(--page) }
figure.blamed img { border-color: var(--bad) }
summary { margin: 32px 0 12px; font-weight: 600; cursor: pointer }
table { width: 100%; border-collapse: collapse; font-size: 13px }
th, td { padding: 5px 10px; border-top: 1px solid var(--line); text-align: left; vertical-align: top }
td:nth-last-child(3) { overflow-wrap: anywhere }
</style></head><body>
"""


def render_page(
    table: Table,
    found: list[Problem],
    drawings: list[int],
    headline: str,
    notes: list[str],
    listing: pd.DataFrame,
) -> str:
    by_kind: dict[str, list[Problem]] = {}
    for kind in KINDS:
        if problems := [problem for problem in found if problem.kind == kind]:
            by_kind[kind] = problems
    links = "".join(f'<a href="#{kind}"><b>{len(some):,}</b> {kind}</a>' for kind, some in by_kind.items())
    verdict = "ok"
    if found:
        verdict = "bad"
    title = f'<h1 class="{verdict}">{escaped(headline)}</h1>'
    html = [_HEAD, f"<header><p>seqloader check</p>{title}<nav>{links}</nav>{html_notes(notes)}</header>"]
    for kind, shown in _fair_shares({kind: len(problems) for kind, problems in by_kind.items()}).items():
        problems = by_kind[kind]
        cards = map_in_order(lambda problem: _card(table, problem, drawings), problems[:shown])
        html.append(f'<h2 id="{kind}">{kind} <small>{KINDS[kind]}</small></h2>')
        html.append(f'<div class="cards">{"".join(cards)}</div>')
        if len(problems) > shown:
            html.append(f"<p>… and {len(problems) - shown:,} more.</p>")
    if found:
        html.append(f"<details><summary>As a table</summary>{html_table(listing, _MAX_LISTED)}</details>")
    return "\n".join([*html, "</body></html>\n"])


def _fair_shares(counts: dict[str, int]) -> dict[str, int]:
    """How many cards each kind gets, so that a flood of one kind does not hide the others."""
    shares, left = dict(counts), _MAX_CARDS
    for served, kind in enumerate(sorted(counts, key=counts.__getitem__)):
        shares[kind] = min(counts[kind], left // (len(counts) - served))
        left -= shares[kind]
    return shares


def _card(table: Table, problem: Problem, drawings: list[int]) -> str:
    path = without_credentials(table.path(problem.row, problem.column) or "")
    row = table.name_row(problem.row)
    return (
        f"<article><h3>R{escaped(row[1:])}, {escaped(table.columns[problem.column])}</h3>"
        f"<p>{escaped(without_credentials(problem.message))}</p><code>{escaped(path)}</code>"
        f'<div class="pictures">{"".join(_figures(table, problem, drawings))}</div></article>'
    )


def _figures(table: Table, problem: Problem, drawings: list[int]) -> list[str]:
    row, column = problem.row, problem.column
    if problem.other_row is not None:
        cells = [(row, column), (problem.other_row, column)]
    elif problem.partner_column is not None:
        cells = [(row, problem.partner_column), (row, column)]
    else:
        others = [other for other in range(len(table.columns)) if other != column]
        cells = [(row, shown) for shown in sorted([column, *others[: _MAX_COLUMNS_ON_A_CARD - 1]])]

    pictures: dict[tuple[int, int], Picture] = {}
    for cell in cells:
        with suppress(SampleError):
            pictures[cell] = open_picture(table.readers[cell[1]], table.cell(*cell))
    figures = []
    for cell, picture in pictures.items():
        cell_row, cell_column = cell
        if cell_row == row:
            name = table.columns[cell_column]
        else:
            name = table.name_row(cell_row)
        source = thumbnail(picture, drawing=cell_column in drawings)
        figures.append(_figure(source, f"{name}, {picture.height}×{picture.width}", cell == (row, column)))
    if problem.partner_column is not None and len(pictures) == 2:
        figures.append(_figure(overlay(*pictures.values()), "Orange: off the edges", blamed=False))
    return figures


def _figure(source: str, caption: str, blamed: bool) -> str:
    opening = "<figure>"
    if blamed:
        opening = '<figure class="blamed">'
    return f'{opening}<img src="{source}" alt=""><figcaption>{escaped(caption)}</figcaption></figure>'
