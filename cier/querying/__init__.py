"""Asking a saved model for explanations and recommendations."""
