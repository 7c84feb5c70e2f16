"""`check_manifest`, which measures every row and then judges each against the whole set, and its `Report`."""

from collections import Counter
from concurrent.futures import Executor
from dataclasses import replace
from types import EllipsisType
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .. import storage
from ..errors import without_credentials
from ..manifest import Columns, named_parts, part_codes
from ..text import escaped, html_notes, html_table, json_records, printable
from .faults import find_blanks, find_not_finite, find_odd_sizes, report_failures
from .mismatches import find_mismatches
from .page import KINDS, render_page
from .repeats import find_repeats
from .survey import survey
from .table import Findings, Manifests, PictureColumns, SplitTable, counted

_JSON_VERSION = 1
_EXAMPLES_OF_A_KIND = 3
_ROWS_IN_JUPYTER = 50


def check_manifest(
    df: Manifests,
    *,
    columns: PictureColumns = None,
    group: Columns | EllipsisType = ...,
    executor: Executor | None = None,
    progress: bool = True,
) -> "Report":
    """Read every picture of a manifest, and report all that is wrong.

    Args:
        df: A DataFrame, or a folder that `write_shards` wrote. Several splits may come as a dict, list or tuple,
            and are then also checked for leaks.
        columns: The picture columns, as names or as `Image` and `Mask` fields, inputs first. What a sequence would
            refuse with those fields is a problem. By default they are detected.
        group: What names a part, as in `split_manifest`. Several splits need it where the parts are in doubt.
        executor: An `Executor` that runs the work, with the same result. By default there is a thread for each core.
        progress: Whether to show a progress bar.

    Raises:
        StorageError: a disk or server failed. A bad file is no error, but a problem in the report.
    """
    table = SplitTable(df, columns, executor, progress)
    # Parts in doubt matter only for leaks. Within a split, only those that are named make rows views of each other.
    together = part_codes(table.splits, group) if len(table.splits) > 1 else None
    parts = _named_parts(table, group)
    guess_parts = group is ... and len(np.unique(parts)) == len(parts)
    ambiguous = table.learn_columns(has_targets=True)

    # Each core has a picture to work on already, and BLAS's own threads would only spin.
    with threadpool_limits(1, "blas"):
        measured = survey(table, parts)
        findings = Findings(table, measured.files)
        report_failures(findings, ambiguous, measured.failures)
        find_blanks(findings)
        find_not_finite(findings)
        find_odd_sizes(findings)
        find_mismatches(findings, measured)
        find_repeats(findings, measured.pairing.input_column, parts, together, guess_parts)
    return Report(findings)


def _named_parts(table: SplitTable, group: Columns | EllipsisType) -> np.ndarray:
    """A number for each row, in the manifest's order, which the views of one part in one split share."""
    parts = np.arange(len(table))
    for df, start in zip(table.splits, table.starts, strict=False):
        if (codes := named_parts(df, group)) is not None:
            parts[start : start + len(df)] = start + pd.factorize(codes)[0]
    return parts


class Report:
    """The problems of a manifest. `check_manifest` makes it.

    Attributes:
        problems: a DataFrame with `row` (a position), `column`, `path`, `kind` and `message`, and before them
            `split` if there were several.
        notes: what is worth knowing but is no problem.
    """

    def __init__(self, findings: Findings) -> None:
        found = sorted(findings.problems, key=lambda problem: problem[:2])
        self._found = [problem._replace(message=without_credentials(problem.message)) for problem in found]
        # The facts about each picture take a kilobyte, and are no longer needed.
        self._findings, self._table = replace(findings, problems=self._found, files=np.empty(0)), findings.table
        self._bad = findings.bad_rows()
        self._conflict_rows = len({each.row for each in self._found if each.kind == "conflict"} - self._bad)
        self.notes: list[str] = [*self._table.notes, *findings.notes]
        self.problems: pd.DataFrame = self._as_frame()

    @property
    def ok(self) -> bool:
        """Whether there is no problem."""
        return not self._found

    def clean(self) -> Any:
        """The manifest or splits without the bad rows, in the container that was given.

        A row whose only problem is a `conflict` or an `ambiguous` column stays, since only a person can settle those.
        """
        return self._table.without(self._bad)

    def save(self, path: storage.PathLike) -> None:
        """Write one HTML page that needs no other file. The pictures on it are read again.

        Args:
            path: The file or URL to write.
        """
        page = render_page(self._findings, self._headline(), self.notes, self._as_frame())
        storage.write_bytes(storage.absolute(path), page.encode())

    def to_dict(self) -> dict[str, Any]:
        """The whole report, in values that `json.dumps` takes."""
        return {
            "version": _JSON_VERSION,
            "ok": self.ok,
            "rows": len(self._table),
            "bad_rows": len(self._bad),
            "conflict_rows": self._conflict_rows,
            "counts": self._counts(),
            "notes": list(self.notes),
            "problems": json_records(self.problems),
        }

    def __repr__(self) -> str:
        lines = [self._headline()]
        for kind, count in self._counts().items():
            lines.append(f"  {kind}: {count:,}")
            for problem in [found for found in self._found if found.kind == kind][:_EXAMPLES_OF_A_KIND]:
                path = self._table.shown_path(problem.row, problem.column)
                where = f"{self._table.name_row(problem.row)}, column {self._table.columns[problem.column]!r}"
                if path:
                    where += f", {path}"
                lines.append(f"    {where}: {problem.message}")
            if count > _EXAMPLES_OF_A_KIND:
                lines.append(f"    and {count - _EXAMPLES_OF_A_KIND:,} more")
        lines += [f"Note: {note}" for note in self.notes]
        return printable("\n".join(map(without_credentials, lines)))

    def _repr_html_(self) -> str:
        table = "" if self.ok else html_table(self.problems, _ROWS_IN_JUPYTER)
        return f"<div><p><strong>{escaped(self._headline())}</strong></p>{table}{html_notes(self.notes)}</div>"

    def _headline(self) -> str:
        rows = counted(len(self._table), "row")
        if self.ok:
            return f"No problems in {rows}."
        affected = len({problem.row for problem in self._found})
        headline = f"{counted(len(self._found), 'problem')} in {affected:,} of {rows}."
        if self._conflict_rows:
            kept = counted(self._conflict_rows, "row")
            headline += f" Cleaning keeps {kept} with only a conflict, for you to settle."
        if "ambiguous" in self._counts():
            headline += " Cleaning cannot mend an ambiguous column, and keeps its rows."
        return headline

    def _counts(self) -> dict[str, int]:
        counts = Counter(problem.kind for problem in self._found)
        return {kind: counts[kind] for kind in KINDS if counts[kind]}

    def _as_frame(self) -> pd.DataFrame:
        table = self._table
        rows = [
            (*table.locate(row), table.columns[column], table.shown_path(row, column), kind, message)
            for row, column, kind, message, *_ in self._found
        ]
        # As objects, since Arrow cannot hold a file name that is not valid UTF-8.
        frame = pd.DataFrame(rows, columns=["split", "row", "column", "path", "kind", "message"], dtype=object)
        frame["row"] = frame["row"].astype(np.int64)
        return frame.drop(columns="split") if len(table.names) == 1 else frame
