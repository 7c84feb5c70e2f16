"""What `check_manifest` returns."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from .. import storage
from ..errors import without_credentials
from ..text import escaped, html_notes, html_table, json_records, printable
from .findings import KINDS, Findings, counted
from .page.render import render_page
from .table import Table

_JSON_VERSION = 1
_EXAMPLES_OF_A_KIND = 3
_ROWS_IN_JUPYTER = 50


class Report:
    """The problems of a manifest. `check_manifest` makes it.

    Attributes:
        problems: a DataFrame with `row` (a position), `column`, `path`, `kind` and `message`, and before them
            `split` if there were several.
        notes: what is worth knowing but is no problem.
    """

    def __init__(self, table: Table, findings: Findings, drawing_columns: list[int]) -> None:
        self._table, self._drawing_columns = table, drawing_columns
        self._found = sorted(findings.problems, key=lambda problem: (problem.row, problem.column))
        self._copies = sorted(findings.copies, key=lambda copy: copy.row)
        self._bad = np.zeros(len(table), bool)
        self._bad[[problem.row for problem in self._found if problem.kind != "conflict"]] = True
        self._conflict_rows = len({problem.row for problem in self._found if not self._bad[problem.row]})
        self.notes: list[str] = [*table.notes, *findings.notes]
        self.problems: pd.DataFrame = self._as_frame()

    @property
    def ok(self) -> bool:
        """Whether there is no problem."""
        return not self._found

    def clean(self) -> Any:
        """The manifest or splits without the bad rows, in the container that was given.

        A row whose only problem is a `conflict` stays, since only a person can tell which target is right.
        """
        return self._table.select(~self._bad)

    def save(self, path: storage.PathLike) -> None:
        """Write one HTML page that needs no other file. The pictures on it are read again.

        Args:
            path: This is the file or URL to write.
        """
        page = render_page(
            self._table,
            self._found,
            self._copies,
            self._drawing_columns,
            self._headline(),
            self.notes,
            self._as_frame(),
        )
        storage.write_bytes(storage.absolute(path), page.encode())

    def to_dict(self) -> dict[str, Any]:
        """The whole report, in values that `json.dumps` takes."""
        return {
            "version": _JSON_VERSION,
            "ok": self.ok,
            "rows": len(self._table),
            "bad_rows": int(self._bad.sum()),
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
                path = self._table.path(problem.row, problem.column)
                where = f"{self._table.name_row(problem.row)}, column {self._table.columns[problem.column]!r}"
                if path:
                    where += f", {path}"
                lines.append(f"    {where}: {problem.message}")
            if count > _EXAMPLES_OF_A_KIND:
                lines.append(f"    and {count - _EXAMPLES_OF_A_KIND:,} more")
        lines += [f"Note: {note}" for note in self.notes]
        return printable("\n".join(map(without_credentials, lines)))

    def _repr_html_(self) -> str:
        table = ""
        if not self.ok:
            table = html_table(self.problems, _ROWS_IN_JUPYTER)
        return f"<div><p><strong>{escaped(self._headline())}</strong></p>{table}{html_notes(self.notes)}</div>"

    def _headline(self) -> str:
        rows = counted(len(self._table), "row")
        if self.ok:
            return f"No problems in {rows}."
        headline = f"{counted(len(self._found), 'problem')} in {self._bad.sum() + self._conflict_rows:,} of {rows}."
        if self._conflict_rows:
            headline += (
                f" Cleaning keeps {counted(self._conflict_rows, 'row')} with only a conflict, for you to settle."
            )
        return headline

    def _counts(self) -> dict[str, int]:
        counts = Counter(problem.kind for problem in self._found)
        return {kind: counts[kind] for kind in KINDS if counts[kind]}

    def _as_frame(self) -> pd.DataFrame:
        table = self._table
        rows = [
            (
                *table.locate(problem.row),
                table.columns[problem.column],
                without_credentials(table.path(problem.row, problem.column) or ""),
                problem.kind,
                without_credentials(problem.message),
            )
            for problem in self._found
        ]
        # As objects, since Arrow cannot hold a file name that is not valid UTF-8.
        frame = pd.DataFrame(rows, columns=["split", "row", "column", "path", "kind", "message"], dtype=object)
        frame["row"] = frame["row"].astype(np.int64)
        if len(table.names) == 1:
            return frame.drop(columns="split")
        return frame
