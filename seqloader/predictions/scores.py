"""A score for every row: its prediction against what its target's file holds, at that file's size."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..concurrency import map_in_order
from ..errors import ConfigError, SampleError, listed
from ..fields import ALL_VIEWS, ColumnField, Field, Image, Label, LabelTable, Mask, Picture
from ..images import BANDS
from ..images.preparing import scale_into
from ..loader import Loader
from ..loader.randomness import Picks
from ..manifest import evenly_spaced_rows
from ..samplers import InOrder
from .metrics import Overlap, is_line_drawing, line_f1, mae, measured, psnr, rmse, ssim
from .model import Output, resized
from .predict import Prediction, Predictions

_MEASURES = {"mae": mae, "rmse": rmse, "psnr": psnr, "ssim": ssim, "line_f1": line_f1}
_ROWS_LOOKED_AT = 7

Metrics = dict[str, Callable[[Any, Any], Any] | None]  # None for a built-in one
Scores = tuple[dict[str, Any], list[Overlap]]  # of one sample and target: by name, and the overlap of each view


class Truth:
    """Reads one field of any row, unresized and unchanged. Threads may share it."""

    def __init__(self, loader: Loader, field: Field) -> None:
        self.field, self._loader = field, loader
        self._table = loader.tables.get(field.name)
        source = loader.source.uncached()  # A cache holds the pictures resized.
        self._source = source.only([each for each in source.fields if each.name == field.name])
        self.has_bands = isinstance(field, Image) and field.color_mode == BANDS
        self.has_views = loader.settings.views is not None and loader.view_of[field.name] == ALL_VIEWS

    def views(self, view_rows: Sequence[int]) -> dict[int, int]:
        """Those rows of a sample that the field takes, by the view's number."""
        numbers = range(len(view_rows)) if self.has_views else [int(self._loader.view_of[self.field.name])]
        return {number: view_rows[number] for number in numbers}

    def read(self, row: int) -> Any:
        """An `Image` from 0 to 1, a `Mask` or `Label` as ids, and numbers as they are."""
        if self._table is not None:
            values = self._table.take([row], ())[0]
            return values.argmax() if isinstance(self.field, Label) and self.field.one_hot else values
        (field,) = self._source.fields
        (value,) = self._source.fetch([row])[field.name]
        try:
            if settings := value.encoding.settings:
                unresized = value.encoding._replace(settings=replace(settings, size=None))
                values = replace(value, encoding=unresized).decode()
            else:
                values = value.as_stored().pixels if isinstance(field, Picture) else value.decode()
        except SampleError as error:
            raise error.at(path=self._source.path(field, row), row=row, column=field.column) from None
        if isinstance(field, Image):
            levels = np.empty(values.shape, np.float32)
            scale_into(levels, values)
            return levels
        return values.astype(np.int32) if isinstance(field, Mask) else values

    def holds_lines(self) -> bool:
        """Whether the column holds line drawings, judged by rows that are the same on every rank."""
        if not isinstance(self.field, Image) or self.has_bands:
            return False
        if self.field.resize == "lines":
            return True
        votes = [is_line_drawing(self.read(row)) for row in evenly_spaced_rows(len(self._loader.df), _ROWS_LOOKED_AT)]
        return votes.count(True) > votes.count(False)

    def pairs(self, output: Output, view_rows: Sequence[int]) -> Iterator[tuple[Any, np.ndarray]]:
        """The target and the prediction of each view. Pictures get the target's size and scale."""
        field, rows = self.field, self.views(view_rows).values()
        predicted = np.asarray(output.values if self.has_views else output.values[None])
        if not isinstance(field, Picture) and predicted.size % len(rows) == 0:
            predicted = predicted.reshape(len(rows), -1)
        for number, row in enumerate(rows):
            target, shape = self.read(row), predicted.shape[1:]
            if isinstance(field, Picture):
                fits = len(shape) == 3 and (isinstance(field, Mask) or shape[2] == target.shape[2])
            else:
                fits = isinstance(field, Label) or shape == (target.size,)
            if not fits or len(predicted) != len(rows):
                raise MisfitError(
                    f"The model gives the shape {output.values.shape} for {field}, which has {len(rows)} of the shape "
                    f"{target.shape}, so they cannot be compared. Pass the targets= that the model was trained on."
                )
            values = predicted[number]
            if isinstance(field, Picture):
                yield target, field.unscale(resized(values, target.shape[:2], field))
            else:
                yield target, values if isinstance(field, Label) else values.reshape(target.shape)


class MisfitError(ConfigError):
    """An output cannot be compared with its target."""


def view_finder(loader: Loader) -> Callable[[int], list[int]]:
    """A function from a sample's row to the rows of all its views, as they are outside training."""
    if loader.settings.views is None:
        return lambda row: [row]
    groups = loader.with_settings(mode="predict", sampler=InOrder()).groups
    assert groups is not None
    return lambda row: groups.views_of(Picks(0, 0, (row,), (0,)))[0].tolist()


def score_rows(predictions: Predictions, metrics: Any = None) -> pd.DataFrame:
    loader, asked = predictions.loader, _parse_metrics(metrics)
    layout = loader.layout
    targets = [field for name, field in layout.fields.items() if layout.roles[name] == "target"]
    scorers = [_Scorer(loader, field, asked) for field in targets if isinstance(field, ColumnField)]
    if not scorers:
        raise ConfigError("Scores need targets, but the sequence has none. Pass targets=, and rows that have them.")
    known = list(dict.fromkeys(name for scorer in scorers for name in scorer.known))
    if unknown := [name for name, function in (asked or {}).items() if function is None and name not in known]:
        raise ConfigError(
            f"metrics= names {listed(unknown)}, but these targets have {listed(known)}. "
            "Name some of those, or pass {name: function(target, prediction)}."
        )
    scorers = [scorer for scorer in scorers if scorer.metrics]
    # Scores get their target's name in front where they would overwrite each other, or what the sequence reads.
    names = [name for scorer in scorers for name in scorer.metrics]
    read = {column for field in layout.fields.values() if isinstance(field, ColumnField) for column in field.columns}
    masks = sum(isinstance(scorer.field, Mask) for scorer in scorers)
    if len(set(names)) < len(names) or read.intersection(names) or masks > 1:
        for scorer in scorers:
            scorer.prefix = f"{scorer.field.name}_"
    views_of = view_finder(loader)

    def score(prediction: Prediction) -> tuple[int, dict[_Scorer, Scores]]:
        outputs = {output.target.name: output for output in reversed(prediction.outputs) if output.target}
        scored = [scorer for scorer in scorers if scorer.field.name in outputs]
        if not scored:
            raise ConfigError(
                f"None of the model's {len(prediction.outputs)} outputs stands for {listed(targets)}. "
                "Return one output for each target, in their order or under their keys."
            )
        views = views_of(prediction.row)
        return prediction.row, {scorer: scorer.score(outputs[scorer.field.name], views) for scorer in scored}

    rows, columns = [], defaultdict(list)
    predictions.inputs.refuse_changed_targets()
    each = predictions.run("Scoring", resize=False)
    with closing(each), closing(map_in_order(score, each, threads=loader.threads)) as results:
        for row, scores in results:
            rows.append(row)
            for scorer, (values, overlaps) in scores.items():
                for overlap in overlaps:
                    scorer.both.update(overlap.both)
                    scorer.either.update(overlap.either)
                for name, value in values.items():
                    columns[scorer.prefix + name].append(value)
    df = loader.df.iloc[rows].copy()
    for name, column in columns.items():
        df[name] = column
    for scorer in scorers:
        df.attrs.update(scorer.totals())
    return df


def _parse_metrics(metrics: Any) -> Metrics | None:
    if metrics is None:
        return None
    if isinstance(metrics, str):
        return {metrics: None}
    if metrics and isinstance(metrics, Mapping) and all(map(callable, metrics.values())):
        return {str(name): function for name, function in metrics.items()}
    if metrics and isinstance(metrics, list | tuple) and all(isinstance(name, str) for name in metrics):
        return dict.fromkeys(metrics)
    raise ConfigError(
        f'metrics takes names, as in ["psnr"], or {{name: function(target, prediction)}}, but got {metrics!r:.80}.'
    )


class _Scorer:
    """The scores of one target."""

    def __init__(self, loader: Loader, field: Field, asked: Metrics | None) -> None:
        self.field, self._truth, self.prefix = field, Truth(loader, field), ""
        table = loader.tables.get(field.name)
        self._classes = table.classes if isinstance(table, LabelTable) else None
        self.both: Counter[int] = Counter()
        self.either: Counter[int] = Counter()
        if isinstance(field, Mask):
            self.known = default = ["iou", "dice", "accuracy"]
        elif isinstance(field, Label):
            self.known = default = ["predicted", "correct"]
        elif isinstance(field, Image) and not self._truth.has_bands:
            self.known, default = list(_MEASURES), ["mae", "psnr", "ssim"]
        else:
            self.known = default = ["mae", "rmse"]
        if asked is None:
            asked = dict.fromkeys([*default, "line_f1"] if self._truth.holds_lines() else default)
        self.metrics = {name: function for name, function in asked.items() if function or name in self.known}

    def score(self, output: Output, view_rows: Sequence[int]) -> Scores:
        views, overlaps = defaultdict(list), []
        for target, prediction in self._truth.pairs(output, view_rows):
            if isinstance(self.field, Mask):
                overlaps.append(Overlap.of(target, prediction, self.field.ignore_id))
            for name, function in self.metrics.items():
                if function:  # It gets copies, which it may change.
                    value = np.asarray(function(target.copy(), prediction.copy()))[()]
                elif overlaps:
                    value = getattr(overlaps[-1], name)()
                else:
                    value = self._measure(name, target, prediction)
                views[name].append(value)
        return {name: _over_views(name, values) for name, values in views.items()}, overlaps

    def _measure(self, name: str, target: Any, prediction: np.ndarray) -> Any:
        if isinstance(self.field, Label):
            id_ = _predicted_id(prediction)
            if name == "correct":
                return bool(id_ == target)
            return self._classes[id_] if self._classes and 0 <= id_ < len(self._classes) else id_
        if self._truth.has_bands or not isinstance(self.field, Image):
            known = measured(target, prediction) if self._truth.has_bands else np.isfinite(target)
            target, prediction = target[known].astype(np.float64), prediction[known]
        return _MEASURES[name](target, prediction)

    def totals(self) -> dict[str, Any]:
        """Each class's IoU over all rows, and the pixels behind it, which can be summed over ranks."""
        if not isinstance(self.field, Mask):
            return {}
        pixels = {id_: (self.both[id_], either) for id_, either in sorted(self.either.items())}
        ious = {id_: both / either for id_, (both, either) in pixels.items()}
        return {f"{self.prefix}class_iou": ious, f"{self.prefix}class_pixels": pixels}


def _over_views(name: str, values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    return values if name == "predicted" else float(np.mean(values))


def _predicted_id(output: np.ndarray) -> int:
    """The likeliest class. One number is an id if it is whole, and otherwise the probability of the id 1."""
    if output.size > 1:
        return int(output.argmax())
    value = output.item()
    if 0 <= value <= 1:
        return int(value > 0.5)
    if value > 1 and value % 1 == 0:
        return int(value)
    raise ConfigError(
        f"The model gives {value:.3g} for a Label, which is no id and no probability. For logits, add a sigmoid."
    )
