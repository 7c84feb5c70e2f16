"""A sequence's rows, batches, shapes and dtypes, as text and for Jupyter."""

import numpy as np
import pandas as pd

from ..errors import SeqloaderError
from ..fields import ALL_VIEWS, Spec
from ..loader import Loader, Plan
from ..text import NO_FORMULAS, describe, escaped, html_table


def summary_text(name: str, loader: Loader, plan: Plan) -> str:
    lines = [f"  {role:<7}{field}: {spec}" for role, field, spec in _fields(loader, plan)]
    return "\n".join([f"{name}: {_headline(loader, plan)}", *lines])


def summary_html(name: str, loader: Loader, plan: Plan) -> str:
    table = html_table(pd.DataFrame(_fields(loader, plan), columns=["role", "field", "batch"], dtype=object))
    headline = f"<p><b>{escaped(name)}</b>: {escaped(_headline(loader, plan))}</p>"
    return f'<div class="{NO_FORMULAS}">{headline}{table}</div>'


def _headline(loader: Loader, plan: Plan) -> str:
    settings = loader.settings
    facts = [
        f"{len(loader.df):,} rows in {len(plan):,} batches of {settings.batch_size}",
        f"mode {settings.mode!r}",
        f"epoch {plan.epoch}",
        f"seed {settings.seed}",
    ]
    if settings.world_size > 1:
        facts.append(f"rank {settings.rank} of {settings.world_size}")
    steps = [settings.sampler, settings.views, settings.patches, *settings.transforms]
    facts += [describe(step) for step in steps if step is not None]
    if settings.pad_to_multiple:
        facts.append(f"native size padded to a multiple of {settings.pad_to_multiple}")
    if settings.batch_transform is not None:
        facts.append(f"shapes before the batch_transform {describe(settings.batch_transform)}")
    return ", ".join(facts)


def _fields(loader: Loader, plan: Plan) -> list[tuple[str, str, str]]:
    specs, unknown = {}, "no batch"
    if len(plan):
        try:
            specs = loader.specs(plan)
        except SeqloaderError as error:
            unknown = f"unknown ({error})"
    layout, size = loader.layout, min(loader.settings.batch_size, len(plan.rows))
    known = {name: f"{(size, *_shape(loader, name, spec))} {spec.dtype}" for name, spec in specs.items()}
    return [(layout.roles[name], repr(field), known.get(name, unknown)) for name, field in layout.fields.items()]


def _shape(loader: Loader, name: str, spec: Spec) -> tuple[int | None, ...]:
    """That of one sample. Sides that differ from batch to batch are None."""
    settings, layout = loader.settings, loader.layout
    shape: tuple[int | None, ...] = spec.shape
    if name in loader.source.settings:
        has_native_size = loader.source.settings[name].size is None
    else:
        has_native_size = layout.fields[name].is_spatial(np.empty(*spec), layout.roles[name])
    if settings.pad_to_multiple and has_native_size:
        shape = (None, None, *shape[2:])
    if settings.views and loader.view_of[name] == ALL_VIEWS:
        shape = (settings.views.count, *shape)
    return shape
