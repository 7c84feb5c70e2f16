"""A report as one HTML page, with no script and no outside file. Each finding is a card with its pictures."""

import base64
import io
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageColor

from ..concurrency import map_in_order
from ..errors import SampleError, listed
from ..images import BANDS, Decoded, PixelSettings, prepare, resize
from ..images.color import white_level
from ..text import escaped, html_notes, html_table
from .columns import Cell, OpenedPicture, colors_or_bands, fitted, resized
from .strokes import Edges, find_ink, find_strokes, thickness
from .table import Findings, Problem

# Each kind of problem and what it means, in the order in which reports list them.
KINDS = {
    "missing": "The file is not there, or the cell is empty",
    "unreadable": "The file is damaged, or is not a picture",
    "truncated": "The file is empty or cut off",
    "too_large": "The file is past the limit on bytes or pixels",
    "refused": "A sequence would refuse the picture, unlike the rest of its column",
    "ambiguous": "A sequence would refuse the column until its field says what is meant",
    "size": "The proportions differ from its partner's",
    "blank": "Every pixel is the same",
    "not_finite": "Some values are NaN or infinite",
    "duplicate": "An earlier row has the same picture",
    "conflict": "Another row has the same picture with a different target",
    "leak": "The same part, picture or an altered copy of it is in an earlier split",
    "mismatch": "The two pictures do not belong together",
}

_MAX_CARDS = 120
_MAX_COPIES = 24
_MAX_LISTED = 2000
_MAX_COLUMNS = 3
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>seqloader check</title>
<style>
:root { color-scheme: light dark; --line: 1px solid #8884; --bad: #e0530c }
body { margin: 0 auto; padding: 24px 3vw; max-width: 1280px; font: 15px/1.45 system-ui, sans-serif }
h1 { font-size: 25px } h1.ok { color: #16a34a } h1 small { display: block } h3 { margin: 0; font-size: 15px }
small { font-size: 14px; font-weight: 400 } small, ul, figcaption, code { opacity: 0.75 }
a { color: inherit } p { margin: 4px 0 } code { display: block; font-size: 12px }
nav a { display: inline-block; margin: 4px 8px 0 0; padding: 4px 14px; text-decoration: none }
nav a, article { background: #8881; border: var(--line); border-radius: 12px }
.cards { display: grid; gap: 14px; align-items: start;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 520px), 1fr)) }
article { padding: 14px } article, header, td:nth-last-child(3) { overflow-wrap: anywhere }
h4 { margin: 12px 0 0; padding-top: 10px; border-top: var(--line) }
.pictures { display: grid; grid-template-columns: repeat(3, 1fr); gap: 10px; margin-top: 10px }
:is(.duplicate, .leak, .copies) .pictures { grid-template-columns: 1fr 1fr }
figure { margin: 0; min-width: 0; font-size: 12px; text-align: center } figcaption b { display: block }
img { width: 100%; max-height: 300px; object-fit: contain; border: var(--line); border-radius: 6px }
nav b, section:not(.copies) .blamed :is(b, img) { color: var(--bad); border-color: var(--bad) }
details { margin-top: 32px; overflow-x: auto } summary { font-weight: 600; cursor: pointer }
table { width: 100%; border-collapse: collapse; font-size: 13px }
th, td { padding: 5px 10px; border-bottom: var(--line); text-align: left; vertical-align: top }
</style></head><body>
"""

_SIDE = 256
_FEW_VALUES = 32
_LARGEST_ID = 2**31 - 1
_SAMPLED_VALUES = 100_000
_DARK = 1 / 8  # of white. A picture that stays below it looks black.
_FLAT_SHARE = 0.8  # of a mask's pixels equal their neighbour
_ID_PALETTE = "#ff78aa #00aaff #ff8c00 #00c86e #eb3232 #aa6eff #00e1e1 #be9664 #ff3cdc #a0dc3c"
_ID_COLORS = np.array([ImageColor.getrgb(color) for color in _ID_PALETTE.split()], np.uint8)
_WHITE_ID_COLOR = (255, 225, 0)  # for 255, which often stands beside small ids
_BLUE = (30, 64, 175)
_ORANGE = (234, 88, 12)
_TINT = 0.2
_CONTOUR_SHARE = 0.06  # of a target's pixels, at most, are steep enough to start a contour
_DIFFERENCE_GAIN = 2.5
_VISIBLE_DIFFERENCE = 32


class Thumbnail(NamedTuple):
    pixels: np.ndarray  # uint8 RGB, with a longer side of `_SIDE`
    remark: str = ""  # how it differs from what a viewer shows
    full_size: str = ""
    regions: np.ndarray | None = None  # of a mask: each pixel's id or colour, and 0 for the background
    drawing: OpenedPicture | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]


def render_page(findings: Findings, headline: str, notes: list[str], listing: pd.DataFrame) -> str:
    found, copies = findings.problems, findings.copies
    by_kind = {kind: some for kind in KINDS if (some := [problem for problem in found if problem.kind == kind])}
    links = "".join(f'<a href="#{kind}"><b>{len(some):,}</b> {kind}</a>' for kind, some in by_kind.items())
    if copies:
        links += f'<a href="#copies">copies to note: {len(copies):,}</a>'
    first_sentence, _, rest = escaped(headline).partition(".")
    title = f'<h1 class="{"bad" if found else "ok"}">{first_sentence}. <small>{rest}</small></h1>'
    html = [_HEAD, f"<header>{title}<nav>{links}</nav>{html_notes(notes)}</header>"]

    def section(name: str, meaning: str, problems: list[Problem], shown: int) -> str:
        cards = "".join(map_in_order(lambda problem: _Card(findings, problem).html(), problems[:shown]))
        text = f'<h2 id="{name}">{name} <small>{meaning}</small></h2><div class="cards">{cards}</div>'
        if len(problems) > shown:
            text += f"<p>… and {len(problems) - shown:,} more.</p>"
        return f'<section class="{name}">{text}</section>'

    # The kinds take turns, so that a flood of one does not hide the others.
    turns = sorted((turn, kind) for kind, problems in by_kind.items() for turn in range(len(problems)))
    shares = Counter(kind for _, kind in turns[:_MAX_CARDS])
    html += [section(kind, KINDS[kind], problems, shares[kind]) for kind, problems in by_kind.items()]
    if copies:
        html.append(section("copies", "Altered copies within a split, which cleaning keeps", copies, _MAX_COPIES))
    if found:
        html.append(f"<details><summary>As a table</summary>{html_table(listing, _MAX_LISTED)}</details>")
    return "\n".join([*html, "</body></html>\n"])


class _Card:
    """One finding, with the pictures that a person needs to judge it. Those that cannot be read are left out."""

    def __init__(self, findings: Findings, problem: Problem) -> None:
        self._findings, self._table, self._problem = findings, findings.table, problem

    def html(self) -> str:
        row, column, kind, message, other_row, partner = self._problem
        table, body = self._table, self._path(row, column)
        if partner is not None:
            with suppress(SampleError):
                body += self._conflict(partner) if kind == "conflict" else self._mismatch(partner)
        elif other_row is not None:
            body = _grid(*(self._viewed(each, column, self._row_title(each), True) for each in (row, other_row)))
        else:
            others = [other for other in range(len(table.columns)) if other != column]
            shown = sorted([column, *others[: _MAX_COLUMNS - 1]])
            body += _grid(*(self._viewed(row, each, table.columns[each]) for each in shown))
        text = escaped(message)
        # Another of the row's problems may be the cause of this one.
        if other_kinds := {found.kind for found in self._findings.problems if found.row == row} - {kind}:
            links = ", ".join(f'<a href="#{other}">{other}</a>' for other in sorted(other_kinds))
            text += f" <small>This row is also under {links}.</small>"
        title = f"{self._row_title(row)}, {table.columns[column]}"
        return f"<article><h3>{escaped(title)}</h3><p>{text}</p>{body}</article>"

    def _viewed(self, row: int, column: int, title: str, with_path: bool = False) -> str:
        with suppress(SampleError):
            picture = _thumbnail(self._table.cell(row, column), may_be_mask=False)
            return _figure(
                title, picture, (row, column) == self._problem[:2], self._path(row, column) if with_path else ""
            )
        return ""

    def _mismatch(self, partner: int) -> str:
        table, (row, column, _, _, other_row, _) = self._table, self._problem
        target = self._target(row)
        picture, overlay = _with_overlay(table.cell(row, partner), target)
        html = self._path(row, partner, "with ") + _grid(
            _figure(table.columns[partner], picture),
            _figure(table.columns[column], target, blamed=True),
            _figure("Overlay", overlay),
        )
        if other_row is not None:
            html += f"<h4>Likely partner: {escaped(table.name_row(other_row))}</h4>{self._path(other_row, partner)}"
            with suppress(SampleError):
                picture, overlay = _with_overlay(table.cell(other_row, partner), target)
                html += _grid(
                    _figure(table.columns[partner], picture),
                    _figure(f"Its own {table.columns[column]}", self._target(other_row)),
                    _figure(f"With row {table.locate(row)[1]}'s {table.columns[column]}", overlay),
                )
        return html

    def _conflict(self, partner: int) -> str:
        table, (row, column, _, _, other_row, _) = self._table, self._problem
        assert other_row is not None
        target, other, cell = self._target(row), self._target(other_row), table.cell(row, partner)
        picture, overlay = _with_overlay(cell, target)
        return self._path(other_row, column, "and ") + _grid(
            _figure(table.columns[partner], picture),
            _figure(table.columns[column], target, blamed=True),
            _figure(f"The other {table.columns[column]}", other),
            _figure("Both targets", _disagreement(target, other)),
            _figure("Overlay", overlay),
            _figure("The other overlay", _with_overlay(cell, other)[1]),
        )

    def _target(self, row: int) -> Thumbnail:
        cell = self._table.cell(row, self._problem.column)
        return _as_drawing(cell) if self._problem.column in self._findings.drawings else _thumbnail(cell)

    def _row_title(self, row: int) -> str:
        return self._table.name_row(row).replace("row", "Row", 1)

    def _path(self, row: int, column: int, prefix: str = "") -> str:
        path = self._table.shown_path(row, column)
        return f"<code>{prefix}{escaped(path)}</code>" if path else ""


def _figure(title: str, picture: Thumbnail, blamed: bool = False, footer: str = "") -> str:
    file = io.BytesIO()
    Image.fromarray(picture.pixels).save(file, "JPEG", quality=85, subsampling=0)
    image = f'<img src="data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}" alt="">'
    legend = ", ".join(filter(None, (picture.full_size, picture.remark)))
    tag = '<figure class="blamed">' if blamed else "<figure>"
    return f"{tag}{image}<figcaption><b>{escaped(title)}</b> {escaped(legend)}{footer}</figcaption></figure>"


def _grid(*figures: str) -> str:
    return f'<div class="pictures">{"".join(figures)}</div>'


def _as_drawing(cell: Cell) -> Thumbnail:
    picture = cell.open()
    small = resize(picture.pixels, fitted(picture.pixels, _SIDE), "lines")
    return Thumbnail(small, full_size=f"{picture.height}×{picture.width}", drawing=picture)


def _thumbnail(cell: Cell, may_be_mask: bool = True) -> Thumbnail:
    """As a viewer shows it, but a mask has a colour for each id, and what would not show is spread out."""
    decoded = cell.decode()
    pixels, bands = colors_or_bands(decoded, cell.reader.bands)
    if not bands and decoded.pixels.shape[2] in (2, 4) and (pixels == pixels[0, 0]).all():
        pixels = prepare(decoded, PixelSettings(BANDS, background="0"))[..., -1:]  # white on transparent
    if may_be_mask and (mask := _of_mask(decoded, pixels)):
        return mask
    return _of_levels(pixels)


def _is_gray(pixels: np.ndarray) -> bool:
    return bool(np.array_equal(pixels[..., 0], pixels[..., -1], equal_nan=pixels.dtype.kind == "f"))


def _nearest(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return resize(np.atleast_3d(values), size, "nearest").reshape(*size, *values.shape[2:])


def _of_mask(decoded: Decoded, pixels: np.ndarray) -> Thumbnail | None:
    """None unless the picture has a few values, in flat regions."""
    height, width, depth = pixels.shape
    size = fitted(pixels, _SIDE)
    small = _nearest(pixels, size)
    painted = depth > 1 and not _is_gray(small)
    if decoded.palette is not None and decoded.orientation == 1:
        values, painted = _nearest(decoded.pixels[..., 0], size), False
    elif painted and depth == 3 and small.dtype == np.uint8:
        values = small @ np.array([1 << 16, 1 << 8, 1])
    elif painted:
        return None
    else:
        values = small[..., 0]
    present = np.unique(values)
    are_ids = len(present) <= _FEW_VALUES and np.array_equal(present, np.rint(present))
    if not are_ids or np.abs(present).max() > _LARGEST_ID:
        return None
    if (values[1:] == values[:-1]).sum() < _FLAT_SHARE * values[1:].size:
        return None
    if painted:
        return Thumbnail(small, "", f"{height}×{width}", values)
    ids = values.astype(np.int64)
    colors = _ID_COLORS[ids % len(_ID_COLORS)]
    colors[ids == 255] = _WHITE_ID_COLOR
    colors[ids == 0] = 0
    remark = f"ids {listed(present.astype(np.int64).tolist(), 6)}"
    return Thumbnail(colors, remark, f"{height}×{width}", ids)


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """Without a few outliers, such as the holes of a depth map, unless they are all that there is to see."""
    low, high = np.quantile(values[:: 1 + len(values) // _SAMPLED_VALUES], [0.005, 0.995], method="nearest").tolist()
    return (float(values.min()), float(values.max())) if low == high else (low, high)


def _of_levels(pixels: np.ndarray) -> Thumbnail:
    height, width, depth = pixels.shape
    remarks = [] if depth in (1, 3) else [f"mean of {depth} bands"]
    levels = pixels.astype(np.float32) if depth == 3 else np.dstack([pixels.mean(axis=2, dtype=np.float32)] * 3)
    finite = np.isfinite(levels)
    low, high = 0.0, float(white_level(pixels.dtype))
    if finite.any():
        least, most = _usual_range(levels[finite])
        is_deep_gray = pixels.dtype != np.uint8 and _is_gray(pixels)
        if least < most and (is_deep_gray or least < -0.01 or most > 1.01 * high or most < _DARK * high):
            low, high = least, most
            remarks.append(f"{low:,.5g} to {high:,.5g} spread from black to white")
    levels[~finite] = low
    small = (resized(levels, fitted(levels, _SIDE)).astype(np.float64) - low) / (high - low)
    return Thumbnail(cv2.convertScaleAbs(small.clip(0, 1), alpha=255), ", ".join(remarks), f"{height}×{width}")


def _with_overlay(cell: Cell, target: Thumbnail) -> tuple[Thumbnail, Thumbnail]:
    """An input, and the target laid on it in the way that suits its kind."""
    # Beside a mask or a drawing, a picture with a few flat tones is a render and no second mask.
    picture = _thumbnail(cell, may_be_mask=target.regions is None and target.drawing is None)
    if target.drawing is not None:
        return picture, _strokes_on_edges(cell.open(), target.drawing, target.size)
    if target.regions is not None:
        return picture, _regions(picture, target.regions, target.pixels)
    if picture.regions is not None:  # as in a set that goes from labels to photos
        return picture, _regions(target, picture.regions, picture.pixels)
    if _is_gray(picture.pixels) == _is_gray(target.pixels) and not picture.remark and not target.remark:
        return picture, _two_colors(picture, target)
    return picture, _contours(picture, target)


def _strokes_on_edges(render: OpenedPicture, drawing: OpenedPicture, size: tuple[int, int]) -> Thumbnail:
    """The strokes over a pale copy of the render: blue where they lie on its edges, and orange elsewhere."""
    ink = find_ink(drawing.pixels)
    canvas = _pale(resized(render.pixels, size))
    if ink.any():
        strokes = find_strokes(ink, min(thickness(ink), 8), max_points=None)
        threshold = 127 if size[0] > len(ink) else 0  # Enlarging blurs a thin stroke, and shrinking makes it faint.
        on_edge = Edges(render, ink.shape).under(strokes)
        for chosen, color in ((on_edge, _BLUE), (~on_edge, _ORANGE)):
            marks = np.zeros(ink.shape, np.uint8)
            marks[strokes.down[chosen], strokes.across[chosen]] = 255
            canvas[resized(marks, size) > threshold] = color
    return Thumbnail(canvas, "orange is off the edges")


def _disagreement(target: Thumbnail, other: Thumbnail) -> Thumbnail:
    """Where two targets of one picture disagree."""
    if target.regions is not None and other.regions is not None:
        differs = target.regions != _nearest(other.regions, target.size)
    else:
        differs = cv2.absdiff(target.pixels, resized(other.pixels, target.size)).max(axis=2) > _VISIBLE_DIFFERENCE
    canvas = _pale(target.pixels)
    canvas[differs] = _ORANGE
    return Thumbnail(canvas, "orange where they differ")


def _regions(picture: Thumbnail, regions: np.ndarray, colors: np.ndarray) -> Thumbnail:
    regions, colors = _nearest(regions, picture.size), _nearest(colors, picture.size)
    canvas = np.dstack([_gray(picture.pixels)] * 3)
    inside = regions != 0
    canvas[inside] = (1 - _TINT) * canvas[inside] + _TINT * colors[inside]
    around = np.lib.stride_tricks.sliding_window_view(np.pad(regions, 2, "edge"), (5, 5))
    outline = inside & (around != regions[..., None, None]).any(axis=(2, 3))
    canvas[outline] = colors[outline]
    return Thumbnail(canvas, "the mask in colour")


def _two_colors(picture: Thumbnail, target: Thumbnail) -> Thumbnail:
    """Two versions of one photo give gray, whatever their brightness and contrast."""
    first, second = (
        cv2.GaussianBlur(_gray(pixels).astype(np.float32), (0, 0), 1)
        for pixels in (picture.pixels, resized(target.pixels, picture.size))
    )
    first = (first - first.mean()) * second.std() / max(first.std(), 1) + second.mean()
    middle, apart = (first + second) / 2, _DIFFERENCE_GAIN * (second - first) / 2
    canvas = np.dstack([middle + apart, middle - apart, middle + apart]).clip(0, 255).astype(np.uint8)
    return Thumbnail(canvas, "green and magenta where they differ")


def _contours(picture: Thumbnail, target: Thumbnail) -> Thumbnail:
    levels = cv2.GaussianBlur(_gray(resized(target.pixels, picture.size)), (0, 0), 1.2)
    slope_x, slope_y = (cv2.Sobel(levels, cv2.CV_16S, *order) for order in ((1, 0), (0, 1)))
    steep = max(16, float(np.quantile(np.abs(slope_x) + np.abs(slope_y), 1 - _CONTOUR_SHARE)))
    canvas = np.dstack([_gray(picture.pixels)] * 3)
    contours = cv2.Canny(slope_x, slope_y, steep / 2, steep)
    canvas[cv2.dilate(contours, np.ones((2, 2), np.uint8)) > 0] = _ORANGE
    return Thumbnail(canvas, "the target's contours in orange")


def _gray(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def _pale(pixels: np.ndarray) -> np.ndarray:
    return np.dstack([_gray(pixels) // 2 + 128] * 3)
