"""Saving a position in the data as JSON, and going on from it."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import ConfigError, require_count
from ..samplers import row_weights, runs_across_epochs
from ..text import describe
from .epoch import Epoch
from .loader import Loader
from .pipeline import Pipeline
from .plan import Segment

_FORMAT_VERSION = 1
_NEWER_SETTINGS = ("patches", "views", "pad_to_multiple", "batch_transform")  # A state names only those that are set.
_MAX_RANKS = 1_000_000


class _State(NamedTuple):
    seed: int
    epoch: int
    segments: tuple[Segment, ...]  # what has been trained of the epoch; the last is the run that saved
    order: str
    settings: dict[str, Any]
    first_epoch: int  # of the rows, where the sampler's passes run across epochs


def save_state(loader: Loader, epoch: Epoch, position: int) -> dict[str, Any]:
    if not epoch.plan.is_the_samplers:
        raise ConfigError("This epoch's order was set through `indexes`, which a state cannot hold. Use a sampler.")
    state = {
        "version": _FORMAT_VERSION,
        "seed": loader.planner.seed,
        "epoch": epoch.number,
        "step": epoch.cut_steps + position,
        "world_size": loader.planner.world_size,
        "earlier": [list(segment) for segment in epoch.earlier],
        "order": epoch.plan.digest,
        "settings": _settings(loader, epoch.pipeline),
    }
    if runs_across_epochs(loader.planner.sampler):
        state["first_epoch"] = epoch.pipeline.first_epoch
    return state


def load_state(loader: Loader, state: Mapping[str, Any]) -> None:
    """Nothing changes unless the whole state fits."""
    saved = _parse(state)
    pipeline = loader.newest_pipeline
    df, last = pipeline.source.df, saved.segments[-1]
    same_world = last.world_size == loader.planner.world_size
    _require_same_settings(loader, saved, same_world)

    planner = replace(loader.planner, seed=saved.seed)
    whole = planner.plan(df, saved.epoch, (), pipeline.gatherer.groups, saved.first_epoch)
    if whole.digest != saved.order:
        raise ConfigError(
            "The state is from another order of rows: the sampler, the columns that it reads, or NumPy's random "
            "numbers have changed. Call set_epoch() to go on from the start of an epoch instead."
        )
    if same_world or last.steps == 0:
        earlier, step = saved.segments[:-1], last.steps
    else:
        earlier, step = saved.segments, 0
    plan = whole
    if earlier:
        plan = planner.plan(df, saved.epoch, earlier, pipeline.gatherer.groups, saved.first_epoch)
        if not len(plan):
            earlier, plan, step = (), whole, len(whole)
    step = min(step, len(plan))  # In evaluation, the rank that saved may have had one more batch.
    loader.planner, pipeline.first_epoch = planner, saved.first_epoch
    loader.move_to(Epoch(saved.epoch, pipeline, plan, len(whole), earlier), step)


def _parse(state: Mapping[str, Any]) -> _State:
    try:
        version = require_count("version", state["version"])
        if version == _FORMAT_VERSION:
            settings = dict(state["settings"])
            segments = [*state["earlier"], (state["world_size"], settings["batch_size"], state["step"])]
            return _State(
                require_count("seed", state["seed"], 0),
                require_count("epoch", state["epoch"], 0),
                tuple(_parse_segment(*values) for values in segments),
                str(state["order"]),
                settings,
                require_count("first_epoch", state.get("first_epoch", 0), 0),
            )
    except (LookupError, TypeError, ValueError) as error:
        cause = str(error).rstrip(".")
        if isinstance(error, KeyError):
            cause = f"it lacks {error}"
        raise ConfigError(f"This is not a state from state_dict(): {cause}. Pass that dict unchanged.") from None
    raise ConfigError(
        f"The state has format version {version}, but this release reads {_FORMAT_VERSION}. Upgrade seqloader."
    )


def _parse_segment(*values: Any) -> Segment:
    world_size, batch_size, steps = values
    segment = Segment(
        require_count("world_size", world_size),
        require_count("batch_size", batch_size),
        require_count("step", steps, 0),
    )
    if segment.world_size > _MAX_RANKS or segment.batch_size > sys.maxsize:
        raise ValueError(f"no run has {world_size} ranks with batches of {batch_size}")
    return segment


def _require_same_settings(loader: Loader, state: _State, same_world: bool) -> None:
    saved, own = dict(state.settings), _settings(loader, loader.newest_pipeline)
    for name in _NEWER_SETTINGS:
        saved.setdefault(name, "none")
        own.setdefault(name, "none")
    if loader.options.seed_was_given:
        saved["seed"], own["seed"] = state.seed, loader.planner.seed
    if not same_world:  # People change the batch size with the world size, to keep their product.
        del own["batch_size"]
    differences = [f"{name} was {saved.get(name)} but is {own[name]}" for name in own if saved.get(name) != own[name]]
    if differences:
        raise ConfigError(f"The state is from another sequence: {'; '.join(differences)}. Make them the same.")


def _settings(loader: Loader, pipeline: Pipeline) -> dict[str, Any]:
    planner, recipe = loader.planner, pipeline.recipe
    pictures = pipeline.source.settings.values()
    settings = {
        "rows": len(pipeline.source.df),
        "data": pipeline.digest,
        "batch_size": planner.batch_size,
        "mode": "train" if planner.training else "evaluation",
        "drop_remainder": planner.drop_remainder,
        "size": ", ".join(f"{settings.size} {settings.fit}" for settings in pictures),
        "sampler": describe(planner.sampler),
        "transform": ", ".join(map(describe, recipe.transforms)) or "none",
        "targets": "none",
        "weights": "none",
        **loader.layout.describe(),
        **{name: describe(value) for name in _NEWER_SETTINGS if (value := getattr(recipe, name)) is not None},
    }
    weights = row_weights(planner.sampler, pipeline.source.df)
    if weights is not None:  # A small change may leave this epoch's order as it was.
        checksum = hashlib.sha256(weights.astype("<f8").tobytes()).hexdigest()[:16]
        settings["the checksum of the sampler's weights"] = checksum
    return settings
