"""Which targets do not belong to their input: by the test for any pair and, for line drawings, by their strokes."""

from __future__ import annotations

import numpy as np

from .findings import Findings, Problem, counted
from .measure import Measurements
from .pairs.messages import describe
from .pairs.pairing import MIN_PAIRS
from .pairs.rivals import find_rivals
from .pairs.strokes import StrokeTest, judge_strokes
from .pairs.verdicts import Fault, NoSignalError, judge
from .table import Table

_MOST_EXAMPLES = 5


def find_mismatches(table: Table, measured: Measurements, input_column: int, findings: Findings) -> list[int]:
    """Returns the columns that proved to be line drawings."""
    if len(table.columns) == 1:
        findings.notes.append("Pairs were not tested for mismatches: that needs two columns of pictures.")
        return []
    # A drawing of another size has its problem already, and its own line width.
    valid = measured.files["usable"].copy()
    for problem in findings.problems:
        valid[problem.row, problem.column] = False
    stroke_tests = judge_strokes(table, measured.files, measured.strokes, valid)

    for column in range(len(table.columns)):
        if column != input_column:
            _test_columns(table, measured, input_column, column, stroke_tests.get(column), findings)
    return list(stroke_tests)


def _test_columns(
    table: Table, measured: Measurements, source: int, target: int, strokes: StrokeTest | None, findings: Findings
) -> None:
    usable = measured.files["usable"]
    rows = np.flatnonzero(usable[:, source] & usable[:, target])
    names = f"{table.columns[target]!r} against {table.columns[source]!r}"
    try:
        note, problems, unexplained = _test_any_pair(table, measured, source, target, rows)
    except NoSignalError as reason:
        if not strokes or not (strokes.exact or len(rows) < MIN_PAIRS):
            findings.notes.append(f"Pairs were not tested for mismatches, {names}: {reason}.")
            return
        note, problems = strokes.note, strokes.misfits | strokes.misplaced
    else:
        # Strokes see finer detail, but blame right pairs where drawings are loose. The other test names more faults.
        if strokes and strokes.exact:
            note, problems = strokes.note, strokes.misfits | problems | strokes.misplaced
        problems = unexplained | problems
    findings.notes.append(f"Tested {counted(len(rows), 'pair')} for mismatches, {names}: {note}.")
    findings.problems.extend(problems.values())


def _test_any_pair(
    table: Table, measured: Measurements, source: int, target: int, rows: np.ndarray
) -> tuple[str, dict[int, Problem], dict[int, Problem]]:
    """Words for a note, and by row the problems whose fault is known and those that merely fit badly."""
    if target not in measured.scored:
        raise NoSignalError(f"too few rows have two pictures that are not blank. It takes {MIN_PAIRS} to learn from")
    scores, sketches = measured.scored[target]
    files = measured.files[:, target]
    verdicts = judge(rows, scores[rows], find_rivals(sketches, rows, files["digest"]))
    explained: dict[int, Problem] = {}
    unexplained: dict[int, Problem] = {}
    for position in np.flatnonzero(verdicts.faults):
        row, fault = int(rows[position]), Fault(verdicts.faults[position])
        partner, partner_name = None, ""
        if verdicts.partners[position] >= 0:
            partner = int(verdicts.partners[position])
            partner_name = table.name_row(partner)
        message = describe(fault, scores[row], files[row], partner_name, verdicts.usual)
        problem = Problem(row, target, "mismatch", message, partner, source)
        if fault == Fault.WEAK:
            unexplained[row] = problem
        else:
            explained[row] = problem
    note = (
        f"on a scale up to 1, a target usually fits its input by {verdicts.usual:.2f}, "
        f"and another by {max(verdicts.chance, 0):.2f}"
    )
    if len(verdicts.doubtful):
        examples = ", ".join(map(table.name_row, verdicts.doubtful[:_MOST_EXAMPLES].tolist()))
        note += f". Too little shows in {counted(len(verdicts.doubtful), 'pair')} to judge by, such as {examples}"
    return note, explained, unexplained
