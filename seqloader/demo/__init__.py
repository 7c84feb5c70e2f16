"""Built-in 3D parts, a small model, and a run from folder to picture. Keras loads only once it is needed."""

from .model import small_unet, unet_for
from .parts import draw_parts
from .run import run_demo

__all__ = ["draw_parts", "run_demo", "small_unet", "unet_for"]
