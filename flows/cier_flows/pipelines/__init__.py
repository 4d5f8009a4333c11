"""One Prefect flow to a file."""

import os

from cier.processes.collector import collect_seldom
from cier_flows.home import switch_off_telemetry

switch_off_telemetry()
# Set by prefect.yaml. A program that imports a flow keeps its own garbage collector.
if os.environ.get("CIER_DEPLOYED"):
    collect_seldom()
