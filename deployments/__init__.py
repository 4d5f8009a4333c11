"""Presets, DeepSpeed settings and the local stack."""
