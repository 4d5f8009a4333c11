"""Datasets and predictions, and the files that hold them."""
