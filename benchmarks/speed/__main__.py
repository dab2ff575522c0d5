"""The same work on fedskew, on a bare torch loop and on Flower's two runtimes, taking turns.

    python -m benchmarks.speed MNIST [--repeats 5] [--only NAME...]

MNIST is `mnist`, or a folder of its idx files. The machine should be doing nothing else.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedskew.lab.partition.folder import partition
from tests.cluster import FEDSKEW
from tests.runtimes import SuperLink
from tests.support import wait_until

HERE = Path(__file__).parent
CLIENTS, CORES = 10, min(len(os.sched_getaffinity(0)), 10)


@dataclass
class Timing:
    whole: float
    rounds: float
    """Rounds 2 on, scaled to all of them: a runtime may start its workers during the first."""
    accuracy: float

    @classmethod
    def of(cls, whole, ends, accuracy):
        return cls(whole, (ends[-1] - ends[0]) * len(ends) / (len(ends) - 1), accuracy)

    @property
    def start_up(self):
        return self.whole - self.rounds


def command_line(*arguments):
    """Seconds to its exit, when each line of progress came, and its result."""
    started = time.time()
    with tempfile.TemporaryDirectory() as out:
        command = [*FEDSKEW, *map(str, arguments), "--workers", str(CORES), "--out", out]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as job:
            lines = [(time.time(), line) for line in job.stderr]
        whole = time.time() - started
        assert job.returncode == 0, lines
        return whole, lines, json.loads(Path(out, f"{arguments[0]}.json").read_text())


def ours(shards, rounds):
    whole, lines, result = command_line(
        "train", "--shards", shards, "--rounds", rounds, "--epochs", 1
    )
    ends = [when for when, line in lines if line.startswith(b"Round")]
    return Timing.of(whole, ends, result["accuracy"])


def measure(epochs, shards, rounds):
    """Its `rounds` are the time from the clients' enrolment to the verdict."""
    whole, lines, _ = command_line("measure", "--shards", shards, "--epochs", epochs)
    began, ended = (
        next(t for t, line in lines if word in line) for word in (b"take part", b"Saved")
    )
    return Timing(whole, ended - began, float("nan"))


def limit(processes, shards, rounds):
    started, script = time.time(), [sys.executable, HERE / "limit.py", shards, rounds]
    commands = ([*script, part, processes, CORES // processes] for part in range(processes))
    running = [subprocess.Popen(list(map(str, c)), stdout=subprocess.PIPE) for c in commands]
    reports = [json.loads(process.communicate()[0]) for process in running]
    ends = [max(times) for times in zip(*(report["ends"] for report in reports), strict=True)]
    return Timing.of(ends[-1] - started, ends, statistics.mean(r["accuracy"] for r in reports))


def flower(client_cpus, shards, rounds):
    """Timed from `flwr run` to the last round's end, with the SuperLink and its nodes up."""
    simulated = client_cpus and {
        "num-supernodes": CLIENTS,
        "client-resources-num-cpus": client_cpus,
    }
    with tempfile.TemporaryDirectory() as home, SuperLink(Path(home), bool(simulated)) as link:
        if simulated:
            simulated["init-args-num-cpus"] = CORES
        else:
            link.env["OMP_NUM_THREADS"] = "1"  # Ten clients would fight over the cores.
            for number in range(CLIENTS):
                link.add_node({"partition-id": number})
            log = link.home / "log"
            wait_until(lambda: log.read_text().count("SuperNode ID") == CLIENTS, 300)
        time.sleep(5)  # Their helper processes are still starting.
        started, report = time.time(), Path(home, "report.json")
        config = {"shards": shards, "rounds": rounds, "report": report}
        log = link.flwr_run(config, HERE / "rival", simulated, timeout=3600)
        assert report.exists() and log.count(f"{CLIENTS} results and 0 failures") == 2 * rounds, log
        found = json.loads(report.read_text())
    return Timing.of(found["ends"][-1] - started, **found)


RUNNERS = {
    "limit": partial(limit, CORES),
    "fedskew": ours,
    "measure": partial(measure, 5),
    "measure-1": partial(measure, 1),
    "simulation": partial(flower, 1),
    "superlink": partial(flower, None),
    # Other ways to use the cores, to show that those above are the rivals' best.
    "limit-threads": partial(limit, 1),
    "simulation-default": partial(flower, 2),
}
RATIOS = [
    ("fedskew", "limit", "rounds"),
    ("simulation", "fedskew", "whole"),
    ("superlink", "fedskew", "whole"),
]


def spread(values, digits=1):
    low, middle, high = (f"{pick(values):.{digits}f}" for pick in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--superlink-repeats", type=int, default=2, help="Each takes minutes.")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=RUNNERS, default=list(RUNNERS)[:6])
    asked = parser.parse_args()
    timings = {name: [] for name in asked.only}
    with tempfile.TemporaryDirectory() as shards:
        partition(asked.mnist, shards, CLIENTS, alpha=1)
        for repeat in range(asked.repeats):
            # In turn forwards and backwards, so that a drifting machine favours no one.
            for name in asked.only[:: (-1) ** repeat]:
                if name != "superlink" or repeat < asked.superlink_repeats:
                    timings[name].append(RUNNERS[name](shards, asked.rounds))
                    print(name, timings[name][-1], flush=True)
    print("\nMedian (range) of start-up, rounds and whole job in seconds, and of accuracy")
    for name, runs in timings.items():
        seconds = [
            spread([getattr(r, key) for r in runs]) for key in ("start_up", "rounds", "whole")
        ]
        print(name, *seconds, spread([100 * run.accuracy for run in runs], 2), sep=" | ")
    for above, below, key in RATIOS:
        if pairs := list(zip(timings.get(above, []), timings.get(below, []), strict=False)):
            ratios = [getattr(a, key) / getattr(b, key) for a, b in pairs]
            print(f"{above} over {below}, {key}: {spread(ratios, 2)}")
    for name in ("measure", "measure-1"):
        if pairs := list(zip(timings.get(name, []), timings.get("fedskew", []), strict=False)):
            in_rounds = [asked.rounds * a.rounds / b.rounds for a, b in pairs]
            print(f"{name}, in fedskew's rounds: {spread(in_rounds, 2)}")


main()
