"""How much a recommendation gives up, against the best choice in full runs on other seeds.

    python -m benchmarks.regret DATA CACHE [BUDGET]

DATA holds the real data sets, and CACHE keeps the full runs for the next time.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import numpy as np
import torch

from benchmarks.regret_federations import CASES
from benchmarks.regret_runs import DEFAULTS, TUNED, Choice, Runs
from fedskew import RecommendSpec

DRAW = 2
"""Of the federations' rows. The race was developed on draw 1."""
RACE_SEEDS = (13, 14)


@dataclass
class Judged:
    name: str
    score: str
    points: dict[Choice, np.ndarray]
    """By seed, and higher is better. A run that fails scores as the model that knows nothing."""
    blind: float
    chosen: list[Choice]
    costs: list[float]

    def best(self):
        return max(self.points, key=lambda choice: self.points[choice].mean())

    def regret(self, choice):
        return self.points[self.best()].mean() - self.points[choice].mean()

    def own_regret(self):
        return mean(map(self.regret, self.chosen))

    def best_of_one_seed_on_the_other(self):
        """What trying every choice gives, without the luck of the seed that it was picked on."""
        picks = [max(self.points, key=lambda choice: self.points[choice][seed]) for seed in (0, 1)]
        return mean(self.points[pick][1 - seed] for seed, pick in enumerate(picks))


def judge(name, runs, raced):
    # An error counts in percent of the error of knowing nothing.
    unit = -100 / runs.knowing_nothing() if runs.case.score == "mae" else 100
    blind = runs.knowing_nothing()
    points = {
        choice: unit * np.array([blind if s is None else s for s in runs.scores(choice)])
        for choice in (*runs.choices(), *(choice for choice, _ in raced))
    }
    chosen, costs = zip(*raced, strict=True)
    return Judged(name, runs.case.score, points, unit * blind, list(chosen), list(costs))


def recommended(runs, seed, budget):
    result = runs.job(RecommendSpec, seed=seed, budget=budget)
    return Choice(result.strategy, result.lr, result.params.get("exclude", "")), result.cost


def row(*cells):
    print("|", " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells), "|")


def report(everything):
    classes = [judged for judged in everything if judged.score == "accuracy"]

    def mean_regret(choice):
        return mean(judged.regret(choice) for judged in classes)

    fixed, pair = min(DEFAULTS, key=mean_regret), min(TUNED, key=mean_regret)
    row(
        "Federation", "Knowing nothing", "Best", "Best choice", "Recommended", "Regret", fixed, pair
    )
    for j in everything:
        chosen = "; ".join(map(str, dict.fromkeys(j.chosen)))
        scores = abs(j.blind), abs(j.points[j.best()].mean())
        row(j.name, *scores, j.best(), chosen, j.own_regret(), j.regret(fixed), j.regret(pair))
    print()
    row("Choice", "Mean regret", "Worst regret")
    regrets = {
        "recommend": [j.own_regret() for j in classes],
        "the best on one seed, scored on the other": [
            j.points[j.best()].mean() - j.best_of_one_seed_on_the_other() for j in classes
        ],
        **{
            choice: [j.regret(choice) for j in classes]
            for choice in sorted({*DEFAULTS, *TUNED}, key=mean_regret)
        },
        "the majority class": [j.points[j.best()].mean() - j.blind for j in classes],
    }
    for name, values in regrets.items():
        row(name, f"{mean(values):.2f}", max(values))
    for choice in fixed, pair:
        gains = np.array(regrets[choice]) - regrets["recommend"]
        error = gains.std(ddof=1) / len(gains) ** 0.5
        print(f"Gain on {choice}: {gains.mean():.2f}, with a standard error of {error:.2f}")
    costs = [cost for judged in everything for cost in judged.costs]
    print(f"Cost in full runs: {mean(costs):.1f} ({min(costs):.1f} to {max(costs):.1f})")


def main(data, cache, budget=3):
    torch.set_num_threads(1)
    Path(cache).mkdir(parents=True, exist_ok=True)
    everything = []
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            sites = case.sites(Path(data), Path(scratch), DRAW)
            runs = Runs(case, sites, Path(cache, f"{DRAW} {name}.json"))
            raced = [recommended(runs, seed, float(budget)) for seed in RACE_SEEDS]
            everything.append(judge(name, runs, raced))
            print(name, raced, file=sys.stderr, flush=True)
    report(everything)


if __name__ == "__main__":
    main(*sys.argv[1:])
