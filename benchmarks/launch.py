"""What a job on the stroke countries costs from launch to exit, and what one client costs."""

import os
import statistics
import subprocess
import time
from pathlib import Path

import psutil

from fedskew_client.data import federation_task, find_shards
from fedskew_common.task.schema import save_task
from tests.cluster import FEDSKEW, ServerProcess
from tests.support import wait_until


def time_command(name, arguments, runs):
    walls, before = [], os.times()
    for _ in range(runs):
        began = time.perf_counter()
        subprocess.run([*FEDSKEW, *arguments], check=True, capture_output=True)
        walls.append(time.perf_counter() - began)
    cpu = (sum(os.times()[2:4]) - sum(before[2:4])) / runs
    wall = f"{statistics.median(walls):.1f} s ({min(walls):.1f} to {max(walls):.1f})"
    print(f"{name}: {wall}, {cpu:.1f} s of CPU", flush=True)


def one_client(shards, scratch, spec):
    """The largest site as a process of its own: until it has joined, and through a job."""
    save_task(federation_task(list(find_shards(shards).values()), "outcome")[0], scratch / "task")
    with ServerProcess(scratch / "server") as server:
        server.coordinator.invite("uk").save(scratch / "uk.kit")
        command = [*FEDSKEW, "client", "--kit", scratch / "uk.kit", "--data", shards / "uk.csv"]
        command += ["--task", scratch / "task", "--allow", "all"]
        began, client = time.perf_counter(), psutil.Popen(command, stderr=subprocess.DEVNULL)
        try:
            wait_until(lambda: server.coordinator.clients()[0].connected)
            wall, cpu = time.perf_counter() - began, sum(client.cpu_times()[:2])
            server.coordinator.wait(server.coordinator.submit(spec).id)
            status = Path(f"/proc/{client.pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
            torch = any("libtorch" in region.path for region in client.memory_maps())
            print(f"a client: joins in {wall:.1f} s ({cpu:.1f} s of CPU), {peak:.0f} MB, {torch=}")
        finally:
            client.kill()
