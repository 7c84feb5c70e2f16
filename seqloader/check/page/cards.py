"""One finding as a card of the report's page, with the pictures that a person needs to judge it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from ...errors import SampleError, without_credentials
from ...text import escaped
from ..findings import Problem
from ..pictures import open_picture
from ..table import Table
from .overlays import Overlay, difference, overlay, strokes_on_edges
from .thumbnails import Thumbnail, as_drawing, as_one_of_a_pair, as_viewed, data_url

_MAX_COLUMNS = 3


class Card:
    """Pictures that cannot be read are left out."""

    def __init__(self, table: Table, problem: Problem, drawing_columns: list[int]) -> None:
        self._table, self._problem, self._drawing_columns = table, problem, drawing_columns

    def html(self, other_kinds: Sequence[str] = ()) -> str:
        """`other_kinds` are those of the row's other problems, one of which may be the cause of this one."""
        problem = self._problem
        row, column, partner, other_row = problem.row, problem.column, problem.partner_column, problem.other_row
        path = f"<code>{escaped(self._path(row, column))}</code>"
        if partner is not None and other_row is not None and problem.kind == "conflict":
            pictures = self._conflict(partner, other_row)
        elif partner is not None:
            pictures = self._mismatch(partner)
        elif other_row is not None:
            pictures, path = self._copies(other_row), ""  # Each has its path below it.
        else:
            pictures = self._whole_row()
        title = f"{self._name(row)}, {self._table.columns[column]}"
        text = escaped(without_credentials(problem.message))
        if other_kinds:
            links = ", ".join(f'<a href="#{kind}">{kind}</a>' for kind in other_kinds)
            text += f" <small>This row is also under {links}.</small>"
        return f"<article><h3>{escaped(title)}</h3><p>{text}</p>{path}{pictures}</article>"

    def _whole_row(self) -> str:
        row, column = self._problem.row, self._problem.column
        others = [other for other in range(len(self._table.columns)) if other != column]
        figures = []
        for shown in sorted([column, *others[: _MAX_COLUMNS - 1]]):
            figures.append(self._figure(row, shown, self._open(row, shown, as_viewed)))
        return _grid(figures)

    def _copies(self, original: int) -> str:
        column = self._problem.column
        figures = []
        for row in (self._problem.row, original):
            with suppress(SampleError):
                picture = as_viewed(self._table.readers[column], self._table.cell(row, column))
                caption = _caption(self._name(row), _details(picture))
                caption += f"<code>{escaped(self._path(row, column))}</code>"
                figures.append(_figure(picture.pixels, caption, blamed=row == self._problem.row))
        return _grid(figures, "pictures two")

    def _mismatch(self, partner: int) -> str:
        row, column, other_row = self._problem.row, self._problem.column, self._problem.other_row
        target = self._open(row, column)
        picture = self._open_input(row, partner, target)
        html = self._second_path("with", row, partner)
        html += _grid(
            [
                self._figure(row, partner, picture),
                self._figure(row, column, target),
                _overlay_figure("Overlay", self._overlay(row, partner, picture, target)),
            ]
        )
        if other_row is None:
            return html
        likely = self._open_input(other_row, partner, target)
        html += f"<h4>Likely partner: {escaped(self._table.name_row(other_row))}</h4>"
        html += f"<code>{escaped(self._path(other_row, partner))}</code>"
        return html + _grid(
            [
                self._figure(other_row, partner, likely),
                self._figure(other_row, column, self._open(other_row, column), "Its own "),
                _overlay_figure(f"With {self._owner(row)}", self._overlay(other_row, partner, likely, target)),
            ]
        )

    def _conflict(self, partner: int, other_row: int) -> str:
        row, column = self._problem.row, self._problem.column
        target, other = self._open(row, column), self._open(other_row, column)
        picture = self._open_input(row, partner, target)
        figures = [
            self._figure(row, partner, picture),
            self._figure(row, column, target),
            self._figure(other_row, column, other, "The other "),
        ]
        if picture and target and other:
            figures += [
                _overlay_figure("Both targets", difference(target, other)),
                _overlay_figure("Overlay", self._overlay(row, partner, picture, target)),
                _overlay_figure("The other overlay", self._overlay(row, partner, picture, other)),
            ]
        return self._second_path("and", other_row, column) + _grid(figures)

    def _open_input(self, row: int, column: int, target: Thumbnail | None) -> Thumbnail | None:
        """Beside a mask or a drawing, a picture with a few flat tones is a render and no second mask."""
        may_be_mask = target is not None and target.regions is None and target.drawing is None
        return self._open(row, column, partial(as_one_of_a_pair, may_be_mask=may_be_mask))

    def _open(self, row: int, column: int, show: Callable[..., Thumbnail] = as_one_of_a_pair) -> Thumbnail | None:
        if column in self._drawing_columns:
            show = as_drawing
        with suppress(SampleError):
            return show(self._table.readers[column], self._table.cell(row, column))
        return None

    def _overlay(self, row: int, column: int, picture: Thumbnail | None, target: Thumbnail | None) -> Overlay | None:
        """`picture` is that of the row and column."""
        if picture is None or target is None:
            return None
        if target.drawing is None:
            return overlay(picture, target)
        with suppress(SampleError):
            render = open_picture(self._table.readers[column], self._table.cell(row, column))
            return strokes_on_edges(render, target.drawing, target.size)
        return None

    def _figure(self, row: int, column: int, picture: Thumbnail | None, prefix: str = "") -> str:
        if picture is None:
            return ""
        caption = _caption(f"{prefix}{self._table.columns[column]}", _details(picture))
        return _figure(picture.pixels, caption, blamed=(row, column) == (self._problem.row, self._problem.column))

    def _owner(self, row: int) -> str:
        return f"row {self._table.locate(row)[1]}'s {self._table.columns[self._problem.column]}"

    def _name(self, row: int) -> str:
        name = self._table.name_row(row)
        return name[0].upper() + name[1:]

    def _second_path(self, word: str, row: int, column: int) -> str:
        if path := self._path(row, column):
            return f"<code>{word} {escaped(path)}</code>"
        return ""

    def _path(self, row: int, column: int) -> str:
        return without_credentials(self._table.path(row, column) or "")


def _details(picture: Thumbnail) -> str:
    details = f"{picture.height}×{picture.width}"
    if picture.remark:
        details += f", {picture.remark}"
    return details


def _caption(title: str, details: str) -> str:
    return f"<b>{escaped(title)}</b> {escaped(details)}"


def _overlay_figure(title: str, drawn: Overlay | None) -> str:
    if drawn is None:
        return ""
    return _figure(drawn.pixels, _caption(title, drawn.legend), blamed=False)


def _figure(pixels: np.ndarray, caption: str, blamed: bool) -> str:
    opening = "<figure>"
    if blamed:
        opening = '<figure class="blamed">'
    return f'{opening}<img src="{data_url(pixels)}" alt=""><figcaption>{caption}</figcaption></figure>'


def _grid(figures: list[str], classes: str = "pictures") -> str:
    return f'<div class="{classes}">{"".join(figures)}</div>'
