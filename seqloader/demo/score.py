"""How well predicted wireframes match their targets."""

from __future__ import annotations

import numpy as np


def line_f1(targets: np.ndarray, predictions: np.ndarray) -> float:
    """The F1 score of the pixels that lie on a line: 1 for a perfect match, 0 for a blank page.

    A pixel is on a line if it is nearer to the targets' strongest ink than to their paper, so lines may be
    dark on light or light on dark, and faint.
    """
    paper = np.median(targets)
    ink = max(targets.min(), targets.max(), key=lambda shade: abs(shade - paper))
    wanted, drawn = (np.abs(pages - ink) < np.abs(pages - paper) for pages in (targets, predictions))
    return float(2 * (wanted & drawn).sum() / max(wanted.sum() + drawn.sum(), 1))
