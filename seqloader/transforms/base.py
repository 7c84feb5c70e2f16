"""The contract of a transform."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from ..errors import ConfigError
from .sample import Sample, as_sample

Transform = Callable[[Sample, np.random.Generator], Mapping[str, Any]]
Parameters = TypeVar("Parameters")


class BuiltInTransform(ABC, Generic[Parameters]):
    """A transform that first draws its parameters and then applies them.

    It takes masks of any integer dtype, and changes no array in place.
    """

    moves_pixels: ClassVar[bool] = False

    @abstractmethod
    def draw(self, sample: Sample, rng: np.random.Generator) -> Parameters:
        """All of its randomness. It may look at the sample's shapes, but not at its values."""

    @abstractmethod
    def apply(self, sample: Sample, parameters: Parameters) -> None:
        """Replace the sample's arrays with changed ones."""

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> Sample:
        """Return a changed copy of the sample. A sequence calls this for you, as can a transform of your own.

        Args:
            sample: This is a `Sample`, or a plain dict of arrays, all of which then count as inputs.
            rng: All randomness comes from this generator.
        """
        sample = as_sample(sample)
        self.apply(sample, self.draw(sample, rng))
        return sample


def is_built_in(transform: Transform) -> bool:
    """A subclass with a `__call__` of its own is a user's function."""
    return type(transform).__call__ is BuiltInTransform.__call__


def parse_range(argument: str, value: Any, example: str) -> tuple[float, float]:
    """A user's `(lowest, highest)`, or one number for both. Neither may be negative."""
    ends = value
    if isinstance(value, Real):
        ends = (value, value)
    try:
        lowest, highest = ends
        if 0 <= lowest <= highest < math.inf:
            return float(lowest), float(highest)
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"{argument} must be (lowest, highest) from 0 up, as in {example}, but is {value!r}.")


def parse_transforms(transform: Any) -> tuple[Transform, ...]:
    if transform is None:
        return ()
    transforms = (transform,)
    if isinstance(transform, list | tuple):
        transforms = tuple(transform)
    for item in transforms:
        if not callable(item) or isinstance(item, type):
            raise ConfigError(
                f"transform takes a function (sample, rng) such as RandomFlip(), or a list of them, but got {item!r}."
            )
    return transforms
