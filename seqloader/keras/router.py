"""Sending each call on a sequence to the reader that makes it."""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import keras

from ..concurrency import PerProcess
from ..errors import ConfigError
from ..loader import Epoch, Loader
from ..loader.cursor import Share
from ..loader.schedule import Schedule
from ..loader.training import Training
from ..samplers import InOrder
from .callback import StepCounter
from .caller import Caller, before_step, dataset_of, find_method, is_legacy
from .dataloader import IndexWatch
from .readers import DirectFit, Fit, FitCall, Reader, Scoring, WrappedFit, has_callback_list


class Router:
    """The readers of one sequence."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._readers: PerProcess[WeakKeyDictionary[Any, Reader]] = PerProcess(WeakKeyDictionary)
        self.by_index = IndexWatch(loader)
        self.training: Training | None = None  # The latest, until a loop takes over.

    def reader(self, caller: Caller, sequence: Any) -> Reader:
        """The reader behind a caller that has an adapter."""
        readers = self._readers.get()
        reader = readers.get(caller.adapter)
        if reader is None:
            reader = readers[caller.adapter] = self._new_reader(caller.adapter, sequence)
        return reader

    def fit_of(self, model: Any) -> Fit | None:
        """The latest `fit` of that model on this sequence."""
        return next((fit for fit in reversed(self._fits()) if fit.call.model_id == id(model)), None)

    def _fits(self) -> list[Fit]:
        return [reader for reader in list(self._readers.get().values()) if isinstance(reader, Fit)]

    def position(self) -> tuple[Epoch, int]:
        """The epoch to save in a state, and how many of its batches are done."""
        loader = self._loader
        if self.training and (position := self.training.position(with_running_step=not before_step())):
            return position
        self.by_index.check_state()
        done = loader.progress.handed_out
        if loader.progress.prefetched and 0 < done < len(loader.epoch.plan):
            loader.warn_once(
                "prefetched",
                "This state counts the batches that tf.data has read ahead, so a resume may skip a few. "
                "Take it between epochs, or pass the sequence itself to fit or to your loop.",
            )
        return loader.epoch, done

    def _new_reader(self, adapter: Any, sequence: Any) -> Reader:
        loader, method, dataset = self._loader, find_method(), dataset_of(adapter)
        if method is None or dataset is None:
            return Reader(loader)
        share = Share()
        if not is_legacy(adapter):
            share = self._distribution_share()
        name = method.f_code.co_name
        if name == "predict" and loader.planner.training and not isinstance(loader.planner.sampler, InOrder):
            loader.warn_once(
                "predict",
                'This sequence is in train mode, so the outputs of predict are shuffled. Pass mode="predict".',
            )
        if name == "predict":
            return Scoring(loader, "predict", share)
        if name == "evaluate" or self._is_validation(method, dataset):
            return Scoring(loader, "evaluate", share)

        arguments = method.f_locals
        counters = [callback for callback in _step_counters(arguments.get("callbacks")) if callback.router is self]
        call = FitCall(
            frame_id=id(method),
            model_id=id(arguments["self"]),
            schedule=_schedule(arguments, share, is_legacy(adapter)),
            max_batches=max((counter.max_batches for counter in counters), default=0),
            had_callback_list=has_callback_list(arguments),
        )
        if counters and dataset is sequence:
            self._go_on_from_last_fit()
        loader.leave_spent_epoch()
        loader.apply_update()
        fit: Fit
        if dataset is sequence:
            fit = DirectFit(loader, call)
        else:
            fit = WrappedFit(loader, call, dataset)
        self.training = fit.training
        return fit

    def _is_validation(self, fit: FrameType, dataset: Any) -> bool:
        """`fit` also makes the adapter for validation, but only after its first epoch."""
        arguments = fit.f_locals
        if arguments.get("x") is not dataset:
            return True
        if arguments.get("validation_data") is None or not has_callback_list(arguments):
            return False
        return any(reader.call.frame_id == id(fit) for reader in self._fits())

    def _go_on_from_last_fit(self) -> None:
        last = self.training
        if last is None or not last.finished or self._loader.update_waits:
            return
        if position := last.position(with_running_step=False):
            self._loader.enter(*position)

    def _distribution_share(self) -> Share:
        distribution = keras.distribution.distribution()
        if not getattr(distribution, "auto_shard_dataset", False) or getattr(distribution, "num_data_shards", 1) == 1:
            return Share()
        if self._loader.planner.world_size > 1:
            raise ConfigError(
                "Both shard= and keras.distribution would split the data, so most of it would never be read. "
                "Pass auto_shard_dataset=False to the distribution, or drop shard=."
            )
        if self._loader.planner.training and not self._loader.options.seed_was_given:
            raise ConfigError("keras.distribution deals batches out to processes, so pass the same seed= on all.")
        return Share(distribution.data_shard_id, distribution.num_data_shards)


def _schedule(arguments: dict[str, Any], share: Share, legacy: bool) -> Schedule:
    steps = arguments.get("steps_per_epoch")
    if not legacy and hasattr(keras.config, "max_steps_per_epoch"):  # Older releases of Keras have no such limit.
        limit = keras.config.max_steps_per_epoch()
        if limit:
            steps = min(steps or limit, limit)
    if steps is not None and steps < 1:
        steps = None
    return Schedule(steps, int(arguments["self"].steps_per_execution or 1), share, pass_per_round=legacy)


def _step_counters(callbacks: Any) -> Iterator[StepCounter]:
    """Our callbacks in the argument of `fit`, which may be one callback, nested lists or a CallbackList."""
    if isinstance(callbacks, StepCounter):
        yield callbacks
    elif isinstance(callbacks, list | tuple):
        for callback in callbacks:
            yield from _step_counters(callback)
    elif hasattr(callbacks, "callbacks"):
        yield from _step_counters(callbacks.callbacks)
