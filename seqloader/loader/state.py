"""Saving a position in the data as JSON, and going on from it."""

import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import ConfigError, require_count
from ..samplers import Episodes, row_weights, runs_across_epochs, unit_length
from ..text import describe
from .loader import Loader
from .plan import Segment
from .position import Epoch, Position

_FORMAT_VERSION = 2
_OPTIONAL_SETTINGS = ("patches", "views", "pad_to_multiple", "batch_transform")  # A state names those that are set.
_MAX_RANKS = 1_000_000
_EPISODE_OPTIONS = re.compile(r"(, uniform=.*|, group=.*|\))$")
_TYPE_AND_COLUMN = re.compile(r"""\b[A-Z]\w*\((?:'[^']*'|"[^"]*"|\[[^]]*]|\([^)]*\)|\w+)""")


def save_state(position: Position) -> dict[str, Any]:
    place = position.place
    epoch, step = place.epoch, place.step
    if place.is_end and not position.in_loop:  # Whoever reads next starts the next epoch.
        epoch, step = position.planned(epoch.number + 1), 0
    if epoch.is_reordered:
        raise ConfigError("This epoch's order was set through `indexes`, which a state cannot hold. Use a sampler.")
    if step and epoch.batch_order is not None:
        raise ConfigError(
            "fit has shuffled the batches of a sequence that is not in train mode, which a state cannot hold. "
            'Train on a sequence with mode="train".'
        )
    settings = epoch.loader.settings
    state = {
        "version": _FORMAT_VERSION,
        "seed": settings.seed,
        "epoch": epoch.number,
        "step": epoch.cut + step,
        "world_size": settings.world_size,
        "earlier": [list(segment) for segment in epoch.earlier],
        "order": epoch.plan.digest,
        "settings": _settings(epoch.loader),
    }
    if runs_across_epochs(settings.sampler):
        state["first_epoch"] = epoch.first_epoch
    return state


def load_state(position: Position, state: Mapping[str, Any]) -> None:
    """Nothing changes unless the whole state fits."""
    state, loader = _checked(state), position.loader
    segments = tuple(state["segments"])  # what has been trained of the epoch; the last is the run that saved
    earlier, step = segments[:-1], segments[-1].steps
    if step and state["world_size"] != loader.settings.world_size:
        earlier, step = segments, 0
    _require_same_settings(state, loader)
    if state["seed"] != loader.settings.seed:
        loader = loader.with_settings(seed=state["seed"])

    epoch = Epoch(loader, state["epoch"], state["first_epoch"])
    if epoch.plan.digest != state["order"] and not (state["version"] == 1 and _had_other_order(loader)):
        raise ConfigError(
            "The state is from another order of rows: the sampler, the columns that it reads, or NumPy's random "
            "numbers have changed. Call set_epoch() to go on from the start of an epoch instead."
        )
    if earlier:
        rest = Epoch(loader, epoch.number, epoch.first_epoch, earlier)
        if len(rest.plan):
            epoch = rest
        else:
            step = len(epoch.plan)
    position.loader, position.is_set = loader, True
    position.jump(epoch, min(step, len(epoch.plan)))  # In evaluation, the rank that saved may have had one more batch.


def _checked(state: Mapping[str, Any]) -> dict[str, Any]:
    try:
        version = require_count("version", state["version"])
        if version <= _FORMAT_VERSION:
            state = {"first_epoch": 0, **state, "order": str(state["order"])}
            for name in ("seed", "epoch", "first_epoch"):
                state[name] = require_count(name, state[name], 0)
            last = state["world_size"], state["settings"]["batch_size"], state["step"]
            return {**state, "segments": [_segment(*values) for values in [*state["earlier"], last]]}
    except (LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ConfigError(f"This is not a state from state_dict(): {cause}. Pass that dict unchanged.") from None
    raise ConfigError(
        f"The state has format version {version}, but this release reads up to {_FORMAT_VERSION}. Upgrade seqloader."
    )


def _segment(world_size: int, batch_size: int, steps: int) -> Segment:
    world_size, batch_size = require_count("world_size", world_size), require_count("batch_size", batch_size)
    if world_size > _MAX_RANKS or batch_size > sys.maxsize:
        raise ValueError(f"no run has {world_size} ranks with batches of {batch_size}")
    return Segment(world_size, batch_size, require_count("step", steps, 0))


def _require_same_settings(state: Mapping[str, Any], loader: Loader) -> None:
    unset = dict.fromkeys(_OPTIONAL_SETTINGS, "none")
    saved, own = {**unset, **state["settings"], "seed": state["seed"]}, {**unset, **_settings(loader)}
    if loader.settings.seed_was_given:
        own["seed"] = loader.settings.seed
    excused = set(_excused_in_version_1(saved, own, loader)) if state["version"] == 1 else set()
    if state["world_size"] != loader.settings.world_size:  # People change the batch size too, to keep the product.
        excused.add("batch_size")
    names = [name for name in own if saved.get(name) != own[name] and name not in excused]
    if names:
        differences = "; ".join(f"{name} was {saved.get(name)} but is {own[name]}" for name in names)
        raise ConfigError(f"The state is from another sequence: {differences}. Make them the same.")


def _had_other_order(loader: Loader) -> bool:
    """In version 1, episodes favoured large classes, and outside training `Views(once=True)` took first rows."""
    settings = loader.settings
    return isinstance(settings.sampler, Episodes) or bool(
        settings.views and settings.views.once and not settings.training
    )


def _excused_in_version_1(saved: dict[str, Any], own: dict[str, Any], loader: Loader) -> Iterator[str]:
    """The settings that may differ from the state's, as their defaults differ or an error asks to change them."""
    for role in ("inputs", "targets", "weights"):
        if _TYPE_AND_COLUMN.findall(str(saved.get(role))) == _TYPE_AND_COLUMN.findall(own[role]):
            yield role
        if "size=" in own[role] and own[role] != saved.get(role):
            yield "size"
    if isinstance(loader.settings.sampler, Episodes):
        if _EPISODE_OPTIONS.sub("", str(saved.get("sampler"))) == _EPISODE_OPTIONS.sub("", own["sampler"]):
            yield "sampler"
        if saved["batch_size"] % unit_length(loader.settings.sampler):
            yield "batch_size"
        if isinstance(saved.get("rows"), int) and own["rows"] < saved["rows"]:  # Small classes were left out.
            yield from ("rows", "data")


def _settings(loader: Loader) -> dict[str, Any]:
    settings = loader.settings
    described = {
        "rows": len(loader.df),
        "data": loader.digest,
        "batch_size": settings.batch_size,
        "mode": "train" if settings.training else "evaluation",
        "drop_remainder": settings.drop_remainder,
        "size": ", ".join(f"{picture.size} {picture.fit}" for picture in loader.source.settings.values()),
        "sampler": describe(settings.sampler),
        "transform": ", ".join(map(describe, settings.transforms)) or "none",
        "targets": "none",
        "weights": "none",
        **loader.layout.describe(),
        **{name: describe(value) for name in _OPTIONAL_SETTINGS if (value := getattr(settings, name)) is not None},
    }
    weights = row_weights(settings.sampler, loader.df)
    if weights is not None:  # A small change may leave this epoch's order as it was.
        checksum = hashlib.sha256(weights.astype("<f8").tobytes()).hexdigest()[:16]
        described["the checksum of the sampler's weights"] = checksum
    return described
