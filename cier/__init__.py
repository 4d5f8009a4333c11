"""Recommenders that predict a rating and explain it, and the measures that judge them."""

__version__ = "0.1.0"
