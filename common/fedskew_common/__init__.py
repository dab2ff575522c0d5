"""What server and client share: mathematics, formats, job specs and the wire. No torch."""

import os

__version__ = "0.2.0"

# Flower reads these as it is imported, and every fedskew package imports this one first.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
