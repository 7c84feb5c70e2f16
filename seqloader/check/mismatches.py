"""Which targets do not belong to their input: by the test for any pair and, for line drawings, by their strokes.

Every limit is a multiple of something measured on the set, which itself shows what a right pair is.
"""

import math
from enum import StrEnum
from itertools import product
from typing import NamedTuple

import numpy as np

from .scores import MENDING_TURNS, MIN_PAIRS, SIDE, SKETCH_LEVEL
from .strokes import StrokeTest, median_and_deviation, shift_distance, shift_text, stroke_tests
from .survey import Measurements
from .table import Findings, Problem, counted, first_with_key

RIVAL_DTYPE = np.dtype(
    [
        ("own", np.float32),  # the fit again, as the sketches give it
        ("chance", np.float32),  # the target's median fit on other inputs
        ("spread", np.float32),  # of those fits
        ("row", np.int64),  # the other input that has the best claim on the target
        ("claim", np.float32),  # its fit, less by as much as its own target fits it better
        ("other_target", np.float32),  # the best fit of another target on this input
        ("previous", np.float32),  # the target's fit on the input one row up
        ("next", np.float32),
        ("between_twins", bool),  # whether the rows above and below have the very same target
    ]
)
_WINDOW = 1024
_MOST_SUSPECTS = 16 * _WINDOW
_MOST_EXAMPLES = 5
_LOOSEST_DRAWINGS = 0.2  # pixels of the miniature; a renderer's lie within a third of that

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


class Fault(StrEnum):
    """Each is the template of its message."""

    NONE = ""
    WEAK = (
        "It fits its input no better than by luck: {fit:.2f}, where {usual:.2f} is usual. It may be another picture's."
    )
    OTHER_ROW = "It fits the input of {partner} better than its own. It may be swapped, or copied from there."
    OFF_BY_ONE = "It fits the input of {partner}, in a run of rows that are off by one. Look for a missing file."
    TURNED = "It fits when {turn}. Export both pictures the same way round."
    SHIFTED = "It is shifted: it lies about {shift} from its input. Export both with the same crop."
    INVERTED = "It is inverted: light where the rest of its column would be dark. Export it as the others were."


class Verdicts(NamedTuple):
    faults: np.ndarray  # a Fault for each pair
    partners: np.ndarray  # the row whose input the target fits, or -1
    doubtful: np.ndarray  # the rows that fit badly, in a set where right pairs may do that too
    usual: float
    chance: float


class NoSignalError(Exception):
    """The set does not show what a right pair is. The text says why."""


def find_mismatches(findings: Findings, measured: Measurements) -> None:
    """It also notes which columns prove to be line drawings."""
    columns = findings.table.columns
    if len(columns) == 1:
        findings.notes.append("Pairs were not tested for mismatches: that needs two columns of pictures.")
        return
    tests = stroke_tests(findings, measured.strokes)
    findings.drawings = [test.drawing for test in tests]
    exact = {test.drawing: test for test in tests if test.exact}
    for column in range(len(columns)):
        if column != measured.pairing.input_column:
            _test_column(findings, measured, column, exact.get(column))


def _test_column(findings: Findings, measured: Measurements, target: int, strokes: StrokeTest | None) -> None:
    table, files, source = findings.table, findings.files, measured.pairing.input_column
    rows = np.flatnonzero(files["usable"][:, source] & files["usable"][:, target])
    names = f"{table.columns[target]!r} against {table.columns[source]!r}"
    try:
        if target not in measured.pairing.networks:
            raise NoSignalError(f"too few rows have two pictures that are not blank. It takes {MIN_PAIRS} to learn")
        scored = measured.pairs[:, list(measured.pairing.networks).index(target)]
        scores = scored["scores"][rows]
        verdicts = _judge(scores, _find_rivals(scored["sketches"], rows, files["digest"][:, target]), rows)
        looseness = _looseness(scores[verdicts.faults == Fault.NONE])
        # Strokes see finer detail, but blame right pairs that are drawn by hand. The other test names more faults.
        if looseness > _LOOSEST_DRAWINGS:
            strokes = None
        # In a small set whose targets scatter, those that lie farthest off would pass for faults.
        if len(rows) < _SMALL_SET and looseness > _LOOSEST_SMALL_SET:
            raise NoSignalError(
                "targets lie loosely on their inputs, and so few pairs cannot show whether they are registered"
            )
    except NoSignalError as reason:
        if not strokes:
            findings.notes.append(f"Pairs were not tested for mismatches, {names}: {reason}.")
            return
        problems = {}
    else:
        note = _summary(findings, verdicts)
        problems = _problems(findings, source, target, rows, scores, verdicts)
    if strokes:
        note, problems = strokes.note, strokes.misfits(table) | problems | strokes.misplaced(findings)
    findings.notes.append(f"Tested {counted(len(rows), 'pair')} for mismatches, {names}: {note}.")
    findings.problems += problems.values()


def _summary(findings: Findings, verdicts: Verdicts) -> str:
    *_, doubtful, usual, chance = verdicts
    summary = f"on a scale up to 1, a target usually fits its input by {usual:.2f}, and another by {max(chance, 0):.2f}"
    if len(doubtful):
        examples = ", ".join(map(findings.table.name_row, doubtful[:_MOST_EXAMPLES].tolist()))
        summary += f". Too little shows in {counted(len(doubtful), 'pair')} to judge by, such as {examples}"
    return summary


def _problems(
    findings: Findings, source: int, target: int, rows: np.ndarray, scores: np.ndarray, verdicts: Verdicts
) -> dict[int, Problem]:
    """By row. A size that is right once the target is turned back, or given to its partner, ceases to be a problem."""
    sizes, problems, explained = findings.files[["height", "width"]], {}, set()
    for position in np.flatnonzero(verdicts.faults != Fault.NONE):
        row, fault, score = int(rows[position]), verdicts.faults[position], scores[position]
        partner = int(verdicts.partners[position]) if verdicts.partners[position] >= 0 else None
        height, width = sizes[row, target].tolist()
        message = fault.format(
            fit=score["fit"],
            usual=verdicts.usual,
            partner=None if partner is None else findings.table.name_row(partner),
            turn=MENDING_TURNS[score["turn"]],
            shift=shift_text(float(score["right"]) * width / SIDE, float(score["down"]) * height / SIDE),
        )
        problems[row] = Problem(row, target, "mismatch", message, partner, source)
        fits_turned = fault == Fault.TURNED and sizes[row, source].tolist() == (width, height)
        if fits_turned or (partner is not None and sizes[partner, source].tolist() == (height, width)):
            explained |= {(row, source, "size"), (row, target, "size")}
    findings.problems = [found for found in findings.problems if found[:3] not in explained]
    return problems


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
    faults, best_fit = np.full(len(rows), Fault.NONE, object), np.full(len(rows), -np.inf)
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
    return Verdicts(faults, partners, rows[lucky & ~weak], usual, chance)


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
    """How far right targets scatter around their usual place, in the miniature's pixels."""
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
    return np.isin(
        np.arange(len(lucky)), worst_first[: np.count_nonzero(faults != Fault.NONE) // _PROVEN_FOR_EACH_WEAK]
    )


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


def _find_rivals(sketches: np.ndarray, rows: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """`RIVAL_DTYPE` for each of `rows`, from sketches by row and side and the targets' digests, in linear time."""
    rivals = np.zeros(len(sketches), RIVAL_DTYPE)
    rivals["claim"] = rivals["other_target"] = -1
    rivals["own"] = _paired_cosines(sketches[:, 0], sketches[:, 1])
    rivals["previous"][1:] = _paired_cosines(sketches[:-1, 0], sketches[1:, 1])
    rivals["next"][:-1] = _paired_cosines(sketches[1:, 0], sketches[:-1, 1])
    same_as_next = digests[:-1] == digests[1:]
    rivals["between_twins"][1:-1] = same_as_next[:-1] & same_as_next[1:]
    for window in _pieces(rows, _WINDOW):
        fits = _compare(rivals, sketches, window, window)
        rivals["chance"][window], rivals["spread"][window] = median_and_deviation(fits)
    if len(rows) > _WINDOW:
        _compare_suspects(rivals, sketches, rows)
        _compare_twins(rivals, rows, digests)
    return rivals[rows]


def _paired_cosines(expected: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Between sketches at the same positions."""
    products = np.einsum("ij,ij->i", expected, observed, dtype=np.int32).astype(np.float32)
    return products / (SKETCH_LEVEL**2 * expected.shape[1])


def _pieces(rows: np.ndarray, longest: int) -> list[np.ndarray]:
    """Of nearly equal lengths, so that the last is not tiny."""
    return np.array_split(rows, math.ceil(len(rows) / longest)) if len(rows) else []


def _compare(rivals: np.ndarray, sketches: np.ndarray, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    # The sums are whole numbers under 2**24, so exact in any order.
    fits = sketches[inputs, 0].astype(np.float32) @ sketches[targets, 1].astype(np.float32).T
    fits /= SKETCH_LEVEL**2 * sketches.shape[2]
    others = np.where(inputs[:, None] == targets, np.float32(-1), fits)
    rivals["other_target"][inputs] = np.maximum(rivals["other_target"][inputs], others.max(axis=1))
    claims = others - np.maximum(rivals["own"][inputs, None] - others, 0)
    _offer(rivals, targets, inputs[claims.argmax(axis=0)], claims.max(axis=0))
    return fits


def _offer(rivals: np.ndarray, targets: np.ndarray, inputs: np.ndarray, claims: np.ndarray) -> None:
    better = claims > rivals["claim"][targets]
    rivals["row"][targets[better]] = inputs[better]
    rivals["claim"][targets[better]] = claims[better]


def _compare_suspects(rivals: np.ndarray, sketches: np.ndarray, rows: np.ndarray) -> None:
    """Both rows of a swap fit badly, however far apart they are, so such rows are compared across windows."""
    above_chance = rivals["own"][rows] - rivals["chance"][rows]
    suspects = rows[above_chance < 0.5 * np.quantile(above_chance, 0.75)]
    for group in _pieces(suspects, _MOST_SUSPECTS):
        for inputs, targets in product(_pieces(group, _WINDOW), repeat=2):
            _compare(rivals, sketches, inputs, targets)


def _compare_twins(rivals: np.ndarray, rows: np.ndarray, digests: np.ndarray) -> None:
    """Of the rows that have one and the same target, the one that it fits best has a claim on it."""
    best_first = rows[np.argsort(-rivals["own"][rows], kind="stable")]
    owners = first_with_key(best_first, digests)
    twins = owners != best_first
    _offer(rivals, best_first[twins], owners[twins], rivals["own"][owners[twins]])
