"""Asking an instruction-tuned language model, on a server or on this machine."""
