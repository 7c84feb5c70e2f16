"""Pictures that a sequence would refuse, that are blank or not finite, or that disagree in size with their partner."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from ..errors import SampleError, listed, without_credentials
from ..fields import Image, Mask
from ..sources import refuse_other_proportions
from .columns import MASK_WORD
from .table import Findings, Problem, SplitTable, counted

_MIN_ROWS_BY_DESIGN = 3
_COMMON_COUNTS_AND_SHARES = ((_MIN_ROWS_BY_DESIGN, 0.05), (10, 0.01))
_NOT_FINITE_REMEDY = "They make a loss NaN, so replace them in a transform, or leave them out of the loss."

MAX_MASK_ENTROPY = 4.0  # in bits: sixteen ids that share a picture evenly
_TARGET_WORD = re.compile(r"depth|disparity|normal|mask|label|target", re.IGNORECASE)


def report_failures(table: SplitTable, ambiguous: list[Problem], failures: list[Problem], findings: Findings) -> None:
    """A refused picture is a bad row only where it is an exception. Otherwise the field needs mending, not the rows."""
    refused = defaultdict(list)
    for problem in sorted(failures):
        if problem.kind == "refused":
            refused[table.split_of_row[problem.row], problem.column].append(problem)
        else:
            findings.problems.append(problem)
    for problem in ambiguous:
        refused.pop((table.split_of_row[problem.row], problem.column), None)
        _report_ambiguous(table, problem, findings)
    for (split, column), problems in refused.items():
        count, rows, first = len(problems), np.diff(table.starts)[split], problems[0]
        if count < rows and count <= max(1, rows / 10) and table.readers[column].field is not None:
            findings.problems += problems
        else:
            message = f"A sequence refuses {count:,} of {rows:,} pictures, such as this. {first.message}"
            _report_ambiguous(table, Problem(first.row, column, "ambiguous", message), findings)


def _report_ambiguous(table: SplitTable, problem: Problem, findings: Findings, loads: bool = False) -> None:
    """Only a note if it `loads` as it is, or has no field and so may well be trained with the one that fits."""
    row, column = problem.row, problem.column
    if loads or table.readers[column].field is None:
        findings.notes.append(f"Column {table.columns[column]!r}, {table.name_row(row)}: {problem.message}")
    else:
        findings.problems.append(problem)


def find_blanks(table: SplitTable, files: np.ndarray, findings: Findings) -> None:
    """A mask with no object is a negative example where that is common, and gets a note."""
    for column, name in enumerate(table.columns):
        blank = files["blank"][:, column]
        if blank.any() and _holds_masks(table, files, column):
            common = _where_common(table, files, column)
            if common.any():
                findings.notes.append(
                    f"Column {name!r} has {counted(common.sum(), 'empty mask')} in {len(table):,} rows. "
                    "They are common enough to be meant, as for pictures with no object or defect, and are kept."
                )
            blank = blank & ~common
        for row in np.flatnonzero(blank).tolist():
            message = "Every pixel is the same. Export it again, or drop the row."
            findings.problems.append(Problem(row, column, "blank", message))


def _holds_masks(table: SplitTable, files: np.ndarray, column: int) -> bool:
    reader = table.readers[column]
    if isinstance(reader.field, Mask):
        return True
    named_so = bool(MASK_WORD.search(str(reader.name)))
    usable = files["usable"][:, column]
    if not usable.any():
        return named_so or (column > 0 and not files["signature"][:, column].any())
    if usual_fact(files, "entropy", column) > MAX_MASK_ENTROPY:
        return False
    if named_so:
        return True
    corners = files["signature"][:, column, 0, 0]
    lines_on_paper = usual_fact(files, "thickness", column) <= 1 and np.median(corners[usable]) > 127
    return column != subject_column(table.columns, files, []) and not lines_on_paper


def _where_common(table: SplitTable, files: np.ndarray, column: int) -> np.ndarray:
    """The empty masks that are common in their column, or else the rule in their split, class or folder."""
    blank = files["blank"][:, column]
    if any(blank.sum() >= max(count, share * len(blank)) for count, share in _COMMON_COUNTS_AND_SHARES):
        return np.array(blank)
    paths = (table.path(row, column) or "" for row in range(len(table)))
    folders = pd.Series([path.replace("\\", "/").rpartition("/")[0] for path in paths], dtype=object)
    groupings = [table.split_of_row, pd.factorize(folders)[0]]
    if (classes := table.codes_like("Class")) is not None:
        groupings.append(classes)
    common = np.zeros_like(blank)
    for groups in groupings:
        counts = np.bincount(groups, blank)
        is_rule = (counts >= _MIN_ROWS_BY_DESIGN) & (2 * counts > np.bincount(groups))
        common |= blank & is_rule[groups]
    return common


def find_not_finite(table: SplitTable, files: np.ndarray, findings: Findings) -> None:
    """Gaps in most pictures of a column are the set's design, as in depth maps, and get a note."""
    for column, name in enumerate(table.columns):
        counts = files["not_finite"][:, column]
        rows = np.flatnonzero(counts).tolist()
        if len(rows) >= _MIN_ROWS_BY_DESIGN and 2 * len(rows) > len(table):
            examples = listed(table.path(row, column) or table.name_row(row) for row in rows)
            findings.notes.append(
                f"Column {name!r} has NaN or infinity in {len(rows):,} of {len(table):,} pictures: "
                f"{without_credentials(examples)}. {_NOT_FINITE_REMEDY}"
            )
            continue
        for row in rows:
            message = f"It has NaN or infinity in {counted(counts[row], 'value')}. {_NOT_FINITE_REMEDY}"
            findings.problems.append(Problem(row, column, "not_finite", message))


def find_odd_sizes(table: SplitTable, files: np.ndarray, findings: Findings) -> None:
    """Sizes may vary from row to row. Only partners of other proportions are a problem."""
    sizes = np.stack([files["height"], files["width"]], axis=-1)  # by row, column and axis
    read = files["height"] > 0
    rows_of_that_size = np.zeros(read.shape, int)
    for column in range(len(table.columns)):
        rows = np.flatnonzero(read[:, column])
        _, inverse, counts = np.unique(sizes[rows, column], axis=0, return_inverse=True, return_counts=True)
        rows_of_that_size[rows, column] = counts[inverse.ravel()]

    odd = np.zeros_like(read)
    for column in range(1, len(table.columns)):
        rows = np.flatnonzero(read[:, 0] & read[:, column])
        first, second = sizes[rows, 0], sizes[rows, column]
        remedies = _remedies_for_proportions(table, column, first, second)
        disagreeing = remedies != ""
        differing = np.count_nonzero((first != second).any(axis=1) & ~disagreeing)
        if differing:
            findings.notes.append(
                f"Columns {table.columns[0]!r} and {table.columns[column]!r} differ in size in {differing:,} of "
                f"{len(rows):,} rows. Pass size= when loading if they should be equal."
            )
        if _is_by_design(first, second, disagreeing):
            message = (
                f"A sequence with size= refuses {disagreeing.sum():,} of {len(rows):,} rows, such as this. "
                f"{remedies[disagreeing][0]}"
            )
            problem = Problem(int(rows[disagreeing][0]), column, "ambiguous", message)
            _report_ambiguous(table, problem, findings, loads=_is_one_size(first) and _is_one_size(second))
            continue
        for row in rows[disagreeing].tolist():
            blamed, partner = column, 0
            if rows_of_that_size[row, column] >= max(_MIN_ROWS_BY_DESIGN, rows_of_that_size[row, 0] + 1):
                blamed, partner = 0, column
            if odd[row, blamed]:
                continue
            odd[row, blamed] = True
            own, other = ("{}×{}".format(*size) for size in sizes[row, [blamed, partner]])
            message = (
                f"It is {own} pixels (height×width), but its partner in {table.columns[partner]!r} is {other}. "
                "Export it again to match, or pass exif=False to its field if only one has an EXIF turn."
            )
            findings.problems.append(Problem(row, blamed, "size", message))

    for column, name in enumerate(table.columns):
        distinct = len(np.unique(sizes[read[:, column] & ~odd[:, column], column], axis=0))
        if distinct > 1:
            findings.notes.append(f"Column {name!r} has {distinct:,} sizes. Pass size= when loading.")


def _remedies_for_proportions(table: SplitTable, column: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of sizes, why a sequence that resizes them would refuse it, or no text."""
    fields = [table.readers[position].field for position in (0, column)]
    distinct, inverse = np.unique(np.hstack([first, second]), axis=0, return_inverse=True)
    remedies = np.full(len(distinct), "", object)
    # The sizes are those of whole files, which say nothing of a field that takes a half.
    if not any(field is not None and (field.size or field.part) for field in fields):
        pair = [Image(str(table.columns[0]), name="first"), Image(str(table.columns[column]), name="second")]
        settings = {field.name: field.pixel_settings(1, "stretch") for field in pair}
        for index, sides in enumerate(distinct.tolist()):
            try:
                refuse_other_proportions(pair, settings, {"first": tuple(sides[:2]), "second": tuple(sides[2:])})
            except SampleError as error:
                remedies[index] = f"It {error.cause}. {error.remedy}"
    return remedies[inverse.ravel()]


def _is_by_design(first: np.ndarray, second: np.ndarray, disagreeing: np.ndarray) -> bool:
    """Whether other proportions are the rule, or come from one column that was brought to one size."""
    if 2 * disagreeing.sum() > len(first):
        return True
    if disagreeing.sum() < max(_MIN_ROWS_BY_DESIGN, len(first) / 20):
        return False
    return (_is_one_size(first) or _is_one_size(second)) and bool((first != second).any(axis=1).all())


def _is_one_size(sizes: np.ndarray) -> bool:
    return bool((sizes == sizes[0]).all())


def subject_column(names: list[str], files: np.ndarray, drawings: list[int]) -> int:
    """The column of renders or photos. Masks and drawings, which hold less, may repeat with good reason."""

    def rank(column: int) -> tuple[bool, bool, float]:
        entropy = usual_fact(files, "entropy", column)
        # A depth map can have more varied levels than its photo.
        is_photo = entropy > MAX_MASK_ENTROPY and not _TARGET_WORD.search(str(names[column]))
        return column not in drawings, is_photo, entropy

    return max(range(len(names)), key=rank)


def usual_fact(files: np.ndarray, fact: str, column: int) -> float:
    """The median of a field of `FILE_DTYPE` over the usable pictures of a column, or 0 if it has none."""
    values = files[fact][files["usable"][:, column], column]
    return float(np.median(values)) if len(values) else 0.0
