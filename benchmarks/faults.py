"""How often `fedskew explain` finds a planted fault, and how often it cries wolf.

    python -m benchmarks.faults DATA planted|clean [RUNS [FIRST_SEED]]

DATA holds heart-disease/, wine/, exams/ and stroke/. Real rows are shuffled over four to eight
sites of at least 150 rows. A planting then puts one fault at a random site, in a random column of
those that could have it, whether or not it can be seen there.
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.heart import HEADER, HOSPITALS
from fedskew_client.data import draft_task, find_shards
from fedskew_client.site import Site
from fedskew_common.base.seeds import derive_seed
from fedskew_server.jobs.explain.spec import ExplainSpec
from tests.helpers import write_tables
from tests.support import CPU, run_in_memory

ROWS, LEAST = 2400, 150
KINDS = ("units", "placeholder", "recoded")
ROLES = {
    "heart": {"label": "disease", "categories": ["cp", "restecg", "slope", "thal"]},
    "wine": {"label": "quality", "target": "number"},
    "exams": {"label": "normexam"},
    "stroke": {"label": "outcome"},
}
# The last two are no conversion that fedskew knows.
MAPS = [(1 / 38.67, 0), (18.016, 0), (2.20462, 0), (1 / 2.54, 0), (1.8, 32), (12, 0), (10, 0)]
MAPS += [(0.01, 0), (1000, 0), (4.184, 0), (1 / 59.48, 0)]
CODES = (0, -1, 99, 999)


def heart_hospitals(folder):
    frames = {}
    for name in HOSPITALS:
        file = folder / f"heart-disease/processed.{name}.data"
        frame = pd.read_csv(file, names=HEADER.split(","), na_values="?")
        frames[name] = frame.assign(disease=np.where(frame.pop("num") > 0, "yes", "no"))
    return frames


@cache
def pooled_rows(folder, name):
    if name == "heart":  # Without the faults that it really has.
        frame = pd.concat(heart_hospitals(folder).values(), ignore_index=True)
        return frame.replace({"chol": 0, "trestbps": 0}, np.nan)
    if name == "wine":
        wines = {c: pd.read_csv(folder / f"wine/{c}.csv", sep=";") for c in ("red", "white")}
        return pd.concat([w.assign(colour=c) for c, w in wines.items()], ignore_index=True)
    if name == "exams":
        return pd.read_csv(folder / "exams/exams.csv").drop(columns=["school", "student"])
    files = sorted(folder.glob("stroke/countries/*.csv"))
    return pd.concat(map(pd.read_csv, files), ignore_index=True)


def shuffled(frame, rng):
    rows = min(ROWS, len(frame))
    count = rng.integers(4, min(8, rows // LEAST) + 1)
    sizes = LEAST + rng.multinomial(rows - count * LEAST, rng.dirichlet(np.ones(count)))
    dealt = np.split(rng.permutation(len(frame))[:rows], np.cumsum(sizes)[:-1])
    return {f"site-{n}": frame.iloc[at].reset_index(drop=True) for n, at in enumerate(dealt)}


def planted(frame, kind, roles, rng):
    """The site's rows with the fault, its column, and the fault in words."""
    frame, named = frame.copy(), roles.get("categories", [])
    numbers = [c for c in frame.select_dtypes("number") if frame[c].nunique() > 8]
    if kind == "recoded":
        columns = [c for c in frame if frame[c].dtype == "str" or c in named]
        columns += [c for c in frame if c not in columns and frame[c].nunique() == 2]
        column = columns[rng.integers(len(columns))]
        a, b = frame[column].value_counts().index[:2]
        frame[column] = frame[column].replace({a: b, b: a})
        return frame, column, f"{a} and {b} swapped"
    numbers = [c for c in numbers if kind == "units" or c != roles["label"]]
    column = numbers[rng.integers(len(numbers))]
    if kind == "units":
        factor, offset = MAPS[rng.integers(len(MAPS))]
        frame[column] = frame[column] * factor + offset
        return frame, column, f"times {factor:.4g} plus {offset}"
    code, share = CODES[rng.integers(len(CODES))], rng.uniform(0.1, 0.4)
    frame[column] = frame[column].mask(rng.random(len(frame)) < share, code)
    return frame, column, f"{code} in {share:.0%}"


@dataclass(frozen=True)
class Study:
    paths: dict
    task: object
    state: Path

    @classmethod
    def of(cls, frames, folder, roles, task=None):
        paths = find_shards(write_tables(frames, folder))
        return cls(paths, task or draft_task(list(paths.values()), **roles)[0], folder / ".state")

    def sites(self, fixes=None):
        return [
            Site(name, path, self.task, CPU, self.state / name, fixes=(fixes or {}).get(name, []))
            for name, path in self.paths.items()
        ]


def explained(sites):
    return run_in_memory(sites, ExplainSpec()).result


def losses(sites, name):
    """Of one regression on all sites' training rows, on each test row of one site."""
    x, y = (np.concatenate([getattr(s.shard.train, axis) for s in sites]) for axis in "xy")
    test = next(site.shard.test for site in sites if site.name == name)
    classes = bool(sites[0].shard.task.classes)
    last = LogisticRegression() if classes else Ridge()
    model = make_pipeline(SimpleImputer(), StandardScaler(), last).fit(x, y)
    answers = model.predict_proba(test.x)[:, 1] if classes else model.predict(test.x)
    return (answers - test.y) ** 2


def planting(folder, seed):
    name, kind = list(ROLES)[seed % len(ROLES)], KINDS[seed % len(KINDS)]
    rng = np.random.default_rng(derive_seed("planted", seed))
    frames = shuffled(pooled_rows(folder, name), rng)
    site = str(rng.choice(list(frames)))
    frame, column, how = planted(frames[site], kind, ROLES[name], rng)
    with tempfile.TemporaryDirectory() as scratch:
        clean = Study.of(frames, Path(scratch, "clean"), ROLES[name])
        faulty = Study.of(frames | {site: frame}, Path(scratch, "faulty"), {}, clean.task)
        result = explained(unfixed := faulty.sites())
        fixed = faulty.sites(result.fixes)
        again = explained(fixed) if result.fixes else result
        before, during, after = (losses(s, site) for s in (clean.sites(), unfixed, fixed))
    faults = {(f.kind, f.column, *f.clients) for f in result.findings if f.fault}
    noise = 2 * before.std() / np.sqrt(len(before))
    found = {
        "right": faults == {(kind, column, site)},
        "site and column named": any(
            f.column == column and site in f.clients for f in result.findings
        ),
        "another fault claimed": bool(faults - {(kind, column, site)}),
        "nothing found again": bool(result.fixes) and not again.findings,
        "within noise unfixed": abs(during.mean() - before.mean()) <= noise,
        "within noise after fixes": abs(after.mean() - before.mean()) <= noise,
    }
    if not (found["right"] and found["nothing found again"] and found["within noise after fixes"]):
        said = [f"{f.kind} {f.column}" for f in result.findings]
        lacks = [key for key in found if not found[key] and "fault" not in key and "unf" not in key]
        print(f"{seed} {name} {site} ({len(frame)} rows) {column}: {how}; not {lacks}; said {said}")
    return kind, found


def plantings(folder, seeds):
    by_kind = defaultdict(list)
    for seed in seeds:
        kind, found = planting(folder, seed)
        by_kind[kind].append(found)
    by_kind["all"] = [found for kind in KINDS for found in by_kind[kind]]
    table = {k: {"runs": len(runs), **pd.DataFrame(runs).sum()} for k, runs in by_kind.items()}
    print(pd.DataFrame(table).to_string())


def clean_federations(folder, seeds):
    alarms = faults = 0
    for seed in seeds:
        name = list(ROLES)[seed % len(ROLES)]
        frames = shuffled(
            pooled_rows(folder, name), np.random.default_rng(derive_seed("clean", seed))
        )
        with tempfile.TemporaryDirectory() as scratch:
            findings = explained(Study.of(frames, Path(scratch, "s"), ROLES[name]).sites()).findings
        for finding in findings:
            print(seed, name, finding.text)
        alarms, faults = alarms + bool(findings), faults + any(f.fault for f in findings)
    print(f"Of {len(seeds)} clean federations, {alarms} got a finding, and {faults} a fault.")


if __name__ == "__main__":
    runs, first = map(int, [*sys.argv[3:], *["200", "0"][len(sys.argv[3:]) :]])
    which = {"planted": plantings, "clean": clean_federations}[sys.argv[2]]
    which(Path(sys.argv[1]), range(first, first + runs))
