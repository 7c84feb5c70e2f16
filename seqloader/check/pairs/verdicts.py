"""Which pairs are wrong, and how. Every limit is a multiple of something measured on the set."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .rivals import MAD_TO_DEVIATION

# In deviations of a fit that is due to luck.
_USABLE_SIGNAL = 4.5
_CLEAR_LEAD = 3.0
_SLIGHT_LEAD = 2.0
_REAL_FIT = 5.0
_LUCKY_FIT = 2.5
_CAUTION = 20  # so that with 5% of borderline pairs, a weak one is under 1.5 deviations
# As shares of the way from a fit by luck to the usual fit.
_CONVINCING = 0.45
_SMALLEST_LEAD = 0.1
_WEAK = 0.25
_SMALLEST_SHIFT = 1.7  # pixels of the miniature, where 2% of the width is 2.56
_USUAL_DISTANCES = 3.5
_SHORTEST_RUN = 3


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
    usual: float
    chance: float


class NoSignalError(Exception):
    """The set does not show what a right pair is. The text says why."""


def judge(rows: np.ndarray, scores: np.ndarray, rivals: np.ndarray) -> Verdicts:
    """Judge the pairs of `rows` by their `SCORE_DTYPE` and `RIVAL_DTYPE`."""
    fit, chance = scores["fit"], float(np.median(rivals["chance"]))
    noise = np.maximum(scores["noise"], 0.5 * np.median(scores["noise"]) + 1e-6)
    usual = _usual_fit(scores, rivals, noise)
    span = usual - chance
    margin = np.maximum(_SLIGHT_LEAD * noise, _SMALLEST_LEAD * span)
    convincing = chance + np.minimum(_CONVINCING * span, _REAL_FIT * np.maximum(noise, rivals["spread"]))

    turned = (_lead(scores, "turned", noise) > _SLIGHT_LEAD) & (scores["turned_fit"] > convincing)
    turned &= scores["turned_fit"] - fit > _SMALLEST_LEAD * span
    shifted = _shifted(scores, noise, convincing)
    claimed = _claimed(rivals, noise, margin) & (rivals["claim"] > convincing)
    weak = _weak((fit - rivals["chance"]) / (scores["noise"] + 1e-6), turned | shifted | claimed)
    weak &= fit < chance + _WEAK * span

    # The explanation that fits best names the fault.
    explanations = {
        Fault.NONE: np.where(weak, -3, -1),
        Fault.WEAK: np.full(len(rows), -2),
        Fault.TURNED: np.where(turned, scores["turned_fit"], -3),
        Fault.SHIFTED: np.where(shifted, scores["moved_fit"], -3),
        Fault.OTHER_ROW: np.where(claimed, rivals["claim"] - noise, -3),
    }
    faults = np.array(list(explanations))[np.argmax(list(explanations.values()), axis=0)]
    partners = np.where(faults == Fault.OTHER_ROW, rivals["row"], -1)
    for step, side in ((-1, "previous"), (1, "next")):
        neighbour_wins = (rivals[side] - rivals["own"] > 0.5 * margin) & (rivals[side] > chance + _WEAK * span)
        neighbour_wins &= ~np.isin(faults, (Fault.TURNED, Fault.SHIFTED)) | (rivals[side] > scores["moved_fit"])
        in_run = _runs(rows, neighbour_wins, faults != Fault.NONE)
        faults[in_run], partners[in_run] = Fault.OFF_BY_ONE, rows[in_run] + step
    inverted = _inverted(scores, faults)
    faults[inverted], partners[inverted] = Fault.INVERTED, -1
    return Verdicts(faults, partners, usual, chance)


def _usual_fit(scores: np.ndarray, rivals: np.ndarray, noise: np.ndarray) -> float:
    """The median fit of targets where they evidently belong, so that wrong pairs do not lower it."""
    fit = scores["fit"]
    # An input that claims many targets shows only that those are alike.
    claim = np.where(np.bincount(rivals["row"])[rivals["row"]] <= 2, rivals["claim"], -1)
    elsewhere = np.max([scores["turned_fit"], rivals["previous"], rivals["next"], claim], axis=0)
    # The best of many tries is high by luck, so it must lead by far.
    belongs_elsewhere = elsewhere - fit > _REAL_FIT * np.maximum(noise, rivals["spread"])
    best = np.where(belongs_elsewhere, elsewhere, fit)
    evident = np.maximum(best, scores["moved_fit"]) > _REAL_FIT * noise
    astray = ~belongs_elsewhere & (_distance(scores) > _SMALLEST_SHIFT)
    if evident.mean() > 0.5 and astray[evident].mean() > 0.5:
        raise NoSignalError("most targets fit better when moved, so the two columns are not registered")
    best = np.where(astray & (scores["moved_fit"] - fit > _REAL_FIT * noise), scores["moved_fit"], best)
    if np.median((best - rivals["chance"]) / noise) < _USABLE_SIGNAL:
        raise NoSignalError(
            "targets fit their own input hardly better than any other. What they mark may be tiny or faint, "
            "the pictures may all be alike, or nearly every pair may be wrong"
        )
    return float(np.median(best))


def _distance(scores: np.ndarray) -> np.ndarray:
    return np.asarray(np.hypot(scores["down"], scores["right"]))


def _lead(scores: np.ndarray, change: str, noise: np.ndarray) -> np.ndarray:
    """By how many deviations a changed target fits better. The less it has changed, the less luck can add."""
    difference = np.sqrt(2 * (1 - scores[f"{change}_likeness"]) + 0.02)
    return np.asarray((scores[f"{change}_fit"] - scores["fit"]) / (noise * difference))


def _shifted(scores: np.ndarray, noise: np.ndarray, convincing: np.ndarray) -> np.ndarray:
    distance = _distance(scores)
    # Where outlines are drawn loosely, right pairs lie a little off too.
    in_place = distance[scores["fit"] > convincing]
    smallest = _SMALLEST_SHIFT
    if len(in_place):
        smallest = max(smallest, _USUAL_DISTANCES * float(np.median(in_place)))
    clear = (_lead(scores, "moved", noise) > _SLIGHT_LEAD) & (scores["moved_fit"] > convincing)
    return np.asarray(clear & (distance > smallest))


def _claimed(rivals: np.ndarray, noise: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """A faint input fits its own target worse than a like and clear one does, but it has no better target."""
    target_lead, input_lead = rivals["claim"] - rivals["own"], rivals["other_target"] - rivals["own"]
    both_do_better = np.minimum(target_lead, input_lead) > margin
    above_chance = rivals["own"] - rivals["chance"]
    poor = above_chance < np.minimum(0.5 * target_lead, _REAL_FIT * np.maximum(rivals["spread"], noise))
    return np.asarray(both_do_better | (poor & (target_lead > np.maximum(_CLEAR_LEAD * noise, margin))))


def _weak(deviations: np.ndarray, explained: np.ndarray) -> np.ndarray:
    """Pairs that fit no better than by luck. The more pairs are only just above that, the less it proves."""
    borderline = ~explained & (deviations > _LUCKY_FIT) & (deviations < _USABLE_SIGNAL)
    share = borderline.sum() / max(1, np.count_nonzero(~explained))
    return np.asarray(deviations < _LUCKY_FIT - _CAUTION * share)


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
    areas_reversed = (broad < min(-0.5 * usual_broad, _lowest_usual(broad))) & (fine < 0.4 * usual_fine)
    inverted = (edges_reversed & (broad < usual_broad) | areas_reversed) & (faults <= Fault.WEAK)
    # Inverted lines fit again a line's width away, but no small shift reverses whole areas.
    return np.asarray(inverted | areas_reversed & (edges_reversed | (faults == Fault.SHIFTED)))


def _runs(rows: np.ndarray, neighbour_wins: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """The rows of each run in which the same neighbour wins, if it is too long for luck or known to be wrong."""
    members = np.flatnonzero(neighbour_wins)
    in_run = np.zeros(len(rows), bool)
    for run in np.split(members, np.flatnonzero(np.diff(members) > 1) + 1):
        in_run[run] = len(run) >= _SHORTEST_RUN or (len(run) > 1 and wrong[run].all())
    return in_run
