"""What a preview shows: a summary, a batch as it is served, or chosen rows with a model's predictions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import PIL.Image

from .. import storage
from ..errors import ConfigError, SeqloaderError, require_count, without_credentials
from ..fields import ALL_VIEWS, ColumnField, Field, Picture, Spec
from ..loader import Loader, Plan
from ..predictions import Predictions
from ..predictions.model import Output
from ..predictions.scores import MisfitError, Truth, view_finder
from ..sources.manifest import cell_label
from ..text import NO_FORMULAS, describe, escaped, html_table
from .picture import Item, draw_sheet

_MOST_SCORES = 4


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


def draw_batch(
    loader: Loader, plan: Plan, index: int, batch: tuple[Any, ...], overlay: bool, count: int
) -> PIL.Image.Image:
    rows = loader.rows(plan, index).iloc[: require_count("count", count)]
    arrays = [(loader.layout.roles[field.name], field, array) for field, array in loader.layout.pair_up(batch)]
    samples = (
        [_served(loader, role, field, np.asarray(array)[slot]) for role, field, array in arrays]
        for slot in range(len(rows))
    )
    return draw_sheet(samples, _names(loader, rows), overlay)


def _served(loader: Loader, role: str, field: Field, values: np.ndarray) -> Item:
    view, views = loader.view_of[field.name], loader.settings.views
    if isinstance(field, Picture):
        values = field.unscale(values)
    if view != ALL_VIEWS:
        return Item(role, field, {int(view): values})
    return Item(role, field, dict(enumerate(values)) if views and values.shape[:1] == (views.count,) else {0: values})


def draw_rows(
    loader: Loader,
    rows: pd.DataFrame,
    predictions_of: Callable[[list[int]], Predictions] | None,
    overlay: bool,
    count: int,
) -> PIL.Image.Image:
    """The rows as their files hold them, which is how they are scored."""
    if not isinstance(rows, pd.DataFrame) or len(rows) == 0:
        raise ConfigError(f"rows= takes some rows of the manifest, as in seq.df.iloc[[3, 7]], but got {rows!r:.40}.")
    rows = rows.iloc[: require_count("count", count)]
    positions = _positions(loader, rows)
    fields = [field for field in loader.layout.fields.values() if isinstance(field, ColumnField)]
    truths, views_of = {field.name: Truth(loader, field) for field in fields}, view_finder(loader)
    lines = {name: truth.holds_lines() for name, truth in truths.items()}

    def items(row: int, outputs: Sequence[Output] = ()) -> Iterator[Item]:
        for name, truth in truths.items():
            values = {view: truth.read(own) for view, own in truth.views(views_of(row)).items()}
            yield Item(loader.layout.roles[name], truth.field, values, lines[name])
        for output in outputs:
            yield from predicted(output, views_of(row))

    def predicted(output: Output, view_rows: list[int]) -> list[Item]:
        values, _, field = output
        if field and (truth := truths.get(field.name)):
            with suppress(MisfitError):  # It can still be shown, without its error.
                pairs = dict(zip(truth.views(view_rows), truth.pairs(output, view_rows), strict=True))
                guess = Item("prediction", field, {view: pair[1] for view, pair in pairs.items()}, lines[field.name])
                return [guess, guess._replace(role="error", views=pairs)] if isinstance(field, Picture) else [guess]
        if isinstance(field, Picture) and values.ndim >= 3:
            values = field.unscale(values)
        return [Item("prediction", field, dict(enumerate(values)) if values.ndim == 4 else {0: values})]

    names = _names(loader, loader.df.iloc[positions])
    for column in [column for column in rows.select_dtypes("floating") if column not in loader.df][:_MOST_SCORES]:
        for name, value in zip(names, rows[column], strict=True):
            name.append(f"{column}: {value:.3g}")
    if predictions_of is None:
        return draw_sheet((list(items(row)) for row in positions), names, overlay)
    with closing(predictions_of(positions).run(resize=False)) as predictions:
        return draw_sheet((list(items(each.row, each.outputs)) for each in predictions), names, overlay)


def _positions(loader: Loader, rows: pd.DataFrame) -> list[int]:
    """Where the rows are in the manifest. An index may repeat or have been reset, so it only breaks ties."""
    df = loader.df
    read = [name for field in loader.layout.fields.values() if isinstance(field, ColumnField) for name in field.columns]
    shared = [column for column in dict.fromkeys([*read, *df]) if column in df and column in rows]
    labels = cache(lambda column: np.array([str(cell_label(cell)) for cell in df[column]], object))
    positions = []
    for number, index in enumerate(rows.index):
        found = np.arange(len(df))
        for column in shared:
            if column in read or len(found) > 1:
                same = found[labels(column)[found] == str(cell_label(rows[column].iloc[number]))]
                if len(same) or column in read:  # Any other column may have been edited.
                    found = same
        same = found[df.index[found].isin([index])]
        if len(same) or len(found) == len(df) > 1:
            found = same
        if not len(found):
            raise ConfigError(f"Row {index!r} of rows= is not in this sequence. Pass rows of its df, or of its scores.")
        positions.append(int(found[0]))
    return positions


def _names(loader: Loader, rows: pd.DataFrame) -> list[list[str]]:
    columns = [column for column in ("Class", "Name", "Angle") if column in rows]
    if columns:
        return [list(map(str, row)) for row in rows[columns].itertuples(index=False)]
    paths = [field.column for field in loader.source.fields if field.name in loader.source.settings]
    if paths and paths[0] in rows and not isinstance(rows[paths[0]].iloc[0], bytes | np.ndarray):
        return [[storage.basename(without_credentials(str(path)))] for path in rows[paths[0]]]
    return [[f"row {label}"] for label in rows.index]
