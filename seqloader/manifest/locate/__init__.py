"""Finding the files that a stored manifest names, also after they have moved."""

from .detect import guess_path_columns, numbers_as_text
from .locator import ROOT_REMEDY, is_relative
from .lookup import Lookup
from .roots import Root, Roots

__all__ = ["ROOT_REMEDY", "Lookup", "Root", "Roots", "guess_path_columns", "is_relative", "numbers_as_text"]
