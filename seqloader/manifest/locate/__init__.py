"""Finding the files that a stored manifest names, also after they have moved."""

from .detect import guess_path_columns, numbers_as_text
from .locator import Locator
from .lookup import Lookup

__all__ = ["Locator", "Lookup", "guess_path_columns", "numbers_as_text"]
