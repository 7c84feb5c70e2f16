"""Which targets do not belong to their input: by the test for any pair and, for line drawings, by their strokes.

Every limit is a multiple of something measured on the set, which itself shows what a right pair is.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .network import SIDE
from .scores import MIN_PAIRS, TURNS, find_rivals, median_and_deviation
from .strokes import StrokeTest, judge_strokes, shift_distance, shift_text
from .survey import Measurements
from .table import Findings, Problem, SplitTable, counted

_MOST_EXAMPLES = 5
_LOOSEST_DRAWINGS = 0.2  # pixels of the miniature; a renderer's lie within a third of that
_TOO_FEW_AND_LOOSE = "targets lie loosely on their inputs, and so few pairs cannot show whether they are registered"

# In deviations of a fit that is due to luck.
_NO_FIT = 1.0
_SLIGHT_LEAD = 2.0
_LUCKY_FIT = 2.5
_CLEAR_LEAD = 3.0
_LIKELY_FIT = 4.0
_USABLE_SIGNAL = 4.5
_REAL_FIT = 5.0
# As shares of the way from a fit by luck to the usual fit.
_SMALLEST_LEAD = 0.1
_POOR = 0.25
_CONVINCING = 0.45
# In pixels of the miniature, where 2% of the width is 2.56.
_SMALLEST_SHIFT = 1.7
_LIKELY_SHIFTS = 2.2, 5.0  # a smaller one may be a loose outline, and a larger one luck
_LOOSEST_SMALL_SET = 0.45
_USUAL_DISTANCES = 3  # a shift is this many times as far as the median right pair lies off
_FEW_BORDERLINE = 0.025
_SMALL_SET = 40  # with fewer pairs, that share is less than one pair
_MOST_OFF = 0.45  # of the pairs of a registered set
_MOST_FITTING_THERE = 0.2
_PROVEN_FOR_EACH_WEAK = 6
_SHORTEST_RUN = 3
_FEWEST_RIGHT_PAIRS = 5


class Fault(IntEnum):
    NONE = 0
    WEAK = 1
    OTHER_ROW = 2
    OFF_BY_ONE = 3
    TURNED = 4
    SHIFTED = 5
    INVERTED = 6


class Verdicts(NamedTuple):
    faults: np.ndarray  # a Fault for each pair
    partners: np.ndarray  # the row whose input the target fits, or -1
    doubtful: np.ndarray  # the rows that fit badly, in a set where right pairs may do that too
    usual: float
    chance: float
    looseness: float  # how far right targets scatter around their usual place, in the miniature's pixels


class NoSignalError(Exception):
    """The set does not show what a right pair is. The text says why."""


def find_mismatches(table: SplitTable, measured: Measurements, findings: Findings) -> None:
    """It also notes which columns prove to be line drawings."""
    if len(table.columns) == 1:
        findings.notes.append("Pairs were not tested for mismatches: that needs two columns of pictures.")
        return
    # A drawing of another size has its problem already, and its own line width.
    valid = measured.files["usable"].copy()
    for problem in findings.problems:
        valid[problem.row, problem.column] = False
    stroke_tests = judge_strokes(table, measured.files, measured.strokes, valid)
    findings.drawings = list(stroke_tests)
    for column in range(len(table.columns)):
        if column != measured.pairing.input_column:
            _test_columns(table, measured, column, stroke_tests.get(column), findings)


def _test_columns(
    table: SplitTable, measured: Measurements, target: int, strokes: StrokeTest | None, findings: Findings
) -> None:
    files, source = measured.files, measured.pairing.input_column
    rows = np.flatnonzero(files["usable"][:, source] & files["usable"][:, target])
    names = f"{table.columns[target]!r} against {table.columns[source]!r}"
    note, problems = "", {}
    try:
        if target not in measured.pairing.networks:
            raise NoSignalError(f"too few rows have two pictures that are not blank. It takes {MIN_PAIRS} to learn")
        scored = measured.pairs[:, list(measured.pairing.networks).index(target)]
        rivals = find_rivals(scored["sketches"], rows, files["digest"][:, target])
        verdicts = _judge(scored["scores"][rows], rivals, rows)
    except NoSignalError as reason:
        if strokes is None or not strokes.exact:
            findings.notes.append(f"Pairs were not tested for mismatches, {names}: {reason}.")
            return
    else:
        # In a small set whose targets scatter, those that lie farthest off would pass for faults.
        if len(rows) < _SMALL_SET and verdicts.looseness > _LOOSEST_SMALL_SET:
            findings.notes.append(f"Pairs were not tested for mismatches, {names}: {_TOO_FEW_AND_LOOSE}.")
            return
        note = _summary(table, verdicts)
        explained_sizes = set()
        for position in np.flatnonzero(verdicts.faults):
            row, fault = int(rows[position]), Fault(verdicts.faults[position])
            partner = int(verdicts.partners[position]) if verdicts.partners[position] >= 0 else None
            partner_name = "" if partner is None else table.name_row(partner)
            message = _describe(fault, scored["scores"][row], files[row, target], partner_name, verdicts.usual)
            problems[row] = Problem(row, target, "mismatch", message, partner, source)
            if _explains_size(files, problems[row], fault):
                explained_sizes |= {(row, source, "size"), (row, target, "size")}
        findings.problems = [found for found in findings.problems if found[:3] not in explained_sizes]
        if verdicts.looseness > _LOOSEST_DRAWINGS:
            strokes = None
    # Strokes see finer detail, but blame right pairs that are drawn by hand. The other test names more faults.
    if strokes is not None and strokes.exact:
        note, problems = strokes.note, strokes.misfits | problems | strokes.misplaced
    findings.notes.append(f"Tested {counted(len(rows), 'pair')} for mismatches, {names}: {note}.")
    findings.problems.extend(problems.values())


def _explains_size(files: np.ndarray, mismatch: Problem, fault: Fault) -> bool:
    """Whether the target has the right size once it is turned back, or given to its likely partner."""
    sizes = files[["height", "width"]]
    target, inputs = sizes[mismatch.row, mismatch.column].tolist(), sizes[:, mismatch.partner_column]
    if fault == Fault.TURNED:
        return bool(target[::-1] == inputs[mismatch.row].tolist())
    return mismatch.other_row is not None and target == inputs[mismatch.other_row].tolist()


def _summary(table: SplitTable, verdicts: Verdicts) -> str:
    summary = (
        f"on a scale up to 1, a target usually fits its input by {verdicts.usual:.2f}, "
        f"and another by {max(verdicts.chance, 0):.2f}"
    )
    if len(verdicts.doubtful):
        examples = ", ".join(map(table.name_row, verdicts.doubtful[:_MOST_EXAMPLES].tolist()))
        summary += f". Too little shows in {counted(len(verdicts.doubtful), 'pair')} to judge by, such as {examples}"
    return summary


def _describe(fault: Fault, scores: np.void, file: np.void, partner: str, usual: float) -> str:
    """`file` is the target's `FILE_DTYPE`, and `partner` names the row whose input it fits, if there is one."""
    if fault == Fault.OTHER_ROW:
        return f"It fits the input of {partner} better than its own. It may be swapped, or copied from there."
    if fault == Fault.OFF_BY_ONE:
        return f"It fits the input of {partner}, in a run of rows that are off by one. Look for a missing file."
    if fault == Fault.TURNED:
        return f"It fits when {list(TURNS)[scores['turn']]}. Export both pictures the same way round."
    if fault == Fault.SHIFTED:
        right = round(float(scores["right"]) * int(file["width"]) / SIDE)
        down = round(float(scores["down"]) * int(file["height"]) / SIDE)
        shift = shift_text(right, down) or "under a pixel"
        return f"It is shifted: it lies about {shift} from its input. Export both with the same crop."
    if fault == Fault.INVERTED:
        return "It is inverted: light where the rest of its column would be dark. Export it as the others were."
    return (
        f"It fits its input no better than by luck: {scores['fit']:.2f}, where {usual:.2f} is usual. "
        "It may belong to another picture."
    )


def _judge(scores: np.ndarray, rivals: np.ndarray, rows: np.ndarray) -> Verdicts:
    """Judge the pairs of `rows` by their `SCORE_DTYPE` and `RIVAL_DTYPE`."""
    noise = np.maximum(scores["noise"], 0.5 * np.median(scores["noise"]) + 1e-6)
    usual, chance = _usual_fit(scores, rivals, noise), float(np.median(rivals["chance"]))
    span = usual - chance
    poor = chance + _POOR * span
    real = _REAL_FIT * np.maximum(noise, rivals["spread"])
    convincing = chance + np.maximum(np.minimum(_CONVINCING * span, real), np.minimum(_LIKELY_FIT * noise, span))
    margin = np.maximum(_SLIGHT_LEAD * noise, _SMALLEST_LEAD * span)

    # A target that lies only as far off as is usual in the set counts with its fit there.
    distance = shift_distance(scores)
    far = distance > _tolerated_distance(distance[scores["moved_fit"] > convincing])
    fit = np.where(far, scores["fit"], scores["moved_fit"])
    own = rivals["own"] + fit - scores["fit"]

    turned = (_lead(scores, "turned", fit, noise) > _SLIGHT_LEAD) & (scores["turned_fit"] > convincing)
    turned &= scores["turned_fit"] - fit > _SMALLEST_LEAD * span
    shifted = far & (_lead(scores, "moved", fit, noise) > _SLIGHT_LEAD) & (scores["moved_fit"] > convincing)
    likely_shift = (distance >= _LIKELY_SHIFTS[0]) & (distance < _LIKELY_SHIFTS[1])
    shifted &= likely_shift | (scores["moved_fit"] > convincing + noise)
    claimed = _claimed(rivals, own, noise, margin) & (rivals["claim"] > convincing)
    # The explanation that fits best names the fault.
    faults, best_fit = np.full(len(rows), Fault.NONE), np.full(len(rows), -np.inf)
    for fault, applies, its_fit in (
        (Fault.TURNED, turned, scores["turned_fit"]),
        (Fault.SHIFTED, shifted, scores["moved_fit"]),
        (Fault.OTHER_ROW, claimed, rivals["claim"]),
    ):
        better = applies & (its_fit > best_fit)
        faults[better], best_fit[better] = fault, its_fit[better]
    partners = np.where(faults == Fault.OTHER_ROW, rivals["row"], -1)

    to_beat = np.select([turned, shifted], [scores["turned_fit"], scores["moved_fit"]], poor)
    for step, side in ((-1, "previous"), (1, "next")):
        neighbour_wins = (rivals[side] - own > 0.5 * margin) & (rivals[side] > np.maximum(to_beat, chance + margin))
        # Of several inputs with one target, such as a photo at rising noise levels, each fits less than the last.
        in_run = _runs(neighbour_wins & ~rivals["between_twins"], faults != Fault.NONE)
        faults[in_run], partners[in_run] = Fault.OFF_BY_ONE, rows[in_run] + step
    inverted = _inverted(scores, faults)
    faults[inverted], partners[inverted] = Fault.INVERTED, -1

    deviations = (fit - rivals["chance"]) / (scores["noise"] + 1e-6)
    lucky = (faults == Fault.NONE) & (deviations < _LUCKY_FIT) & (fit < poor)
    weak = _weak(lucky, deviations, faults, has_better_target=rivals["other_target"] > usual)
    faults[weak] = Fault.WEAK
    return Verdicts(faults, partners, rows[lucky & ~weak], usual, chance, _looseness(scores[faults == Fault.NONE]))


def _usual_fit(scores: np.ndarray, rivals: np.ndarray, noise: np.ndarray) -> float:
    """The median fit of targets where they evidently belong, so that wrong pairs do not lower it."""
    # An input that claims many targets shows only that those are alike.
    claim = np.where(np.bincount(rivals["row"])[rivals["row"]] <= 2, rivals["claim"], -1)
    elsewhere = np.max([scores["turned_fit"], rivals["previous"], rivals["next"], claim], axis=0)
    # The best of many tries is high by luck, so it must lead by far.
    belongs_elsewhere = elsewhere - scores["fit"] > _REAL_FIT * np.maximum(noise, rivals["spread"])
    best = np.where(belongs_elsewhere, elsewhere, scores["fit"])
    off = ~belongs_elsewhere & (shift_distance(scores) > _SMALLEST_SHIFT)
    fits_there = off & (scores["moved_fit"] > _REAL_FIT * noise)
    if off.mean() > _MOST_OFF and fits_there.mean() > _MOST_FITTING_THERE:
        raise NoSignalError("many targets fit better when moved, so the two columns are not registered")
    if np.median((best - rivals["chance"]) / noise) >= _USABLE_SIGNAL:
        return float(np.median(best))
    raise NoSignalError(
        "targets fit their own input hardly better than any other. What they mark may be tiny or faint, "
        "the pictures may all be alike, or nearly every pair may be wrong"
    )


def _looseness(scores: np.ndarray) -> float:
    if len(scores) < _FEWEST_RIGHT_PAIRS:
        return 0
    down, right = (scores[axis] - np.median(scores[axis]) for axis in ("down", "right"))
    return float(np.quantile(np.hypot(down, right), 0.4))


def _tolerated_distance(distances: np.ndarray) -> float:
    """Where outlines are drawn loosely, right pairs lie a little off too. It widens until it holds them all."""
    tolerated = _SMALLEST_SHIFT
    if np.count_nonzero(distances <= tolerated) <= len(distances) / 2:
        tolerated = float(np.median(np.append(distances, tolerated)))
    for _ in range(4):
        if (distances <= tolerated).any():
            tolerated = max(tolerated, _USUAL_DISTANCES * float(np.median(distances[distances <= tolerated])))
    return tolerated


def _lead(scores: np.ndarray, change: str, fit: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """By how many deviations a changed target fits better. The less it has changed, the less luck can add."""
    difference = np.sqrt(2 * (1 - scores[f"{change}_likeness"]) + 0.02)
    return (scores[f"{change}_fit"] - fit) / (noise * difference)


def _claimed(rivals: np.ndarray, own: np.ndarray, noise: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """A faint input fits its own target worse than a like and clear one does, but it has no better target."""
    target_lead, input_lead = rivals["claim"] - own, rivals["other_target"] - own
    both_do_better = np.minimum(target_lead, input_lead) > margin
    poor = own - rivals["chance"] < np.minimum(0.5 * target_lead, _REAL_FIT * np.maximum(rivals["spread"], noise))
    return both_do_better | (poor & (target_lead > np.maximum(_CLEAR_LEAD * noise, margin)))


def _weak(lucky: np.ndarray, deviations: np.ndarray, faults: np.ndarray, has_better_target: np.ndarray) -> np.ndarray:
    """Which of the pairs that fit no better than by luck may be blamed for that alone.

    Where many pairs fit only just better, some right ones fit no better. Then only the worst are blamed, and in
    proportion to the faults that are proven.
    """
    rest = deviations[faults == Fault.NONE]
    suspect = lucky & ((deviations < _NO_FIT) | has_better_target)
    if np.count_nonzero((rest > _LUCKY_FIT) & (rest < _USABLE_SIGNAL)) <= _FEW_BORDERLINE * len(rest):
        return suspect if len(lucky) < _SMALL_SET else lucky  # So few pairs may lack a borderline one by chance.
    suspects = np.flatnonzero(suspect)
    worst_first = suspects[np.argsort(deviations[suspects], kind="stable")]
    return np.isin(np.arange(len(lucky)), worst_first[: np.count_nonzero(faults) // _PROVEN_FOR_EACH_WEAK])


def _inverted(scores: np.ndarray, faults: np.ndarray) -> np.ndarray:
    broad, fine = scores["broad_sign"], scores["fine_sign"]
    usual_broad, broad_deviation = median_and_deviation(broad)
    usual_fine, fine_deviation = median_and_deviation(fine)
    if usual_fine <= 0:
        return np.zeros(len(scores), bool)
    edges_reversed = fine < min(-0.5 * usual_fine, usual_fine - 3 * fine_deviation)
    # A mask that is merely large has the wrong broad sign too, but its edges face the right way.
    areas_reversed = broad < min(-0.5 * usual_broad, usual_broad - 3 * broad_deviation)
    edges_unclear = fine < np.minimum(0.4 * usual_fine, _LIKELY_FIT * scores["noise"])
    areas_reversed &= edges_unclear | ((broad < -0.9 * usual_broad) & (fine < usual_fine))
    inverted = ((edges_reversed & (broad < usual_broad)) | areas_reversed) & (faults == Fault.NONE)
    # Inverted lines fit again a line's width away, but no small shift reverses whole areas.
    return inverted | (areas_reversed & (edges_reversed | (faults == Fault.SHIFTED)))


def _runs(neighbour_wins: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """The rows of each run in which the same neighbour wins, if it is too long for luck or known to be wrong."""
    members = np.flatnonzero(neighbour_wins)
    in_run = np.zeros(len(wrong), bool)
    for run in np.split(members, np.flatnonzero(np.diff(members) > 1) + 1):
        in_run[run] = len(run) >= _SHORTEST_RUN or (len(run) > 1 and wrong[run].all())
    return in_run
