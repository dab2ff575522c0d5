"""A release of fedskew, installed from this repository's history beside the code under test."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMITS = {"0.1.0": "99370cf"}


def install(version, folder):
    """Returns the environment in which `python -P` imports that release."""
    archive = ["git", "-C", ROOT, "archive", "--output", folder / "source.tar", COMMITS[version]]
    if not shutil.which("uv") or subprocess.run(archive).returncode:
        pytest.skip(f"installing {version} needs uv and the repository's history")
    shutil.unpack_archive(folder / "source.tar", folder / "source", filter="data")
    command = ["uv", "pip", "install", "--quiet", "--no-deps", "--target", folder / "installed"]
    subprocess.run([*command, folder / "source"], check=True)
    return os.environ | {"PYTHONPATH": str(folder / "installed")}
