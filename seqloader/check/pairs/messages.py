"""What a report says of a wrong pair."""

from __future__ import annotations

import numpy as np

from ..findings import counted
from .maps import SIDE
from .scores import TURNS
from .verdicts import Fault


def describe(fault: Fault, scores: np.void, file: np.void, partner: str, usual: float) -> str:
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


def shift_text(right: int, down: int) -> str:
    shifts = []
    for step, back, forward in ((right, "left", "right"), (down, "up", "down")):
        if step > 0:
            shifts.append(f"{counted(step, 'pixel')} {forward}")
        elif step < 0:
            shifts.append(f"{counted(-step, 'pixel')} {back}")
    return " and ".join(shifts)
