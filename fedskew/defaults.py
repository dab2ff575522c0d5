"""Where a server is, unless told otherwise."""

import os
from pathlib import Path

GRPC_ADDRESS = "127.0.0.1:9092"
HTTP_ADDRESS = "127.0.0.1:8000"


def state_folder() -> Path:
    return Path(os.environ.get("FEDSKEW_STATE") or Path.home() / ".fedskew" / "server")
