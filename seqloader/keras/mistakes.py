"""Telling someone who comes from a hand-written Sequence, or from Keras's old generators, what to write."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

from ..errors import ConfigError

Init = TypeVar("Init", bound=Callable[..., None])

_SIZE = "size=(height, width)"
_AFFINE = "transform=sl.RandomAffine(degrees, translate=, scale=, shear=)"
_LABEL = "targets=sl.Label(column, classes=..., one_hot=...)"
_OLD_KEYWORDS = {
    "shuffle": 'mode="train" to shuffle, or mode="val" or sampler=sl.InOrder() not to',
    "target_size": _SIZE,
    "image_size": _SIZE,
    "dim": _SIZE,
    "bsz": "batch_size=",
    "dataframe": "df=",
    "directory": "sl.build_manifest(directory) as the first argument",
    "x_col": "inputs=sl.Image(column)",
    "y_col": "targets=sl.Image(column) or targets=sl.Label(column)",
    "weight_col": "weights=sl.Values(column)",
    "color_mode": "inputs=sl.Image(column, color_mode)",
    "interpolation": "inputs=sl.Image(column, resize=...)",
    "rescale": "inputs=sl.Image(column, value_range=...); pixels are already scaled from 0 to 1",
    "class_mode": _LABEL,
    "label_mode": _LABEL,
    "classes": _LABEL,
    "class_names": _LABEL,
    "validation_split": "one sequence for each part of sl.split_manifest(df)",
    "subset": "one sequence for each part of sl.split_manifest(df)",
    "preprocessing_function": "batch_transform=lambda batch, rng: (function(batch[0]), *batch[1:])",
    "horizontal_flip": "transform=sl.RandomFlip()",
    "vertical_flip": "transform=sl.RandomFlip(vertical=True)",
    "rotation_range": _AFFINE,
    "width_shift_range": _AFFINE,
    "height_shift_range": _AFFINE,
    "zoom_range": _AFFINE,
    "shear_range": _AFFINE,
    "brightness_range": "transform=sl.ColorJitter(brightness)",
    "crop_to_aspect_ratio": 'fit="crop"',
    "keep_aspect_ratio": 'fit="crop"',
    "pad_to_aspect_ratio": 'fit="pad"',
    "drop_last": "drop_remainder=True",
    "transforms": "transform=, which also takes a list",
    "num_workers": "threads=",
}
CALL_SUPER = "Delete your __init__, or start it with super().__init__(df, batch_size, mode)"


def explain_arguments(init: Init) -> Init:
    """Makes a sequence's `__init__` name the replacement for an old keyword, and for a call without data."""
    data_name = list(inspect.signature(init).parameters)[1]

    @wraps(init)
    def checked(self: Any, *arguments: Any, **keywords: Any) -> None:
        for name in keywords:
            if name in _OLD_KEYWORDS:
                raise TypeError(f"{type(self).__name__} takes no {name}=. Pass {_OLD_KEYWORDS[name]}.")
        if not arguments and data_name not in keywords and type(self).__init__ is not checked:
            raise TypeError(f"{type(self).__name__} passes no data to its base class. {CALL_SUPER}.")
        init(self, *arguments, **keywords)

    return cast(Init, checked)


class SetByInit:
    """Stands in for an attribute that `__init__` sets, and is reached only if that has not run."""

    def __get__(self, sequence: Any, owner: type) -> Any:
        if sequence is None:
            return self
        raise ConfigError(f"{owner.__name__} has not called the __init__ of its base class. {CALL_SUPER}.")


class PathList(list[str]):
    """Paths in manifest order, which tell their sequence when they are sliced as a hand-written one slices them."""

    def __init__(self, paths: Iterable[str], on_slice: Callable[[], None]) -> None:
        super().__init__(paths)
        self._on_slice = weakref.WeakMethod(on_slice)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and (on_slice := self._on_slice()):
            on_slice()
        return super().__getitem__(index)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def refuse_assignment(sequence: Any, name: str) -> NoReturn:
    raise AttributeError(
        f"{type(sequence).__name__} sets self.{name}, which its base class provides. "
        "Delete that line, and pass the settings to super().__init__(df, batch_size, mode)."
    )
