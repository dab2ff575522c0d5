"""Jobs on a bad network: a server and ten clients, each in its own network namespace.

    sudo .venv/bin/python benchmarks/network.py

Linux only. Needs Debian's iproute2, iputils-ping, nftables, vde-switch and vde-wirefilter. The
namespaces have no link to the host. Every job has the default deadline, quorum and wait.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

CLIENTS = [f"client-{number:02}" for number in range(10)]
ADDRESSES = {name: f"10.77.0.{n}" for n, name in enumerate(["server", *CLIENTS], start=1)}
FEDSKEW = [sys.executable, "-m", "fedskew"]
TRAIN = ["train", "--rounds=5", "--epochs=5", "--min-clients=10"]
CUT = """table inet cut {
    chain in { type filter hook input priority 0; iifname eth0 drop; }
    chain out { type filter hook output priority 0; oifname eth0 drop; }
}"""


class Lab:
    def __init__(self, folder, cleanup):
        self.folder, self._cleanup = folder, cleanup
        self._log = cleanup.enter_context((folder / "log").open("w"))
        self._env = {"PATH": os.environ["PATH"], "FEDSKEW_STATE": str(folder / "server")}
        self._add_namespace("switch")
        self._ip("switch", "link add lan up type bridge")
        for host, address in ADDRESSES.items():
            self._add_namespace(host)
            self._ip("switch", f"link add {host} type veth peer eth0 netns {self._named(host)}")
            self._ip("switch", f"link set {host} master lan up")
            self._ip(host, f"address add {address}/24 dev eth0")
            self._ip(host, "link set eth0 up")

    def start(self, host, *command, **options):
        options = {"stdout": self._log, "stderr": self._log} | options
        inside = ["ip", "netns", "exec", self._named(host), *command]
        process = subprocess.Popen(inside, cwd=self.folder, env=self._env, text=True, **options)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def run(self, host, *command, text=None):
        process = self.start(host, *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        output, _ = process.communicate(text, timeout=900)
        if process.returncode:
            sys.exit(f"{command} failed:\n{(self.folder / 'log').read_text()[-2000:]}")
        return output

    def degrade(self, host, milliseconds, loss_percent):
        """Both ways. Through VDE's wire filter, which needs no netem in the kernel."""
        self._ip("switch", "link add detour up type bridge")
        self._ip("switch", f"link set {host} master detour")
        for tap, bridge in (("near", "detour"), ("far", "lan")):
            self._ip("switch", f"tuntap add {tap} mode tap")
            self._ip("switch", f"link set {tap} master {bridge} up")
        hub, console = self.folder / "hub", {"stdin": subprocess.PIPE}
        self.start("switch", "vde_switch", "--hub", "--tap", "near", "--sock", hub, **console)
        time.sleep(2)
        faults = "-d", str(milliseconds), "-l", str(loss_percent)
        self.start("switch", "wirefilter", "-v", f"{hub}:tap://far", *faults, **console)
        time.sleep(2)

    def _named(self, host):
        return f"{self.folder.name}-{host}"

    def _add_namespace(self, host):
        subprocess.run(["ip", "netns", "add", self._named(host)], check=True)
        self._cleanup.callback(subprocess.run, ["ip", "netns", "delete", self._named(host)])
        self._ip(host, "link set lo up")

    def _ip(self, host, words):
        subprocess.run(["ip", "-netns", self._named(host), *words.split()], check=True)


def start_client(lab, name):
    return lab.start(name, *FEDSKEW, "client", f"--kit={name}.kit", f"--data=shards/{name}.npz")


def start_federation(lab):
    """Digits at 32 x 32 pixels, so that the model on the wire is LeNet's 247 KB."""
    digits = load_digits()
    images = np.kron(digits.images * 15, np.ones((4, 4))).astype(np.uint8)
    np.savez(lab.folder / "digits.npz", x=images, y=digits.target)
    lab.start("server", *FEDSKEW, "server", f"--grpc={ADDRESSES['server']}:443")
    lab.run("server", *FEDSKEW, "partition", "digits.npz", "--out=shards", "--scheme=iid")
    for _ in range(60):
        if "The coordinator is at" in (lab.folder / "log").read_text():
            break
        time.sleep(1)
    lab.run("server", *FEDSKEW, "invite", *CLIENTS)
    return {name: start_client(lab, name) for name in CLIENTS}


def train(lab, title, fault=lambda: None):
    """Run one job, with `fault` after its first round, and print how it ended."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    job = lab.start("server", *FEDSKEW, *TRAIN, "--json", **pipes)
    if any(line.startswith("Round 1/") for line in job.stderr):
        fault()
    output, errors = job.communicate(timeout=900)
    if job.returncode:
        sys.exit(f"{title}: the job failed. {errors}")
    result = json.loads(output)
    print(
        f"{title}: clients by round {[each['trained'] for each in result['rounds']]},"
        f" seconds by round {[round(each['seconds'], 1) for each in result['rounds']]},"
        f" missing {result['missing']}, {result['model']} {result['model_sha256'][:12]}",
        flush=True,
    )


def main():
    with contextlib.ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fedskew-"))
        lab = Lab(Path(folder), cleanup)
        clients = start_federation(lab)
        train(lab, "undisturbed")

        train(lab, "one frozen", lambda: clients[CLIENTS[0]].send_signal(signal.SIGSTOP))
        clients[CLIENTS[0]].send_signal(signal.SIGCONT)

        def partition():
            lab.run("server", "nft", "-f", "-", text=CUT)
            time.sleep(60)
            lab.run("server", "nft", "delete table inet cut")

        train(lab, "all cut off for 60 s", partition)

        def kill_three():
            for name in CLIENTS[-3:]:
                clients[name].kill()

        train(lab, "three killed", kill_three)
        for name in CLIENTS[-3:]:
            start_client(lab, name)

        lab.degrade("server", milliseconds=200, loss_percent=5)
        ping = lab.run(CLIENTS[0], "ping", "-qc200", "-i0.05", ADDRESSES["server"])
        print(*ping.splitlines()[-2:], sep="\n")
        train(lab, "200 ms and 5% loss each way")


if __name__ == "__main__":
    main()
