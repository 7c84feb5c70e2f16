"""Saving a position in the data as JSON, and going on from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any

from ..errors import ConfigError, require_count
from .loader import Epoch, Loader
from .pipeline import Pipeline
from .plan import Segment

_FORMAT_VERSION = 1


def save_state(loader: Loader, epoch: Epoch, position: int) -> dict[str, Any]:
    if not epoch.plan.is_the_samplers:
        raise ConfigError("This epoch's order was set through `indexes`, which a state cannot hold. Use a sampler.")
    return {
        "version": _FORMAT_VERSION,
        "seed": loader.planner.seed,
        "epoch": epoch.number,
        "step": epoch.cut_steps + position,
        "world_size": loader.planner.world_size,
        "earlier": [list(segment) for segment in epoch.earlier],
        "order": epoch.plan.digest,
        "settings": _settings(loader, epoch.pipeline),
    }


def load_state(loader: Loader, state: Mapping[str, Any]) -> None:
    """Nothing changes unless the whole state fits."""
    try:
        if state["version"] != _FORMAT_VERSION:
            raise ConfigError(
                f"The state has format version {state['version']!r}, but this release reads {_FORMAT_VERSION}. "
                "Upgrade seqloader."
            )
        seed, number, step, world_size = (
            require_count(f"The state's {key}", state[key], 0) for key in ("seed", "epoch", "step", "world_size")
        )
        saved, order = dict(state["settings"]), state["order"]
        done = [Segment(*values) for values in state["earlier"]] + [Segment(world_size, saved["batch_size"], step)]
    except (KeyError, TypeError) as error:
        raise ConfigError(f"This is not a state from state_dict(): {error!r}. Pass that dict unchanged.") from None

    pipeline = loader.newest_pipeline
    df, own = pipeline.source.df, _settings(loader, pipeline)
    if loader.options.seed_was_given:
        saved["seed"], own["seed"] = seed, loader.planner.seed
    same_world = world_size == loader.planner.world_size
    if not same_world:  # People change the batch size with the world size, to keep their product.
        del own["batch_size"]
    if differences := [
        f"{name} was {saved.get(name)} but is {value}" for name, value in own.items() if saved.get(name) != value
    ]:
        raise ConfigError(f"The state is from another sequence: {'; '.join(differences)}. Make them the same.")

    planner = replace(loader.planner, seed=seed)
    whole = planner.plan(df, number)
    if whole.digest != order:
        raise ConfigError(
            "The state is from another order of rows: the sampler, the columns that it reads, or NumPy's random "
            "numbers have changed. Call set_epoch() to go on from the start of an epoch instead."
        )
    earlier = tuple(done[:-1] if same_world or not step else done)
    plan, step = planner.plan(df, number, earlier) if earlier else whole, step * same_world
    if earlier and not len(plan):
        earlier, plan, step = (), whole, len(whole)
    step = min(step, len(plan))  # In evaluation, the rank that saved may have had one more batch.
    loader.planner = planner
    loader.enter(Epoch(number, pipeline, plan, len(whole), earlier, resume_at=step, position=step))


def _settings(loader: Loader, pipeline: Pipeline) -> dict[str, Any]:
    planner = loader.planner
    pictures = pipeline.source.settings.values()
    return {
        "rows": len(pipeline.source.df),
        "data": pipeline.digest,
        "batch_size": planner.batch_size,
        "mode": "train" if planner.training else "evaluation",
        "drop_remainder": planner.drop_remainder,
        "size": ", ".join(f"{settings.size} {settings.fit}" for settings in pictures),
        "sampler": describe(planner.sampler),
        "transform": ", ".join(map(describe, pipeline.transforms)) or "none",
        "targets": "none",
        "weights": "none",
        **loader.layout.describe(),
    }


def describe(function: Any) -> str:
    """A sampler or transform in words that are the same in every process."""
    if is_dataclass(function) and type(function).__module__.startswith("seqloader."):
        return repr(function)
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))
