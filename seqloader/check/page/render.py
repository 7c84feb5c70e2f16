"""A report as one HTML page, with no script and no outside file."""

from __future__ import annotations

import pandas as pd

from ...concurrency import map_in_order
from ...text import escaped, html_notes, html_table
from ..findings import KINDS, Problem
from ..table import Table
from .cards import Card

_MAX_CARDS = 120
_MAX_COPIES = 24
_MAX_LISTED = 2000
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


def render_page(
    table: Table,
    found: list[Problem],
    copies: list[Problem],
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
    if copies:
        links += f'<a href="#copies">copies to note: {len(copies):,}</a>'
    verdict = "ok"
    if found:
        verdict = "bad"
    first_sentence, stop, rest = headline.partition(".")
    title = f'<h1 class="{verdict}">{escaped(first_sentence + stop)} <small>{escaped(rest)}</small></h1>'
    html = [_HEAD, f"<header><p>seqloader check</p>{title}<nav>{links}</nav>{html_notes(notes)}</header>"]

    rows_by_kind = {kind: {problem.row for problem in problems} for kind, problems in by_kind.items()}

    def card(problem: Problem) -> str:
        other_kinds = [kind for kind, rows in rows_by_kind.items() if problem.row in rows and kind != problem.kind]
        return Card(table, problem, drawings).html(other_kinds)

    def section(name: str, meaning: str, problems: list[Problem], shown: int) -> str:
        cards = map_in_order(card, problems[:shown])
        text = f'<h2 id="{name}">{name} <small>{meaning}</small></h2><div class="cards">{"".join(cards)}</div>'
        if len(problems) > shown:
            text += f"<p>… and {len(problems) - shown:,} more.</p>"
        return f'<section class="{name}">{text}</section>'

    for kind, shown in _fair_shares({kind: len(problems) for kind, problems in by_kind.items()}).items():
        html.append(section(kind, KINDS[kind], by_kind[kind], shown))
    if copies:
        html.append(section("copies", _COPIES_MEANING, copies, _MAX_COPIES))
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
