"""A user's Albumentations pipeline as a transform. This package never imports that library."""

from .adapter import Albumentations

__all__ = ["Albumentations"]
