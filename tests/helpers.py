import re
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from typer.testing import CliRunner

from fedskew.cli import app
from fedskew_client.data import federation_task, find_shards
from fedskew_client.data.draft import draft_task
from fedskew_server.jobs.train.spec import TrainSpec
from tests.support import run_in_memory, sites_of

ROOT = Path(__file__).parents[1]
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 30),
    "blue": (30, 30, 220),
    "grey": (130, 130, 130),
}


def documented(page, language, heading=None):
    """The code blocks of a page in docs/, or of one of its sections."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    if heading:
        text = re.split(r"\n##+ ", text.split(f"# {heading}\n")[1])[0]
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert blocks
    return blocks


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def write_tables(frames, folder):
    folder.mkdir(parents=True)
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return folder


def write_pictures(folder, classes, count, seed=0, side=16):
    rng = np.random.default_rng(seed)
    for name in classes:
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.normal(COLOURS[name], 25, (side, side, 3)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")


def train(folder, label=None, *, task=None, start=None, **settings):
    """What `fedskew train --shards FOLDER` does, in this process. Returns the result and model."""
    paths = find_shards(folder)
    task = task or federation_task(list(paths.values()), label)[0]
    spec = TrainSpec(**{"rounds": 2, "epochs": 2, "wait": 0} | settings)
    outcome = run_in_memory(sites_of(paths, folder / ".state", task), spec, start=start)
    return outcome.result, outcome.models["model"]


ROLES = {"number": {"label": "stay"}, "survival": {"label": "died", "time": "days"}}


def wards(target, sizes=(160, 200, 240, 280), effect=1.0, seed=0):
    """Tables in which a high marker means a long stay, or an early death."""
    rng, frames = np.random.default_rng(seed), {}
    for number, rows in enumerate(sizes):
        marker = rng.normal(size=rows)
        columns = {"marker": 200 + 30 * marker, "smoker": rng.choice(["no", "yes"], rows)}
        if target == "number":
            columns["stay"] = 1000 + 100 * (effect * marker + rng.normal(0, 0.5, rows))
        else:
            days, end = (
                rng.exponential(20 * np.exp(-1.5 * effect * marker)),
                rng.exponential(40, rows),
            )
            columns |= {"died": (days < end).astype(int), "days": np.minimum(days, end).round()}
        frames[f"ward-{number}"] = pd.DataFrame(columns).round(2)
    return frames


def sites_from(frames, folder, **roles):
    paths = find_shards(write_tables(frames, folder / "sites"))
    task, _ = draft_task(list(paths.values()), **roles)
    return sites_of(paths, folder, task, public=next(iter(paths.values())))
