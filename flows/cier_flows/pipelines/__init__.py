"""One Prefect flow to a file."""

from cier_flows.home import switch_off_telemetry

switch_off_telemetry()
