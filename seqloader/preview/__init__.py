"""A batch as a picture, and a sequence as a summary."""

from .picture import draw_batch, save_batch
from .summary import summary_html, summary_text

__all__ = ["draw_batch", "save_batch", "summary_html", "summary_text"]
