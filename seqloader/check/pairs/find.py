"""Which targets do not belong to their input: by the test for any pair and, for line drawings, by their strokes."""

from __future__ import annotations

import numpy as np

from ..findings import Findings, Problem, counted
from ..measure import Measurements
from ..table import Table
from .messages import describe
from .pairing import MIN_PAIRS
from .rivals import find_rivals
from .strokes import StrokeTest, judge_strokes
from .verdicts import Fault, NoSignalError, Verdicts, judge

_MOST_EXAMPLES = 5
_LOOSEST_DRAWINGS = 0.2  # pixels of the miniature; a renderer's lie within a third of that
_TOO_FEW_AND_LOOSE = "targets lie loosely on their inputs, and so few pairs cannot show whether they are registered"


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
    files = measured.files
    rows = np.flatnonzero(files["usable"][:, source] & files["usable"][:, target])
    names = f"{table.columns[target]!r} against {table.columns[source]!r}"
    note, problems = "", {}
    try:
        verdicts = _judge(measured, target, rows)
    except NoSignalError as reason:
        if strokes is None or not strokes.exact:
            findings.notes.append(f"Pairs were not tested for mismatches, {names}: {reason}.")
            return
    else:
        if verdicts.may_be_unregistered:
            findings.notes.append(f"Pairs were not tested for mismatches, {names}: {_TOO_FEW_AND_LOOSE}.")
            return
        note = _summary(table, verdicts)
        explained_sizes = set()
        for position in np.flatnonzero(verdicts.faults):
            row, fault = int(rows[position]), Fault(verdicts.faults[position])
            partner, partner_name = None, ""
            if verdicts.partners[position] >= 0:
                partner = int(verdicts.partners[position])
                partner_name = table.name_row(partner)
            scores = measured.scored[target].scores[row]
            message = describe(fault, scores, files[row, target], partner_name, verdicts.usual)
            problems[row] = Problem(row, target, "mismatch", message, partner, source)
            if _explains_size(files, problems[row], fault):
                explained_sizes |= {(row, source, "size"), (row, target, "size")}
        findings.problems = [
            found for found in findings.problems if (found.row, found.column, found.kind) not in explained_sizes
        ]
        if verdicts.looseness > _LOOSEST_DRAWINGS:
            strokes = None
    # Strokes see finer detail, but blame right pairs that are drawn by hand. The other test names more faults.
    if strokes is not None and strokes.exact:
        note, problems = strokes.note, strokes.misfits | problems | strokes.misplaced
    findings.notes.append(f"Tested {counted(len(rows), 'pair')} for mismatches, {names}: {note}.")
    findings.problems.extend(problems.values())


def _explains_size(files: np.ndarray, mismatch: Problem, fault: Fault) -> bool:
    """Whether the target has the right size once it is turned back, or given to its likely partner."""
    target, inputs = files[mismatch.row, mismatch.column], files[:, mismatch.partner_column]
    if fault == Fault.TURNED:
        return _size(target)[::-1] == _size(inputs[mismatch.row])
    return mismatch.other_row is not None and _size(target) == _size(inputs[mismatch.other_row])


def _size(file: np.void) -> tuple[int, int]:
    return int(file["height"]), int(file["width"])


def _judge(measured: Measurements, target: int, rows: np.ndarray) -> Verdicts:
    if target not in measured.scored:
        raise NoSignalError(f"too few rows have two pictures that are not blank. It takes {MIN_PAIRS} to learn from")
    scores, sketches = measured.scored[target]
    return judge(rows, scores[rows], find_rivals(sketches, rows, measured.files["digest"][:, target]))


def _summary(table: Table, verdicts: Verdicts) -> str:
    summary = (
        f"on a scale up to 1, a target usually fits its input by {verdicts.usual:.2f}, "
        f"and another by {max(verdicts.chance, 0):.2f}"
    )
    if len(verdicts.doubtful):
        examples = ", ".join(map(table.name_row, verdicts.doubtful[:_MOST_EXAMPLES].tolist()))
        summary += f". Too little shows in {counted(len(verdicts.doubtful), 'pair')} to judge by, such as {examples}"
    return summary
