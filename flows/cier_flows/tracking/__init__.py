"""What MLflow is told, and how a run's id leads back to its results."""

from cier_flows.home import switch_off_telemetry

switch_off_telemetry()
