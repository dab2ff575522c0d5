"""Full runs of fixed choices, kept on disk, since they do not depend on any race."""

import json
from typing import NamedTuple

from fedskew import TrainSpec
from fedskew_client.app import SiteApp
from fedskew_client.guard.policy import ALL, Policy
from fedskew_common.base.errors import JobError
from fedskew_common.base.names import join_names
from tests.support import run_apps

SEEDS = (100, 200)
LR = TrainSpec().lr
STRATEGIES = [
    *("fedavg", "fedprox", "scaffold", "fednova", "fedavgm", "fedopt", "fedadam", "fedyogi"),
    *("fedadagrad", "fedmedian", "trimmed-mean", "fedlc", "fedntd", "augment"),
]
RATES = {
    "fedavg": (0.001, 0.003, 0.01, 0.03),
    "fedavgm": (0.01, 0.03, 0.1),
    "scaffold": (0.01, 0.03),
    "fedlc": (0.03,),
}


class Choice(NamedTuple):
    strategy: str
    lr: float = LR
    exclude: str = ""

    def __str__(self):
        rate = f" at {self.lr:g}" * (self.lr != LR)
        return self.strategy + rate + " without some" * bool(self.exclude)


DEFAULTS = [Choice(name) for name in STRATEGIES]
TUNED = [Choice(name, lr) for name, rates in RATES.items() for lr in rates]


class Runs:
    """Of one federation."""

    def __init__(self, case, sites, cache):
        self.case, self._cache = case, cache
        self._apps = [SiteApp(site, (), Policy(allow=[ALL])) for site in sites]
        self._kept = json.loads(cache.read_text()) if cache.exists() else {}

    def job(self, kind, **settings):
        return run_apps(self._apps, kind(**self.case.settings, **settings)).result

    def choices(self):
        """The fixed ones, and the tuned ones once more without the sites that were changed."""
        without = [c._replace(exclude=join_names(self.case.bad)) for c in TUNED if self.case.bad]
        return list(dict.fromkeys([*DEFAULTS, *TUNED, *without]))

    def scores(self, choice):
        """On test rows, for each seed. None where it diverges or does not suit the target."""
        return [self._run(choice, seed)["score"] for seed in SEEDS]

    def knowing_nothing(self):
        return self._run(DEFAULTS[0], SEEDS[0])["baseline"]

    def _run(self, choice, seed):
        if (key := json.dumps([*choice, seed])) not in self._kept:
            settings = {"strategy": choice.strategy, "lr": choice.lr, "seed": seed}
            try:
                result = self.job(TrainSpec, params={"exclude": choice.exclude}, **settings)
            except JobError as error:
                self._kept[key] = {"score": None, "error": str(error)}
            else:
                score, blind = (getattr(of, self.case.score) for of in (result, result.baseline))
                self._kept[key] = {"score": score, "baseline": blind}
            self._cache.write_text(json.dumps(self._kept))
        return self._kept[key]
