"""What a sequence would take each column to mean, and what it would refuse."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..errors import ConfigError, SampleError
from ..fields import Image, Mask, Picture
from ..images import Decoded, PixelSettings
from ..sources import learned, surveyed_rows
from .columns import ColumnReader
from .table import Findings, Problem, SplitTable


def learn_columns(table: SplitTable, has_targets: bool) -> list[Problem]:
    """Give the table readers that know their columns, and return what is ambiguous.

    Each split is learned alone, as its own sequence would. With `has_targets`, all columns but the first are those.
    """
    ambiguous = []
    for split, readers in enumerate(table.readers_by_split):
        for column in range(len(readers)):
            role = "target" if has_targets and column else "input"
            try:
                readers[column] = _learned_reader(table, split, column, role)
            except ConfigError as error:
                ambiguous.append(Problem(int(table.starts[split]), column, "ambiguous", str(error)))
    return ambiguous


def _learned_reader(table: SplitTable, split: int, column: int, role: str) -> ColumnReader:
    reader = table.readers_by_split[split][column]
    if shards := table.shards[split]:
        assert reader.packed is not None
        return reader._replace(packed=shards.learned_column(reader.packed, role))
    field = reader.field or Image(str(reader.name))
    if not isinstance(field, Mask):
        reader = reader._replace(settings=learned_settings(field, sample(table, split, column), role))
    if reader.mask is not None:
        reader = reader._replace(mask_settings=learned_settings(reader.mask, sample(table, split, column), role))
    return reader


def learned_settings(field: Picture, pictures: Iterator[Decoded], role: str) -> PixelSettings:
    """How a sequence would read the column with that field, at each picture's own size."""
    return replace(learned(field, pictures, role).pixel_settings(None, "stretch"), size=None)


def sample(table: SplitTable, split: int, column: int) -> Iterator[Decoded]:
    """The readable pictures that a sequence of the split would look at."""
    start, end = table.starts[split : split + 2].tolist()
    for row in surveyed_rows(end - start):
        with suppress(SampleError):
            yield table.reader(start + row, column).decode(table.cell(start + row, column))


def report_refusals(table: SplitTable, ambiguous: list[Problem], refused: list[Problem], findings: Findings) -> None:
    """A refused picture is a bad row only where it is an exception. Otherwise the field needs mending, not the rows."""
    by_column = defaultdict(list)
    for problem in sorted(refused):
        by_column[table.split_of_row[problem.row], problem.column].append(problem)
    for problem in ambiguous:
        by_column.pop((table.split_of_row[problem.row], problem.column), None)
        report_ambiguous(table, problem, findings)
    lengths = np.diff(table.starts)
    for (split, column), problems in by_column.items():
        is_rare = len(problems) < lengths[split] and len(problems) <= max(1, lengths[split] / 10)
        if is_rare and table.readers[column].field is not None:
            findings.problems += problems
            continue
        first = problems[0]
        message = f"A sequence refuses {len(problems):,} of {lengths[split]:,} pictures, such as this. {first.message}"
        report_ambiguous(table, first._replace(kind="ambiguous", message=message), findings)


def report_ambiguous(table: SplitTable, problem: Problem, findings: Findings) -> None:
    """Only a note for a column that was given no field, since it may well be trained with the one that fits."""
    if table.readers[problem.column].field is not None:
        findings.problems.append(problem)
    else:
        findings.notes.append(as_note(table, problem))


def as_note(table: SplitTable, problem: Problem) -> str:
    return f"Column {table.columns[problem.column]!r}, {table.name_row(problem.row)}: {problem.message}"
