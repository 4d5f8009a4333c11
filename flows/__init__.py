"""Prefect tasks and flows, MLflow logging, and the command line."""

from deployments.home import switch_off_telemetry

# The libraries read these switches when they are imported.
switch_off_telemetry()
