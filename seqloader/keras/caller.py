"""Who is calling a sequence.

Keras calls the same hooks, with no arguments, to open `fit`, to build the model, to end a training epoch and to
end `predict`. Only one of those may reshuffle, and users call the hooks too. The call stack is the one thing
that tells them apart. Should Keras rename what is looked for here, the tests of `fit` fail.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import NamedTuple

_ADAPTER = "py_dataset_adapter"
_METHODS = ("fit", "evaluate", "predict")
_PREPARING = ("__init__", "reset", "_symbolic_build", "_maybe_symbolic_build")


class Caller(NamedTuple):
    method: str | None  # the innermost of fit, evaluate and predict; None in tf.data's threads
    by_keras: bool  # through Keras's data adapter, rather than from the user's own code or callback
    functions: frozenset[str]  # Keras's functions between `method` and the sequence

    @property
    def scoring(self) -> bool:
        return self.by_keras and self.method in ("evaluate", "predict")

    @property
    def preparing(self) -> bool:
        """Keras is looking at shapes or at the length, and trains on nothing that it reads."""
        return self.by_keras and not self.functions.isdisjoint(_PREPARING)

    @property
    def opening_fit(self) -> bool:
        return self.by_keras and self.method == "fit" and "reset" in self.functions


def find_caller() -> Caller:
    method, by_keras, functions = None, False, set()
    frame: FrameType | None = sys._getframe(1)
    while frame and not method:
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.startswith("keras."):
            by_keras = by_keras or module.endswith(_ADAPTER)
            method = function if function in _METHODS else None
            functions.add(function)
        frame = frame.f_back
    return Caller(method, by_keras, frozenset(functions))
