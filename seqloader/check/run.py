"""Measure every row, then judge each against the whole set."""

from __future__ import annotations

from concurrent.futures import Executor
from types import EllipsisType

from threadpoolctl import threadpool_limits

from ..manifest import Columns, column_like, column_list, part_columns, warn_of_repeated_names
from .columns import PictureColumns
from .findings import Findings
from .pairs.find import find_mismatches
from .repeats.find import find_repeats
from .report import Report
from .sizes import find_odd_sizes
from .survey import survey
from .table import Manifests, Table
from .values import find_blanks, find_not_finite


def check_manifest(
    df: Manifests,
    *,
    columns: PictureColumns = None,
    group: Columns | EllipsisType = ...,
    executor: Executor | None = None,
    progress: bool = True,
) -> Report:
    """Read every picture of a manifest, and report all that is wrong.

    Args:
        df: This is a DataFrame, or a folder that `write_shards` wrote. Several splits may come as a dict, list or
            tuple, and are then also checked for leaks.
        columns: These are the picture columns, as names or as `Image` and `Mask` fields, whose `read=` and "bands"
            then apply. By default they are detected.
        group: These columns name a part, as in `split_manifest`. Rows that agree in them are its views.
        executor: This `Executor` runs the work, with the same result. By default there is a thread for each core.
        progress: If true, a progress bar is shown.

    Raises:
        StorageError: a disk or server failed. A bad file is no error, but a problem in the report.
    """
    table = Table(df, columns, executor, progress)
    if group is ...:
        group_by = part_columns(table.first)
        if column_like(table.splits[table.names[0]], "Name") is None and not all(map(table.has_column, group_by)):
            group_by = []  # Only some of the splits are in the default layout.
        if not group_by and len(table.names) > 1:
            warn_of_repeated_names(table.cells(table.readers[0].name).to_frame(), table.split_of_row)
    else:
        group_by = column_list(group)
    parts = table.codes(group_by)
    guess_parts = group is ... and not group_by

    # Each core has a picture to work on already, and BLAS's own threads would only spin.
    with threadpool_limits(1, "blas"):
        measured, input_column = survey(table, parts)
        files = measured.files
        findings = Findings(measured.failures)
        find_blanks(table, files, findings)
        find_not_finite(table, files, findings)
        find_odd_sizes(table, files, findings)
        drawings = find_mismatches(table, measured, input_column, findings)
        find_repeats(table, files, input_column, drawings, parts, findings, guess_parts=guess_parts)
    return Report(table, findings, drawings)
