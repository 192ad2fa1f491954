"""Fits of shapes that are drawn at random, beside the fastest peer on each."""

from .shapes import Shape, draw

__all__ = ["Shape", "draw"]
