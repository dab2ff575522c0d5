"""The `fedskew` command."""

import sys

from fedskew.cli import data  # noqa: F401  (each module adds its commands)
from fedskew.cli.app import app, stderr
from fedskew_common.errors import FedskewError, InputError


def main() -> None:
    try:
        app(prog_name="fedskew")
    except (FedskewError, OSError) as error:
        stderr.print(f"Error: {error}", style="red")
        sys.exit(2 if isinstance(error, InputError) else 1)
