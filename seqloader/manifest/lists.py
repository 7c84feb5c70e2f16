"""Plain lists of paths, with spaces between their columns or no header. Only the files can show what they mean."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from statistics import mode

from .columns import mostly
from .names import IMAGE_SUFFIXES, has_image_suffix, is_array_file

FindsFiles = Callable[[list[str]], bool]  # whether any of a sample of these cells leads to a file

_PATH_END = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?:\s+|$)", re.IGNORECASE)


def _at_spaces(line: str) -> list[str]:
    return next(csv.reader([line.strip().replace("\t", " ")], delimiter=" ", skipinitialspace=True))


def _after_paths(line: str) -> list[str]:
    """A path ends with its suffix, so it may have spaces of its own."""
    *pieces, rest = _PATH_END.split(line.strip())
    return [stem + suffix for stem, suffix in zip(pieces[::2], pieces[1::2], strict=True)] + _at_spaces(rest)


def _picture_columns(rows: list[list[str]]) -> dict[int, list[str]]:
    columns = (list(filter(None, cells)) for cells in zip_longest(*rows))
    return {
        position: cells
        for position, cells in enumerate(columns)
        if mostly([has_image_suffix(cell) or is_array_file(cell) for cell in cells])
    }


def with_tabs(sample: list[str], lines: list[str], finds_files: FindsFiles) -> list[str] | None:
    """`lines` with tabs between their columns, or None unless cutting the `sample` at spaces gives existing files."""
    sample = [line.strip() for line in sample if not line.startswith("# ")]
    for split in (_after_paths, _at_spaces):
        rows = [row for row in map(split, sample) if any(map(has_image_suffix, row))]
        columns = _picture_columns(rows)
        if columns and all(map(finds_files, columns.values())):
            width = mode(map(len, rows))
            return list(_tabbed(lines, split, width)) if width > 1 else None
    return None


def _tabbed(lines: list[str], split: Callable[[str], list[str]], width: int) -> Iterator[str]:
    """Titles and comments become blank lines, so that errors still name the right line."""
    has_begun = False
    for line in lines:
        cells = split(line.removeprefix("\ufeff").removeprefix("# "))
        has_path = any(map(has_image_suffix, cells))
        if line.startswith("# ") and (has_begun or has_path):
            cells = []
        elif has_path:
            has_begun = True
        elif not has_begun and len(cells) != width:
            cells = []
        yield "\t".join(cells) + "\n"


def header_for(rows: list[list[str]], finds_files: FindsFiles) -> list[str] | None:
    """Names for the columns of rows that have no header, or None unless their first pictures exist."""
    pictures = _picture_columns(rows)
    if not pictures or not finds_files(pictures[min(pictures)]):
        return None
    width = mode(map(len, rows))
    names = dict(zip(pictures, ("Image", "Target"), strict=False))
    if width == len(pictures) + 1 and width - 1 not in pictures:
        names[width - 1] = "Label"
    return [names.get(position, f"Column {position + 1}") for position in range(width)]
