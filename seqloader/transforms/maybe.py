"""Transforms that run for only some samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..errors import ConfigError
from ..text import describe
from .base import Transform, parse_transforms
from .sample import Sample, as_sample


@dataclass(frozen=True, repr=False)
class Maybe:
    """Runs a transform for a share of the samples, and leaves the others as they are.

    Args:
        probability: Each sample is transformed with this chance, from 0 to 1.
        transform: This is any transform, or a list of them, of which either all or none run.
    """

    probability: float
    transform: Any

    def __post_init__(self) -> None:
        if not isinstance(self.probability, Real) or not 0 <= self.probability <= 1:
            raise ConfigError(
                "Maybe takes a probability from 0 to 1 first, as in Maybe(0.3, RandomBlur()), "
                f"but got {self.probability!r}."
            )
        object.__setattr__(self, "probability", float(self.probability))
        object.__setattr__(self, "transform", parse_transforms(self.transform))
        if not self.transform:
            raise ConfigError("Maybe needs a transform or a list of them, as in Maybe(0.3, RandomBlur()).")

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> Sample:
        """Return a changed copy of the sample. A sequence calls this for you, as can a transform of your own.

        Args:
            sample: This is a `Sample`, or a plain dict of arrays, all of which then count as inputs.
            rng: All randomness comes from this generator.
        """
        sample = as_sample(sample)
        for transform in self._chosen(rng):
            sample = Sample(transform(sample, rng), sample.fields, sample.roles)
        return sample

    def _chosen(self, rng: np.random.Generator) -> tuple[Transform, ...]:
        if rng.random() < self.probability:
            return self.transform
        return ()

    def __repr__(self) -> str:
        return f"Maybe({self.probability}, [{', '.join(map(describe, self.transform))}])"


def chosen_transforms(transforms: Iterable[Transform], rng: np.random.Generator) -> Iterator[Transform]:
    """Those that run for one sample. Each `Maybe` draws only once the transforms before it have been taken."""
    for transform in transforms:
        if type(transform) is Maybe:
            yield from chosen_transforms(transform._chosen(rng), rng)
        else:
            yield transform


def possible_transforms(transforms: Iterable[Transform]) -> Iterator[Transform]:
    """All that may run, with each `Maybe` replaced by what it holds."""
    for transform in transforms:
        if type(transform) is Maybe:
            yield from possible_transforms(transform.transform)
        else:
            yield transform
