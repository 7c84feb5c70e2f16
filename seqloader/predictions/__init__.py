"""A model's predictions for every row, laid back on their pictures, and saved as files."""

from .arrays import predict_function
from .predictor import Predictor
from .saving import save_predictions

__all__ = ["Predictor", "predict_function", "save_predictions"]
