"""Compose projects of the tests' own, on the stand-in images."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROMETHEUS_IMAGE = "fedskew-stand-in-prometheus"
FIRST_BUILD_SECONDS = 1800


def run(*command, check=True, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"} | options
    done = subprocess.run(list(map(str, command)), **options)
    assert not (check and done.returncode), f"{command}\n{done.stdout}{done.stderr}"
    return done


def require(tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")


def require_compose():
    require("docker")
    if run("docker", "compose", "version", check=False).returncode:
        pytest.skip("Docker's Compose plug-in is not installed")


def require_stand_ins():
    require_compose()
    images = "fedskew-stand-in-python", PROMETHEUS_IMAGE
    if run("docker", "image", "inspect", *images, check=False).returncode:
        pytest.skip("the stand-in images are missing; scripts/stand-ins builds them")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=120):
    """Asks seldom, as each question starts a process."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(1)
    return value


class Stack:
    """`settings` are the FEDSKEW_ variables, in lower case."""

    def __init__(self, *files, **settings):
        self.name = f"fedskew-test-{secrets.token_hex(3)}"
        self.settings = {"build_ca": os.environ.get("SSL_CERT_FILE", ""), **settings}
        self._options = [f"--file={ROOT / file}" for file in files]
        self._options += [f"--env-file={ROOT}/docker/stand-ins.env", f"--project-name={self.name}"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self("down", "--volumes", "--remove-orphans", "--timeout=1")

    def __call__(self, *arguments, **options):
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("FEDSKEW_", "COMPOSE_")) or name == "FEDSKEW_PACKAGE_INDEX"
        }
        env |= {f"FEDSKEW_{name.upper()}": str(value) for name, value in self.settings.items()}
        return run("docker", "compose", *self._options, *arguments, env=env, **options)

    def config(self):
        return json.loads(self("--profile=*", "config", "--format=json").stdout)["services"]

    def containers(self):
        found = json.loads(run("docker", "inspect", *self("ps", "-aq").stdout.split()).stdout)
        return {each["Config"]["Labels"]["com.docker.compose.service"]: each for each in found}

    def logs(self, service):
        return self("logs", "--no-log-prefix", service).stdout

    def fedskew(self, *arguments):
        return json.loads(self("exec", "-T", "server", "fedskew", *arguments, "--json").stdout)
