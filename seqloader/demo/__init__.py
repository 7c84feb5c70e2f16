"""Built-in 3D parts, a small model, and a run from folder to picture. Keras loads only once it is needed."""

from typing import TYPE_CHECKING, Any

from .drawing import draw_parts
from .run import run_demo

__all__ = ["draw_parts", "run_demo", "small_unet"]

if TYPE_CHECKING:
    from .model import small_unet
else:

    def __getattr__(name: str) -> Any:
        if name != "small_unet":
            raise AttributeError(f"module 'seqloader.demo' has no attribute {name!r}")
        from .model import small_unet

        return small_unet
