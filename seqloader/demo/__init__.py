"""Built-in 3D parts to try seqloader on."""

from .drawing import draw_parts

__all__ = ["draw_parts"]
