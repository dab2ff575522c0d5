"""Flower's own runtime and Ray, started as users start them, and kept to loopback."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

from tests.cluster import free_port
from tests.support import wait_until

APP = Path(__file__).parents[1] / "deploy/flower"


class Processes:
    """Programs with a home of their own, which end with the `with` block."""

    def __init__(self, home):
        self.home, self._started = home, []
        home.mkdir(parents=True, exist_ok=True)
        # Without this file a Ray head asks the cloud metadata addresses who hosts it.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")} | {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then calls itself 127.0.0.1.
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._started):
            self.kill(process)

    def start(self, *command, **streams):
        with (self.home / "log").open("a") as log:
            streams = {"stdout": log, "stderr": log} | streams
            process = psutil.Popen(list(map(str, command)), env=self.env, text=True, **streams)
        self._started.append(process)
        return process

    def run(self, *command, timeout=280):
        return subprocess.run(
            command, env=self.env, capture_output=True, text=True, timeout=timeout
        )

    def kill(self, process):
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


class SuperLink(Processes):
    def __init__(self, home, simulation=False):
        super().__init__(home)
        self.address, self._simulation = f"127.0.0.1:{free_port()}", simulation
        (home / ".flwr").mkdir()
        (home / ".flwr/config.toml").write_text(
            f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "{self.address}"\n'
            "insecure = true\n"
        )

    def __enter__(self):
        flags = ["--port", self.address.partition(":")[2], *["--simulation"] * self._simulation]
        self.start("flower-superlink", "--insecure", *flags)
        wait_until(self._answers)
        return self

    def add_node(self, config):
        flags = ["--superlink", self.address, "--port", free_port()]
        self.start("flower-supernode", "--insecure", *flags, "--node-config", _pairs(config))

    def flwr_run(self, config, app=APP, simulated=None, timeout=280):
        """The run's log, once it has ended."""
        flags = ["--run-config", _pairs(config)]
        flags += ["--federation-config", _pairs(simulated)] if simulated else []
        done = self.run("flwr", "run", app, "--stream", *flags, timeout=timeout)
        return done.stdout + done.stderr

    def _answers(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://{self.address}/health", trust_env=False).is_success
        return False


def _pairs(config):
    return " ".join(f"{key}={json.dumps(value, default=str)}" for key, value in config.items())
