"""A batch and its predictions, taken apart into one array for each field and view."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..errors import ConfigError
from ..fields import ALL_VIEWS, Field
from ..loader.pipeline import Pipeline


class Strip(NamedTuple):
    title: str
    field: Field | None
    array: np.ndarray  # with one value for each sample
    view: int | None = None  # None where the sequence has no views
    predicted: bool = False


def strips_of(pipeline: Pipeline, batch: tuple[Any, ...], predictions: Any) -> list[Strip]:
    layout = pipeline.layout
    whole = [Strip(field.name, field, np.asarray(array)) for field, array in layout.pair_up(batch)]
    if predictions is not None:
        targets = [strip for strip in whole if layout.roles[strip.title] == "target"]
        outputs = [np.asarray(output) for output in layout.in_target_order(predictions)]
        if any(output.shape[:1] != whole[0].array.shape[:1] for output in outputs):
            raise ConfigError(
                f"The batch has {len(whole[0].array)} samples, but the model's outputs have the shapes "
                f"{[output.shape for output in outputs]}, so they cannot be shown together. Drop model=."
            )
        if len(outputs) == len(targets):
            whole += map(_prediction, targets, outputs)
        else:
            whole += [Strip(f"output {n}", None, output, predicted=True) for n, output in enumerate(outputs, 1)]
    return [view for strip in whole for view in _views(pipeline, strip)]


def _prediction(target: Strip, output: np.ndarray) -> Strip:
    if target.field and target.field.holds_points and output.size == target.array.size:
        output = output.reshape(target.array.shape)  # A Dense layer gives them flat.
    return target._replace(array=output, predicted=True)


def _views(pipeline: Pipeline, strip: Strip) -> Iterator[Strip]:
    views = pipeline.recipe.views
    if views is None:
        yield strip
        return
    if strip.field is None:
        has_axis = strip.array.ndim == 5
    elif (view := pipeline.gatherer.view_of[strip.title]) != ALL_VIEWS:
        yield strip._replace(view=int(view))
        return
    else:
        has_axis = strip.array.shape[1:2] == (views.count,)
    if has_axis:
        for number in range(strip.array.shape[1]):
            yield strip._replace(array=strip.array[:, number], view=number)
    else:
        yield strip
