"""The page's server, on loopback: `python -m cier_flows.page PORT`."""

import sys

import streamlit as st
import uvicorn
from streamlit.web.bootstrap import load_config_options

from cier_flows.addresses import LOOPBACK
from cier_flows.page.app import show_page
from cier_flows.stack.origins import only_own_origin

_OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.disableDataExport": True,  # its CSV would let a review run as a formula
    "client.showErrorDetails": "type",
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "server.address": LOOPBACK,
    "server.enableAgentApi": False,
    "server.fileWatcherType": "none",
    "server.headless": True,
    "server.maxUploadSize": 1,
}

if __name__ == "__main__":
    port = int(sys.argv[1])
    app = st.App(show_page)
    load_config_options(_OPTIONS | {"server.port": port})
    uvicorn.run(
        only_own_origin(app),
        host=LOOPBACK,
        port=port,
        log_level="warning",
        timeout_graceful_shutdown=3,
    )
