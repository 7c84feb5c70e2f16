"""A model's predictions for every row, laid back on their pictures, and saved as files."""

from .inputs import Override
from .predict import Predictions
from .saving import save_predictions
