"""The commands of the tutorial and of the example plug-in, as they stand in the docs."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd
import pytest

from benchmarks import heart
from fedskew_server.jobs.train.spec import TrainSpec
from tests.helpers import ROOT, documented
from tests.support import run_in_memory, sites_of


def run_script(blocks, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-c", "\n".join(blocks)],
        cwd=folder,
        env=os.environ | {"PATH": path} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.mark.slow
def test_the_tutorial_goes_from_raw_files_to_predictions(test_data, tmp_path):
    shutil.copytree(test_data / "heart-disease", tmp_path / "heart+disease")
    printed = run_script(documented("tutorial.md", "sh"), tmp_path)

    quotes = re.findall(r"(?:^> .*\n)+", (ROOT / "docs/tutorial.md").read_text(), re.MULTILINE)
    assert len(quotes) == 4
    for quote in quotes:
        assert " ".join(quote.replace("> ", "").split()) in printed
    raw, fixed = (read_json(tmp_path / out / "study.json") for out in ("study", "study-fixed"))
    assert set(raw["explain"]["fixes"]) == {"switzerland", "va"}
    assert list(fixed["clients"]) == list(heart.HOSPITALS)
    assert "920 rows" in fixed["summary"][0]
    assert "too low at switzerland, and too high at hungarian" in fixed["summary"][3]
    assert fixed["candidates"][0]["score"] == pytest.approx(0.83, abs=0.01)
    assert {site["verdict"] for site in fixed["worth"]["by_client"].values()} == {"undecided"}
    assert pd.read_csv(tmp_path / "predictions.csv")["prediction"].tolist() == [
        "disease",
        "healthy",
    ]


@pytest.mark.slow
def test_the_hospitals_train_to_within_three_points_of_their_pooled_rows(test_data, tmp_path):
    paths, task = heart.hospitals(test_data / "heart-disease")
    np.savez(tmp_path / "pooled.npz", **heart.pooled(paths, task))

    def accuracy(shards):
        sites = sites_of(shards, tmp_path, task)
        return mean(run_in_memory(sites, TrainSpec(seed=s)).result.accuracy for s in heart.SEEDS)

    pooled = accuracy({"pooled": tmp_path / "pooled.npz"})
    assert pooled > 0.75
    assert accuracy(paths) > pooled - 0.03


@pytest.mark.slow
def test_the_example_plugin_is_installed_measured_and_trained(tmp_path):
    if not shutil.which("uv"):
        pytest.skip("uv is needed to install the example")
    shutil.copytree(ROOT / "examples/flower-app", tmp_path / "examples/flower-app")
    install, *commands = documented("models.md", "sh", "From a Flower app")
    # Into a folder of its own, so that the environment under test stays as it is.
    own = tmp_path / "installed"
    install = install.replace("pip install", f"uv pip install --no-deps --target '{own}'")
    printed = run_script([install, *commands], tmp_path, PYTHONPATH=str(own))

    assert "Rows never do" in printed
    measured, trained = (read_json(tmp_path / f"out/{job}.json") for job in ("measure", "train"))
    assert list(measured["clients"]) == ["east", "north", "west"]
    assert (measured["model"], measured["skewed"]) == ("quickstart", True)
    assert "label" in measured["kinds"]
    assert trained["accuracy"] > 0.9
    said = pd.read_csv(tmp_path / "out/west.csv")
    assert len(said) == trained["by_client"]["west"]["rows"]
    assert set(said["prediction"].value_counts().index[:3]) == {"two", "five", "eight"}
