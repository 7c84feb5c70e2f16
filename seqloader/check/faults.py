"""Pictures that a sequence would refuse, that are blank or not finite, or that disagree in size with their partner."""

import re
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from ..errors import SampleError, listed
from ..fields import Image, Mask
from ..images.settings import Size
from ..sources import refuse_other_proportions
from .columns import MASK_WORD
from .table import Findings, Problem, SplitTable, counted

MAX_MASK_ENTROPY = 4.0  # in bits: sixteen ids that share a picture evenly
_TARGET_WORD = re.compile(r"depth|disparity|normal|mask|label|target", re.IGNORECASE)
_MIN_ROWS_BY_DESIGN = 3
_COMMON_COUNTS_AND_SHARES = ((_MIN_ROWS_BY_DESIGN, 0.05), (10, 0.01))


def report_failures(findings: Findings, ambiguous: list[Problem], failures: list[Problem]) -> None:
    """A refused picture is a bad row only where it is an exception. Otherwise the field needs mending, not the rows."""
    table, refused = findings.table, defaultdict(list)
    for problem in sorted(failures):
        if problem.kind == "refused":
            refused[table.split_of_row[problem.row], problem.column].append(problem)
        else:
            findings.problems.append(problem)
    for row, column, _, message, *_ in ambiguous:
        refused.pop((table.split_of_row[row], column), None)
        _report_ambiguous(findings, row, column, message)
    for (split, column), problems in refused.items():
        count, rows = len(problems), len(table.splits[split])
        if count < rows and count <= max(1, rows / 10) and table.readers[column].field:
            findings.problems += problems
        else:
            message = f"A sequence refuses {count:,} of {rows:,} pictures, such as this. {problems[0].message}"
            _report_ambiguous(findings, problems[0].row, column, message)


def _report_ambiguous(findings: Findings, row: int, column: int, message: str, loads: bool = False) -> None:
    """Only a note if it `loads` as it is, or has no field and so may well be trained with the one that fits."""
    table = findings.table
    if loads or not table.readers[column].field:
        findings.notes.append(f"Column {table.columns[column]!r}, {table.name_row(row)}: {message}")
    else:
        findings.add(row, column, "ambiguous", message)


def find_blanks(findings: Findings) -> None:
    """A mask with no object is a negative example where that is common, and gets a note."""
    for column, blank in enumerate(findings.files["blank"].T):
        if blank.any() and _holds_masks(findings, column):
            common = _where_common(findings.table, blank, column)
            if common.any():
                findings.note(
                    column,
                    f"has {counted(common.sum(), 'empty mask')} in {len(blank):,} rows. "
                    "They are common enough to be meant, as for pictures with no object or defect, and are kept.",
                )
            blank = blank & ~common
        for row in np.flatnonzero(blank).tolist():
            findings.add(row, column, "blank", "Every pixel is the same. Export it again, or drop the row.")


def _holds_masks(findings: Findings, column: int) -> bool:
    reader, files = findings.table.readers[column], findings.files[:, column]
    if isinstance(reader.field, Mask):
        return True
    if findings.usual("entropy", column) > MAX_MASK_ENTROPY:
        return False
    if MASK_WORD.search(str(reader.name)):
        return True
    if not files["usable"].any():
        return column > 0 and not files["signature"].any()
    paper = np.median(files["signature"][files["usable"], 0, 0])
    lines_on_paper = findings.usual("thickness", column) <= 1 and paper > 127
    return column != subject_column(findings) and not lines_on_paper


def _where_common(table: SplitTable, blank: np.ndarray, column: int) -> np.ndarray:
    """The empty masks that are common in their column, or else the rule in their split, class or folder."""
    if any(blank.sum() >= max(count, share * len(blank)) for count, share in _COMMON_COUNTS_AND_SHARES):
        return blank
    folders = [table.path(row, column).replace("\\", "/").rpartition("/")[0] for row in range(len(table))]
    common = np.zeros_like(blank)
    for groups in (table.split_of_row, pd.factorize(np.array(folders, object))[0], table.codes_like("Class")):
        if groups is not None:
            counts = np.bincount(groups, blank)
            is_rule = (counts >= _MIN_ROWS_BY_DESIGN) & (2 * counts > np.bincount(groups))
            common |= blank & is_rule[groups]
    return common


def find_not_finite(findings: Findings) -> None:
    """Gaps in most pictures of a column are the set's design, as in depth maps, and get a note."""
    table = findings.table
    remedy = "They make a loss NaN, so replace them in a transform, or leave them out of the loss."
    for column, counts in enumerate(findings.files["not_finite"].T):
        rows = np.flatnonzero(counts).tolist()
        if len(rows) >= _MIN_ROWS_BY_DESIGN and 2 * len(rows) > len(table):
            examples = listed(table.shown_path(row, column) or table.name_row(row) for row in rows)
            findings.note(
                column, f"has NaN or infinity in {len(rows):,} of {len(table):,} pictures: {examples}. {remedy}"
            )
            continue
        for row in rows:
            message = f"It has NaN or infinity in {counted(counts[row], 'value')}. {remedy}"
            findings.add(row, column, "not_finite", message)


def find_odd_sizes(findings: Findings) -> None:
    """Sizes may vary from row to row. Only partners of other proportions are a problem."""
    names = findings.table.columns
    sizes = findings.files[["height", "width"]].T.tolist()  # by column and row
    counts = [Counter(filter(all, column)) for column in sizes]
    odd: list[dict[int, Size]] = [{} for _ in names]
    for column in range(1, len(names)):
        for row in _rows_of_other_proportions(findings, column, sizes[0], sizes[column]):
            blamed, partner = column, 0
            if counts[column][sizes[column][row]] >= max(_MIN_ROWS_BY_DESIGN, counts[0][sizes[0][row]] + 1):
                blamed, partner = 0, column
            if row not in odd[blamed]:
                odd[blamed][row] = sizes[blamed][row]
                own, other = ("{}×{}".format(*sizes[side][row]) for side in (blamed, partner))
                message = (
                    f"It is {own} pixels (height×width), but its partner in {names[partner]!r} is {other}. "
                    "Export it again to match, or pass exif=False to its field if only one has an EXIF turn."
                )
                findings.add(row, blamed, "size", message)
    for column, count in enumerate(counts):
        if (distinct := len(count - Counter(odd[column].values()))) > 1:
            findings.note(column, f"has {distinct:,} sizes. Pass size= when loading.")


def _rows_of_other_proportions(findings: Findings, column: int, first: list[Size], second: list[Size]) -> list[int]:
    """From the sizes of the first column and of `column`. Where they differ by design, it says so and gives none."""
    table = findings.table
    pairs = {row: pair for row, pair in enumerate(zip(first, second, strict=True)) if all(pair[0] + pair[1])}
    refusals = {pair: _refusal(table, column, pair) for pair in set(pairs.values())}
    refused = [row for row, pair in pairs.items() if refusals[pair]]
    differing = sum(own != other for own, other in pairs.values())
    if differing > len(refused):
        findings.notes.append(
            f"Columns {table.columns[0]!r} and {table.columns[column]!r} differ in size in "
            f"{differing - len(refused):,} of {len(pairs):,} rows. Pass size= when loading if they should be equal."
        )
    have_one_size = [len(set(side)) == 1 for side in zip(*refusals, strict=True)]
    one_was_resized = any(have_one_size) and differing == len(pairs)
    are_common = len(refused) >= max(_MIN_ROWS_BY_DESIGN, len(pairs) / 20)
    if 2 * len(refused) > len(pairs) or (one_was_resized and are_common):
        reason = refusals[pairs[refused[0]]]
        message = f"A sequence with size= refuses {len(refused):,} of {len(pairs):,} rows, such as this. {reason}"
        _report_ambiguous(findings, refused[0], column, message, loads=all(have_one_size))
        return []
    return refused


def _refusal(table: SplitTable, column: int, sizes: tuple[Size, Size]) -> str:
    """Why a sequence that resizes a pair of these sizes would refuse it, or no text."""
    fields = table.readers[0].field, table.readers[column].field
    # The sizes are those of whole files, which say nothing of a field that takes a half.
    if sizes[0] == sizes[1] or any(field and (field.size or field.part) for field in fields):
        return ""
    pair = [Image(str(table.columns[0]), name="first"), Image(str(table.columns[column]), name="second")]
    settings = {field.name: field.pixel_settings(1, "stretch") for field in pair}
    try:
        refuse_other_proportions(pair, settings, dict(zip(settings, sizes, strict=True)))
    except SampleError as error:
        return f"It {error.cause}. {error.remedy}"
    return ""


def subject_column(findings: Findings) -> int:
    """The column of renders or photos. Masks and drawings, which hold less, may repeat with good reason."""

    def rank(column: int) -> tuple[bool, bool, float]:
        entropy = findings.usual("entropy", column)
        # A depth map can have more varied levels than its photo.
        is_photo = entropy > MAX_MASK_ENTROPY and not _TARGET_WORD.search(str(findings.table.columns[column]))
        return column not in findings.drawings, is_photo, entropy

    return max(range(len(findings.table.columns)), key=rank)
