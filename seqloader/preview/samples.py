"""What a preview shows: a batch as it is served, or chosen rows with a model's predictions."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
import PIL.Image

from .. import storage
from ..errors import ConfigError, require_count, without_credentials
from ..fields import ALL_VIEWS, ColumnField, Field, Layout, Picture
from ..loader import Loader, Plan, parse_settings
from ..predictions.predict import Output, Predictions
from ..predictions.truth import Truth, view_finder
from ..sources import ManifestSource, surveyed
from ..sources.manifest import cell_label
from .picture import Item, draw_sheet

_LONGEST_SIDES = {"WEBP": 16_383, "JPEG": 65_500}
_MOST_SCORES = 4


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
    truths = [Truth(loader, field) for field in loader.layout.fields.values() if isinstance(field, ColumnField)]
    views_of = view_finder(loader)
    lines = {truth.field.name for truth in truths if truth.holds_lines()}

    def items(row: int, outputs: Sequence[Output] = ()) -> Iterator[Item]:
        view_rows = views_of(row)
        for truth in truths:
            name = truth.field.name
            values = {view: truth.read(own) for view, own in truth.views(view_rows).items()}
            yield Item(loader.layout.roles[name], truth.field, values, name in lines)
        for output in outputs:
            match = next((truth for truth in truths if truth.field is output.target), None)
            if match is None or not match.fits(output):
                yield _unscored(output)
                continue
            name = match.field.name
            pairs = dict(zip(match.views(view_rows), match.pairs(output, view_rows), strict=True))
            yield Item("prediction", match.field, {view: pair[1] for view, pair in pairs.items()}, name in lines)
            if isinstance(match.field, Picture):
                yield Item("error", match.field, pairs, name in lines)

    names = _names(loader, loader.df.iloc[positions])
    for column in [column for column in rows.select_dtypes("floating") if column not in loader.df][:_MOST_SCORES]:
        for name, value in zip(names, rows[column], strict=True):
            name.append(f"{column}: {value:.3g}")
    if predictions_of is None:
        return draw_sheet((list(items(row)) for row in positions), names, overlay)
    with closing(predictions_of(positions).run(resize=False)) as predictions:
        return draw_sheet((list(items(each.row, each.outputs)) for each in predictions), names, overlay)


def _unscored(output: Output) -> Item:
    """An output that has no target to be compared with."""
    field, values = output.target, output.values
    if isinstance(field, Picture) and values.ndim >= 3:
        values = field.unscale(values)
    return Item("prediction", field, dict(enumerate(values)) if values.ndim == 4 else {0: values})


def _positions(loader: Loader, rows: pd.DataFrame) -> list[int]:
    """Where the rows are in the manifest. An index may repeat or have been reset, so it only breaks ties."""
    df = loader.df
    read = [name for field in loader.layout.fields.values() if isinstance(field, ColumnField) for name in field.columns]
    shared = [column for column in dict.fromkeys([*read, *df]) if column in df and column in rows]
    labels: dict[Any, np.ndarray] = {}
    positions = []
    for number, index in enumerate(rows.index):
        found = np.arange(len(df))
        for column in shared:
            if column not in read and len(found) == 1:
                break
            if column not in labels:
                labels[column] = np.array([str(cell_label(cell)) for cell in df[column]], object)
            same = found[labels[column][found] == str(cell_label(rows[column].iloc[number]))]
            if len(same) or column in read:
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


def save_batch(
    df: pd.DataFrame, fields: Sequence[Picture], size: Any, path: str, count: int, overlay: bool, seed: int
) -> None:
    """Draw a batch into a file, without Keras. The first field is the input, and the others are targets."""
    file_format = PIL.Image.registered_extensions().get(os.path.splitext(path)[1].lower())
    if file_format not in ("PNG", "JPEG", "WEBP"):
        raise ConfigError(f"{path} is not the name of a picture. End it in .png, .jpg or .webp.")
    layout = Layout.first_as_input(fields)
    source = ManifestSource(df, fields, size, "stretch")
    source, layout = surveyed(source, layout)
    with closing(Loader(source, layout, parse_settings(count, "train", seed=seed))) as loader:
        plan = loader.plan(0)
        picture = draw_batch(loader, plan, 0, loader.load(plan, 0).result, overlay, count)
    if max(picture.size) > _LONGEST_SIDES.get(file_format, math.inf):
        raise ConfigError(f"{count} samples are too wide for {file_format}. Show fewer, or end {path} in .png.")
    with storage.atomic_write(storage.absolute(path)) as file:
        picture.save(file, file_format)
