import subprocess
import tempfile

import psutil
import pytest

from tests.cluster import FEDSKEW, free_port
from tests.runtimes import Processes
from tests.support import wait_until, write_blobs

CONFIG = """
datasets = ["client-00.npz"]
[train]
rounds = 2
[measure]
min_steps = 10
[[splits]]
clients = 3
alpha = 1
[[strategies]]
name = ["fedavg", "scaffold", "fedmedian"]
"""


def sweep_command(folder, out, *flags):
    write_blobs(folder, clients=1, rows=300)
    (folder / "sweep.toml").write_text(CONFIG)
    return [*FEDSKEW, "sweep", folder / "sweep.toml", "--out", folder / out, *flags]


def running_a_cell(node):
    try:
        return any(
            "fedskew.local.worker" in child.cmdline() for child in node.children(recursive=True)
        )
    except psutil.Error:
        return False


@pytest.mark.slow
def test_a_sweep_on_two_nodes_one_killed_midway_gives_the_local_table(tmp_path):
    # Ray would replace 127.0.0.1 by the machine's outer address.
    address = f"127.0.0.2:{(port := free_port())}"
    # Ray's sockets need a shorter path than pytest's.
    with tempfile.TemporaryDirectory() as short, Processes(tmp_path / "home") as machine:
        assert machine.run(*sweep_command(tmp_path, "local", "--workers", "1")).returncode == 0
        machine.env |= {"TMPDIR": short, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
        node = ["ray", "start", "--block", "--num-cpus=1", f"--object-store-memory={10**8}"]

        def started(count):
            return (machine.home / "log").read_text().count("Ray runtime started") == count

        head = ["--head", f"--port={port}", "--include-dashboard=false"]
        machine.start(*node, *head, "--node-ip-address=127.0.0.2")
        wait_until(lambda: started(1))
        worker = machine.start(*node, f"--address={address}", "--node-ip-address=127.0.0.3")
        wait_until(lambda: started(2))

        command = sweep_command(tmp_path, "spread", "--ray", address)
        too_wide = machine.run(*command, "--workers", "2")
        assert (too_wide.returncode, "No node of the cluster has 2" in too_wide.stderr) == (2, True)

        sweep = machine.start(*command, stderr=subprocess.PIPE)
        cells = tmp_path / "spread/cells"
        wait_until(lambda: any(cells.glob("*.json")) and running_a_cell(worker), 120)
        machine.kill(worker)
        assert len(list(cells.glob("*.json"))) < 5
        _, progress = sweep.communicate(timeout=200)
        assert sweep.returncode == 0, progress
    for name in ("results.csv", "tables.md"):
        assert (tmp_path / "spread" / name).read_text() == (tmp_path / "local" / name).read_text()


def test_a_cluster_that_is_not_there_is_refused(tmp_path):
    with Processes(tmp_path / "home") as machine:
        done = machine.run(*sweep_command(tmp_path, "out", "--ray", f"127.0.0.1:{free_port()}"))
    assert (done.returncode, "No Ray cluster answers" in done.stderr) == (2, True)
