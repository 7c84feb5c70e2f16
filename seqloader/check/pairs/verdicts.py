"""Which pairs are wrong, and how. Every limit is a multiple of something measured on the set."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .rivals import MAD_TO_DEVIATION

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

    @property
    def may_be_unregistered(self) -> bool:
        """Whether targets scatter, in a set so small that those which lie farthest off would pass for faults."""
        return len(self.faults) < _SMALL_SET and self.looseness > _LOOSEST_SMALL_SET


class NoSignalError(Exception):
    """The set does not show what a right pair is. The text says why."""


def judge(rows: np.ndarray, scores: np.ndarray, rivals: np.ndarray) -> Verdicts:
    """Judge the pairs of `rows` by their `SCORE_DTYPE` and `RIVAL_DTYPE`."""
    noise = np.maximum(scores["noise"], 0.5 * np.median(scores["noise"]) + 1e-6)
    usual, chance = _usual_fit(scores, rivals, noise), float(np.median(rivals["chance"]))
    span = usual - chance
    poor = chance + _POOR * span
    real = _REAL_FIT * np.maximum(noise, rivals["spread"])
    convincing = chance + np.maximum(np.minimum(_CONVINCING * span, real), np.minimum(_LIKELY_FIT * noise, span))
    margin = np.maximum(_SLIGHT_LEAD * noise, _SMALLEST_LEAD * span)

    # A target that lies only as far off as is usual in the set counts with its fit there.
    distance = _distance(scores)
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
    off = ~belongs_elsewhere & (_distance(scores) > _SMALLEST_SHIFT)
    fits_there = off & (scores["moved_fit"] > _REAL_FIT * noise)
    if off.mean() > _MOST_OFF and fits_there.mean() > _MOST_FITTING_THERE:
        raise NoSignalError("many targets fit better when moved, so the two columns are not registered")
    if np.median((best - rivals["chance"]) / noise) >= _USABLE_SIGNAL:
        return float(np.median(best))
    raise NoSignalError(
        "targets fit their own input hardly better than any other. What they mark may be tiny or faint, "
        "the pictures may all be alike, or nearly every pair may be wrong"
    )


def _distance(scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.hypot(scores["down"], scores["right"]))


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
    return np.asarray((scores[f"{change}_fit"] - fit) / (noise * difference))


def _claimed(rivals: np.ndarray, own: np.ndarray, noise: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """A faint input fits its own target worse than a like and clear one does, but it has no better target."""
    target_lead, input_lead = rivals["claim"] - own, rivals["other_target"] - own
    both_do_better = np.minimum(target_lead, input_lead) > margin
    poor = own - rivals["chance"] < np.minimum(0.5 * target_lead, _REAL_FIT * np.maximum(rivals["spread"], noise))
    return np.asarray(both_do_better | (poor & (target_lead > np.maximum(_CLEAR_LEAD * noise, margin))))


def _weak(lucky: np.ndarray, deviations: np.ndarray, faults: np.ndarray, has_better_target: np.ndarray) -> np.ndarray:
    """Which of the pairs that fit no better than by luck may be blamed for that alone.

    Where many pairs fit only just better, some right ones fit no better. Then only the worst are blamed, and in
    proportion to the faults that are proven.
    """
    rest = deviations[faults == Fault.NONE]
    suspect = lucky & ((deviations < _NO_FIT) | has_better_target)
    if np.count_nonzero((rest > _LUCKY_FIT) & (rest < _USABLE_SIGNAL)) <= _FEW_BORDERLINE * len(rest):
        if len(lucky) < _SMALL_SET:  # So few pairs may lack a borderline one by chance.
            return np.asarray(suspect)
        return lucky
    suspects = np.flatnonzero(suspect)
    worst_first = suspects[np.argsort(deviations[suspects], kind="stable")]
    return np.isin(np.arange(len(lucky)), worst_first[: np.count_nonzero(faults) // _PROVEN_FOR_EACH_WEAK])


def _lowest_usual(values: np.ndarray) -> float:
    median = np.median(values)
    return float(median - 3 * MAD_TO_DEVIATION * np.median(np.abs(values - median)))


def _inverted(scores: np.ndarray, faults: np.ndarray) -> np.ndarray:
    broad, fine = scores["broad_sign"], scores["fine_sign"]
    usual_broad, usual_fine = np.median(broad), np.median(fine)
    if usual_fine <= 0:
        return np.zeros(len(scores), bool)
    edges_reversed = fine < min(-0.5 * usual_fine, _lowest_usual(fine))
    # A mask that is merely large has the wrong broad sign too, but its edges face the right way.
    areas_reversed = broad < min(-0.5 * usual_broad, _lowest_usual(broad))
    edges_unclear = fine < np.minimum(0.4 * usual_fine, _LIKELY_FIT * scores["noise"])
    areas_reversed &= edges_unclear | ((broad < -0.9 * usual_broad) & (fine < usual_fine))
    inverted = ((edges_reversed & (broad < usual_broad)) | areas_reversed) & (faults == Fault.NONE)
    # Inverted lines fit again a line's width away, but no small shift reverses whole areas.
    return np.asarray(inverted | (areas_reversed & (edges_reversed | (faults == Fault.SHIFTED))))


def _runs(neighbour_wins: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """The rows of each run in which the same neighbour wins, if it is too long for luck or known to be wrong."""
    members = np.flatnonzero(neighbour_wins)
    in_run = np.zeros(len(wrong), bool)
    for run in np.split(members, np.flatnonzero(np.diff(members) > 1) + 1):
        in_run[run] = len(run) >= _SHORTEST_RUN or (len(run) > 1 and wrong[run].all())
    return in_run
