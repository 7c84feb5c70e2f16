"""The transform itself, which runs private copies of the user's pipeline."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ConfigError
from ...fields import Field
from ...images.settings import Size
from ..base import BuiltInTransform
from ..sample import Sample
from .kinds import is_a, refuse_unsupported, refuse_with
from .steps import Step


@dataclass(repr=False, eq=False, init=False)
class Albumentations(BuiltInTransform[int]):
    """Runs an Albumentations pipeline with the sample's own randomness, so a seed gives one result on any threads.

    Geometry moves images, masks, weights and points together. Colour, noise, blur and dropout reach only input
    images. A step that cannot keep the fields together, or that scales pixels as `Normalize` does, is refused.

    Args:
        compose: This is an `albumentations.Compose`, or one of that library's transforms. It is copied, and never
            changed.
    """

    moves_pixels = True

    def __init__(self, compose: Any) -> None:
        if not is_a(compose, "BaseCompose", "BasicTransform"):
            raise ConfigError(f"Albumentations takes an albumentations.Compose, but got a {type(compose).__name__}.")
        for part in _parts(compose):
            refuse_unsupported(part)
        self._compose = copy.deepcopy(compose)
        self._idle: list[Any] = []  # The library keeps state while it runs, so each running call takes its own copy.

    def draw(self, sample: Sample, rng: np.random.Generator) -> int:
        """The seed of all the library's draws."""
        return int(rng.integers(1 << 63))

    def apply(self, sample: Sample, parameters: int) -> None:
        try:
            pipeline = self._idle.pop()
        except IndexError:
            pipeline = _with_steps(copy.deepcopy(self._compose))
        rng = np.random.default_rng(parameters)
        if not isinstance(pipeline, Step):
            pipeline.set_random_state(rng, random.Random(parameters))
        pipeline(sample=sample, rng=rng)
        self._idle.append(pipeline)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._compose,)

    def __repr__(self) -> str:
        return f"Albumentations({type(self._compose).__name__})"


def refuse_fields(adapter: Albumentations, fields: Mapping[str, Field], sizes: Mapping[str, Size]) -> None:
    """Raise a `ConfigError` if the pipeline cannot keep these fields, with pictures of these sizes, together."""
    for part in _parts(adapter._compose):
        refuse_with(part, fields, sizes)


def _parts(transform: Any) -> Iterator[Any]:
    yield transform
    if is_a(transform, "BaseCompose"):
        for inner in transform.transforms:
            yield from _parts(inner)


def _with_steps(transform: Any) -> Any:
    """The library still chooses which transforms run, but each of them then works on a whole sample."""
    if not is_a(transform, "BaseCompose"):
        return Step(transform)
    transform.transforms = [_with_steps(inner) for inner in transform.transforms]
    # Its own checks and filters expect the library's targets, and get a sample.
    transform.processors, transform.check_each_transform = {}, ()
    transform.strict = transform.is_check_shapes = transform.save_applied_params = False
    return transform
