"""A score for every row: its prediction against its target's file."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd

from ..concurrency import map_in_order
from ..errors import ConfigError, listed
from ..fields import ColumnField, Field, Image, Label, LabelTable, Mask
from ..loader import Loader
from .metrics import Overlap, line_f1, mae, measured, psnr, rmse, ssim
from .predict import Output, Prediction, Predictions
from .truth import Truth, view_finder

_MEASURES = {"mae": mae, "rmse": rmse, "psnr": psnr, "ssim": ssim, "line_f1": line_f1}

Metrics = dict[str, Callable[[Any, Any], Any] | None]  # None for a built-in one
Scores = tuple[dict[str, Any], list[Overlap]]  # of one sample and target: by name, and the overlap of each view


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
    _name_columns(scorers, layout.fields)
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
    predictions.refuse_changed_targets()
    each = predictions.run("Scoring", resize=False)
    with closing(each), closing(map_in_order(score, each, threads=loader.threads)) as results:
        for row, scores in results:
            rows.append(row)
            for scorer, (values, overlaps) in scores.items():
                scorer.add(overlaps)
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


def _name_columns(scorers: list[_Scorer], fields: Mapping[str, Field]) -> None:
    """Scores get their target's name in front where they would overwrite each other, or what the sequence reads."""
    names = [name for scorer in scorers for name in scorer.metrics]
    read = {column for field in fields.values() if isinstance(field, ColumnField) for column in field.columns}
    masks = sum(isinstance(scorer.field, Mask) for scorer in scorers)
    if len(set(names)) < len(names) or read.intersection(names) or masks > 1:
        for scorer in scorers:
            scorer.prefix = f"{scorer.field.name}_"


class _Scorer:
    """The scores of one target."""

    def __init__(self, loader: Loader, field: Field, asked: Metrics | None) -> None:
        self.field, self._truth, self.prefix = field, Truth(loader, field), ""
        table = loader.tables.get(field.name)
        self._classes = table.classes if isinstance(table, LabelTable) else None
        self._both: Counter[int] = Counter()
        self._either: Counter[int] = Counter()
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
            id_ = predicted_id(prediction)
            if name == "correct":
                return bool(id_ == target)
            return self._classes[id_] if self._classes and 0 <= id_ < len(self._classes) else id_
        if self._truth.has_bands or not isinstance(self.field, Image):
            known = measured(target, prediction) if self._truth.has_bands else np.isfinite(target)
            target, prediction = target[known].astype(np.float64), prediction[known]
        return _MEASURES[name](target, prediction)

    def add(self, overlaps: list[Overlap]) -> None:
        for overlap in overlaps:
            self._both.update(overlap.both)
            self._either.update(overlap.either)

    def totals(self) -> dict[str, Any]:
        """Each class's IoU over all rows, and the pixels behind it, which can be summed over ranks."""
        if not isinstance(self.field, Mask):
            return {}
        pixels = {id_: (self._both[id_], either) for id_, either in sorted(self._either.items())}
        ious = {id_: both / either for id_, (both, either) in pixels.items()}
        return {f"{self.prefix}class_iou": ious, f"{self.prefix}class_pixels": pixels}


def _over_views(name: str, values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    return values if name == "predicted" else float(np.mean(values))


def predicted_id(output: np.ndarray) -> int:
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
