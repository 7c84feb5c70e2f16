"""A model's predictions for every row, laid back on their pictures, and saved as files."""

from .model import predict_function
from .predict import Predictions
from .saving import save_predictions

__all__ = ["Predictions", "predict_function", "save_predictions"]
