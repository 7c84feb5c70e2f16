"""A batch or some rows as a picture, and a sequence as a summary."""

from .samples import draw_batch, draw_rows, save_batch
from .summary import summary_html, summary_text
