"""The contract of a transform, and a list of transforms run on one sample."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeGuard

import numpy as np

from ..errors import ConfigError, SampleError, SeqloaderError, describe_error
from ..text import describe
from .sample import BadPhoto, Sample, as_sample

Transform = Callable[[Sample, np.random.Generator], Mapping[str, Any]]


class BuiltInTransform(ABC):
    """A transform that may leave work pending. It takes masks of any integer dtype, and writes into no array."""

    moves_pixels = False

    @abstractmethod
    def change(self, sample: Sample, rng: np.random.Generator) -> None:
        """Replace the sample's arrays, or leave work pending on it.

        How many numbers it draws must not depend on the sample, so that all views keep the same draws after it.
        """

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> Sample:
        """Return a changed copy of the sample, as a transform of your own may need.

        Args:
            sample: A `Sample`, or a plain dict of arrays, all of which then count as inputs.
            rng: The source of all randomness.
        """
        sample = as_sample(sample)
        self.change(sample, rng)
        sample.settle()
        return sample


@dataclass(frozen=True, repr=False)
class Maybe:
    """Runs a transform for a share of the samples, and leaves the others as they are.

    Args:
        probability: The chance that a sample is transformed, from 0 to 1.
        transform: Any transform, or a list of them, of which either all or none run.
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
        """Return a changed copy of the sample, as a transform of your own may need.

        Args:
            sample: A `Sample`, or a plain dict of arrays, all of which then count as inputs.
            rng: The source of all randomness.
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


def apply_transforms(transforms: Sequence[Transform], sample: Sample, rng: np.random.Generator) -> Sample:
    """The changed sample, with the last work still pending. The caller adds the row to a `SampleError`."""
    dtypes = None  # those before the first function of the user's, which alone can get them wrong
    for transform in _chosen(transforms, rng):
        try:
            if is_built_in(transform):
                transform.change(sample, rng)
                continue
            sample.settle()
            if dtypes is None:
                dtypes = {name: np.asarray(sample[name]).dtype for name in sample.fields}
                sample.update({name: field.for_function(sample[name]) for name, field in sample.fields.items()})
            result = transform(sample, rng)
        except BadPhoto:
            raise
        except Exception as error:
            raise _failure(transform, error) from error
        sample = _returned_sample(transform, result, sample)
    if dtypes is not None:
        _check_dtypes(sample, dtypes)
    return sample


def moves_pixels(transforms: Sequence[Transform]) -> bool:
    return any(getattr(transform, "moves_pixels", False) for transform in possible(transforms))


def is_built_in(transform: Transform) -> TypeGuard[BuiltInTransform]:
    """A subclass with a `__call__` of its own is a user's function."""
    return type(transform).__call__ is BuiltInTransform.__call__


def either_way(rng: np.random.Generator, limit: float) -> float:
    """A random amount from `-limit` to `limit`. It is one number, as an array would hand the GIL to another thread."""
    if not limit:
        return 0.0
    return (2 * rng.random() - 1) * float(limit)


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


def _chosen(transforms: Iterable[Transform], rng: np.random.Generator) -> Iterator[Transform]:
    """Those that run for one sample. Each `Maybe` draws only once the transforms before it have been taken."""
    for transform in transforms:
        if type(transform) is Maybe:
            yield from _chosen(transform._chosen(rng), rng)
        else:
            yield transform


def possible(transforms: Iterable[Transform]) -> Iterator[Transform]:
    """All that may run, with each `Maybe` replaced by what it holds."""
    for transform in transforms:
        if type(transform) is Maybe:
            yield from possible(transform.transform)
        else:
            yield transform


def _returned_sample(function: Transform, result: Any, given: Sample) -> Sample:
    """Other keys than the fields' stay, as notes for a later function."""
    if not isinstance(result, Mapping) or not given.fields.keys() <= result.keys():
        gave = type(result).__name__
        if isinstance(result, Mapping):
            gave = str(list(result))
        raise _blame(function, f"returned {gave}", f"Return the sample, with all of {list(given.fields)}.")
    sample = Sample(result, given.fields, given.roles)
    for name in sample.fields:
        try:
            sample[name] = np.asarray(sample[name])
        except (TypeError, ValueError) as error:
            raise _blame(function, f"returned no array for {name!r}: {describe_error(error)}", "") from error
    return sample


def _check_dtypes(sample: Sample, before: Mapping[str, np.dtype]) -> None:
    for name, value in sample.items():  # Pending work changes no dtype that matters here.
        if name in before and value.dtype != before[name]:
            try:
                sample.fields[name].check_transformed(before[name], value.dtype)
            except SampleError as error:
                raise error.at(column=name) from None


def _failure(transform: Transform, error: Exception) -> SampleError:
    remedy = ""
    if not is_built_in(transform) and not isinstance(error, SeqloaderError):
        remedy = "It is called with (sample, rng), where sample is a dict of arrays by field name."
    return _blame(transform, f"failed: {describe_error(error)}".rstrip("."), remedy)


def _blame(transform: Transform, cause: str, remedy: str) -> SampleError:
    name = getattr(transform, "__name__", type(transform).__name__)
    return SampleError(f"the transform {name} {cause}", remedy, kind="transform")
