"""Prefect tasks and flows, MLflow logging, and the command line."""
