"""Who is calling a sequence.

`fit(shuffle=False)` and `evaluate` make the very same calls, with no arguments to tell them apart, so the call stack
has to. `find_caller` is the one function that looks at it.
"""

import inspect
import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from types import FrameType
from typing import Any

import keras

# Legacy Keras, the package `tf_keras`, accepts only its own Sequences and callbacks, so ours are both kinds.
SEQUENCE_BASES: tuple[Any, ...] = (keras.utils.Sequence,)
CALLBACK_BASES: tuple[Any, ...] = (keras.callbacks.Callback,)
_ADAPTER_MODULES = {keras.utils.Sequence.__module__}
_LEGACY_IS_SELECTED = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
if "tf_keras" in sys.modules or (_LEGACY_IS_SELECTED and find_spec("tf_keras")):
    import tf_keras

    SEQUENCE_BASES += (tf_keras.utils.Sequence,)
    CALLBACK_BASES += (tf_keras.callbacks.Callback,)
    _ADAPTER_MODULES.add(tf_keras.utils.unpack_x_y_sample_weight.__module__)  # It lives beside the adapters.


@dataclass
class Caller:
    adapter: Any = None  # Keras makes one for each reader of a Sequence: a `fit`, its validation, an `evaluate`
    adapter_method: str = ""
    in_pass: bool = False  # from the adapter's generator, whose batches go to the model
    method: str = ""  # the innermost of the model's `fit`, `evaluate` and `predict`
    frame: FrameType | None = None  # of that method
    callback: str = ""  # the hook of Keras's callbacks from which it comes, such as "on_epoch_end"
    by_tf_data: bool = False
    wrapper_step: int | None = None  # of a `for` loop over the user's own Sequence
    torch_iterator: Any = None  # of PyTorch's DataLoader
    torch_loader: Any = None  # seen only while it starts a pass

    @property
    def variables(self) -> Any:
        """The arguments and locals of `method`, by name."""
        if self.frame is None:
            return {}
        return self.frame.f_locals

    @property
    def dataset(self) -> Any:
        """The Sequence that the adapter reads: one of ours, or the user's wrapper around it."""
        return next((value for value in vars(self.adapter).values() if isinstance(value, SEQUENCE_BASES)), None)

    @property
    def is_legacy(self) -> bool:
        return type(self.adapter).__module__.startswith("tf_keras.")


def find_caller(frame: FrameType | None = None) -> Caller:
    """Who is behind that frame, by default the current one."""
    caller, in_keras = Caller(), False
    frame = frame or sys._getframe(1)
    while frame and caller.method != "fit":
        module, function = frame.f_globals.get("__name__") or "", frame.f_code.co_name
        if module in _ADAPTER_MODULES and not (caller.adapter or caller.method):
            owner = frame.f_locals.get("self")
            if type(owner).__name__.endswith("Adapter"):
                caller.adapter, caller.adapter_method = owner, function
                caller.in_pass = bool(frame.f_code.co_flags & inspect.CO_GENERATOR)
            elif function == "__iter__":
                caller.wrapper_step = frame.f_locals.get("index")
        elif module.startswith(("keras.", "tf_keras.")):
            in_keras = True  # On PyTorch, Keras has a DataLoader of its own.
            if ".callbacks" in module:
                caller.callback = function
            elif function in ("fit", "evaluate", "predict"):
                if not caller.method:
                    caller.method, caller.frame = function, frame
                elif function == "fit":
                    break
        elif module.startswith("tensorflow.python.data."):
            caller.by_tf_data = True
        elif module == "torch.utils.data._utils.worker":
            break  # The frames beyond are those of the process that it was forked from.
        elif module == "torch.utils.data.dataloader" and not (in_keras or caller.adapter):
            owner = frame.f_locals.get("self")
            if hasattr(owner, "__next__"):
                caller.torch_iterator = owner
            elif hasattr(owner, "num_workers"):
                caller.torch_loader = owner
        frame = frame.f_back
    return caller


def calls_under_way() -> list[Caller]:
    """The `fit`, `evaluate` or `predict` of each thread, for code that tf.data runs in a thread of its own."""
    return [caller for caller in map(find_caller, sys._current_frames().values()) if caller.method]
