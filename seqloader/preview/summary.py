"""A sequence's rows, batches, shapes and dtypes, as text and for Jupyter."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..errors import SeqloaderError
from ..fields import Spec
from ..loader import Loader
from ..loader.batches import find_specs
from ..loader.pipeline import Pipeline
from ..text import NO_FORMULAS, describe, escaped, html_table


def summary_text(name: str, loader: Loader) -> str:
    lines = [f"  {role:<7}{field}: {spec}" for role, field, spec in _fields(loader)]
    return "\n".join([f"{name}: {_headline(loader)}", *lines])


def summary_html(name: str, loader: Loader) -> str:
    table = html_table(pd.DataFrame(_fields(loader), columns=["role", "field", "batch"], dtype=object))
    headline = f"<p><b>{escaped(name)}</b>: {escaped(_headline(loader))}</p>"
    return f'<div class="{NO_FORMULAS}">{headline}{table}</div>'


def _headline(loader: Loader) -> str:
    planner, epoch = loader.planner, loader.epoch
    facts = [
        f"{len(loader.df):,} rows in {len(epoch.plan):,} batches of {planner.batch_size}",
        f"mode {loader.options.mode!r}",
        f"epoch {epoch.number}",
        f"seed {planner.seed}",
    ]
    if planner.world_size > 1:
        facts.append(f"rank {planner.rank} of {planner.world_size}")
    recipe = loader.options.recipe
    steps = [planner.sampler, recipe.views, recipe.patches, *recipe.transforms]
    facts += [describe(step) for step in steps if step is not None]
    if recipe.pad_to_multiple:
        facts.append(f"native size padded to a multiple of {recipe.pad_to_multiple}")
    if recipe.batch_transform is not None:
        facts.append(f"shapes before the batch_transform {describe(recipe.batch_transform)}")
    return ", ".join(facts)


def _fields(loader: Loader) -> list[tuple[str, str, str]]:
    epoch, layout = loader.epoch, loader.layout
    specs, unknown = {}, "no batch"
    if len(epoch.plan):
        try:
            specs = find_specs(epoch.pipeline, epoch.plan.batch(0))
        except SeqloaderError as error:
            unknown = f"unknown ({error})"
    size = min(loader.planner.batch_size, len(epoch.plan.rows))
    known = {name: f"{(size, *_shape(epoch.pipeline, name, spec))} {spec.dtype}" for name, spec in specs.items()}
    return [(layout.roles[name], repr(field), known.get(name, unknown)) for name, field in layout.fields.items()]


def _shape(pipeline: Pipeline, name: str, spec: Spec) -> tuple[int | None, ...]:
    """That of one sample. Sides that differ from batch to batch are None."""
    if pipeline.recipe.pad_to_multiple and pipeline.has_native_size(name, np.empty(*spec)):
        return (*pipeline.view_axis(name), None, None, *spec.shape[2:])
    return (*pipeline.view_axis(name), *spec.shape)
