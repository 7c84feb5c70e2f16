"""Neighbouring crops, flips, turns, warps and changes of colour, done together for a whole run of samples.

Such a transform only describes its change. Movements multiply into one matrix, so a picture is resampled once, and
a last warp or change of colour writes straight into the batch. That also leaves little Python to hold the GIL.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np

from ..errors import ConfigError
from ..fields import Field, WarpRule, moved_points, window_matrix
from ..images import Window
from ..images.kernels import compiled_transforms
from ..images.settings import Size
from .base import BuiltInTransform
from .mixing import Mixing, mix
from .resample import EXACT, cropped, warp
from .sample import Run, Sample, picture_under, spatial_arrays
from .stacks import Pictures, copied
from .streams import Streams

# From a picture's height and width to a 3×3 matrix for each sample, in which (0, 0) is the picture's centre.
Motion = Callable[[int, int], np.ndarray]


def new_matrices(loop: Callable[..., None], of_each_sample: np.ndarray, *arguments: Any) -> np.ndarray:
    """The result of one of `compiled_transforms`."""
    matrices = np.empty((len(of_each_sample), 3, 3))
    loop(of_each_sample, *arguments, matrices)
    return matrices


class _Deferred:
    """One field's pictures with the work that is still to be done on them: first a warp, then a mixing."""

    def __init__(self, pictures: Pictures) -> None:
        self._pictures = pictures
        self._matrices: np.ndarray | None = None
        self._rule = EXACT
        self._mixing: Mixing | None = None

    def move(self, matrices: np.ndarray, rule: WarpRule) -> None:
        # Two resamplings in one would be sharper than one after the other, and so give other pixels.
        if self._mixing or (rule is not EXACT and self._rule is not EXACT):
            self.result()
        if self._matrices is not None:
            matrices = new_matrices(compiled_transforms.products, matrices, self._matrices)
        self._matrices = matrices
        if rule is not EXACT:
            self._rule = rule

    def mix(self, mixing: Mixing) -> None:
        if self._mixing:
            self.result()
        self._mixing = mixing

    def result(self, out: np.ndarray | None = None) -> Pictures:
        if self._matrices is not None:
            self._pictures = warp(self._pictures, self._matrices, self._rule, out)
        elif self._mixing:  # It works in place, and these pictures may be the user's own.
            self._pictures = copied(self._pictures, out)
        if self._mixing:
            mix(np.asarray(self._pictures), self._mixing)
        self._matrices, self._rule, self._mixing = None, EXACT, None
        return self._pictures


class FusedRun:
    """A run whose samples all have the shapes and dtypes of `first`, before and after each fused transform."""

    def __init__(self, run: Run, fields: Mapping[str, Field], roles: Mapping[str, str]) -> None:
        self.first = Sample({name: run[name][0] for name in fields}, fields, roles)
        self.spatial = spatial_arrays(self.first)
        self._run = dict(run)
        self._deferred = {name: _Deferred(run[name]) for name in self.spatial}

    def move(self, motion: Motion, rules: Mapping[str, WarpRule] | None = None) -> None:
        """Move the pictures about their centres. `rules` says how each is resampled, unless whole pixels move."""
        about_centre = compiled_transforms.about_centre
        sizes = {name: array.shape[:2] for name, array in self.spatial.items()}
        matrices = {size: new_matrices(about_centre, motion(*size), *size) for size in set(sizes.values())}
        for name, deferred in self._deferred.items():
            deferred.move(matrices[sizes[name]], rules[name] if rules else EXACT)
        for name, field in self.first.fields.items():
            if field.holds_points and sizes:
                size = sizes[picture_under(field, self.first)]
                moves = zip(self._run[name], matrices[size], strict=True)
                self._run[name] = [moved_points(points, matrix[:2], size) for points, matrix in moves]

    def crop(self, windows: Sequence[Window], size: Size) -> None:
        """Cut a window from each sample, and bring it to `size`. Both are in the pixels of its smallest picture.

        The pictures differ in size by whole factors at most.
        """
        smallest = min((array.shape[:2] for array in self.spatial.values()), default=size)
        cuts = {}
        for name, array in self.spatial.items():
            down, across = array.shape[0] // smallest[0], array.shape[1] // smallest[1]
            cuts[name] = [window.scaled(down, across) for window in windows], (size[0] * down, size[1] * across)
        for name, field in self.first.fields.items():
            if field.holds_points and cuts:
                their_windows, new_size = cuts[picture_under(field, self.first)]
                self._run[name] = [
                    moved_points(points, window_matrix(window, (0, 0, *new_size)), new_size)
                    for points, window in zip(self._run[name], their_windows, strict=True)
                ]
        for name, (their_windows, new_size) in cuts.items():
            pictures = cropped(self._deferred[name].result(), their_windows, new_size, self.first.fields[name])
            self._deferred[name] = _Deferred(pictures)
            self.first[name] = self.spatial[name] = pictures[0]

    def mix(self, mixing: Mixing) -> None:
        for name, field in self.first.fields.items():
            if field.has_colors(self.first.roles[name]):
                shape = self.first[name].shape
                if shape[2:] not in ((1,), (3,), (4,)):
                    raise ConfigError(f"{name!r} has the shape {shape}, which is not gray, RGB or RGBA.")
                self._deferred[name].mix(mixing)

    def finish(self, into: Mapping[str, np.ndarray]) -> Run:
        """A field's pictures go straight into its array in `into`, if it has one and they fit."""
        return {**self._run, **{name: deferred.result(into.get(name)) for name, deferred in self._deferred.items()}}


@contextmanager
def as_run(sample: Sample) -> Iterator[FusedRun]:
    """The sample as a run of one. After the block, it holds the changed arrays."""
    run = FusedRun({name: [sample[name]] for name in sample.fields}, sample.fields, sample.roles)
    yield run
    sample.update({name: values[0] for name, values in run.finish({}).items()})


class FusedTransform(BuiltInTransform[np.ndarray]):
    needs_loops: ClassVar[bool] = True  # those of `compiled_transforms`

    @abstractmethod
    def draw_each(self, first: Sample, streams: Streams) -> np.ndarray:
        """The parameters of each sample of a run, along the first axis. All have the shapes of `first`."""

    @abstractmethod
    def describe_change(self, run: FusedRun, parameters: np.ndarray) -> None:
        """Tell the run what to do, given the parameters that were drawn for its samples."""

    def draw(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
        return self.draw_each(sample, Streams([rng]))

    def apply(self, sample: Sample, parameters: np.ndarray) -> None:
        with as_run(sample) as run:
            self.describe_change(run, parameters)
