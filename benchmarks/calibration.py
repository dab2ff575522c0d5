"""How often the verdict of `fedskew measure` is right, on splits whose truth is known.

    FEDSKEW_TEST_DATA=... python -m benchmarks.calibration CACHE [--first-seed 1000] [--plot FILE]

Each split is measured once by the real protocol and clients, and what they reported is kept in
CACHE; the verdicts are worked out afresh. The method was developed on seeds below 1000.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter
from scipy.stats import spearmanr

from benchmarks.planted import ALPHAS, CASES, Planted
from benchmarks.scatter import scatter
from fedskew_client.data import save_npz
from fedskew_client.data.paths import find_shards
from fedskew_common.base.seeds import derive_seed
from fedskew_common.stats.skew.accuracies.comparison import Accuracies
from fedskew_common.stats.skew.accuracies.evidence import Evidence
from fedskew_common.stats.skew.diagnosis import Diagnosis, diagnose
from fedskew_common.task.targets.classes import reports_of
from fedskew_server.jobs.measure.protocol import Travels
from fedskew_server.jobs.measure.spec import MeasureSpec
from tests.support import run_in_memory, sites_of

KINDS = ["label", "quantity", "feature", "outlier"]
MODELS = {"alpha": "mlp"}  # By family. LeNet takes several times as long.


@dataclass(frozen=True)
class Record:
    evidence: Evidence
    outliers: list[str]
    groups: list[list[str]]
    hellinger: float | None


RECORD = TypeAdapter(Record)


@dataclass(frozen=True)
class Run:
    family: str
    case: str
    seed: int
    truth: Record
    found: Diagnosis

    @property
    def kinds_right(self) -> bool:
        """Exactly the planted kind. Splits of other kinds may have unequal sizes too."""
        return set(self.found.kinds) - ({"quantity"} - {self.family}) == {self.family}

    @property
    def single_origin(self) -> float:
        """The paper's method: one origin, drawn at random."""
        by_origin = self.found.by_origin
        return by_origin[min(by_origin, key=lambda name: derive_seed(self.seed, "origin", name))]


def gather_evidence(planted: Planted, seed: int, model: str) -> Evidence:
    with tempfile.TemporaryDirectory() as scratch:
        for name, shard in planted.shards.items():
            save_npz(shard, Path(scratch, f"{name}.npz"))
        sites, events = sites_of(find_shards(Path(scratch)), Path(scratch)), []
        run_in_memory(sites, MeasureSpec(seed=seed, model=model), on_event=events.append)
    travels = Travels.model_validate(events[-1].checkpoint.data)
    samples = list(travels.roster.samples().values())
    reports = map(reports_of, (travels.scores, travels.on_training_rows))
    return Evidence(samples, travels.roster.task.outputs, *reports)


def run_all(cache: Path, first_seed: int) -> list[Run]:
    cache.mkdir(parents=True, exist_ok=True)
    runs = []
    for family, cases in CASES.items():
        for case, (make, repeats) in cases.items():
            for repeat in range(first_seed, first_seed + repeats):
                # No two cases share a seed, so that no two share their luck.
                seed = derive_seed(family, case, repeat) % 2**32
                file = cache / f"{family} {case} {repeat}.json"
                if not file.exists():
                    planted = make(seed)
                    evidence = gather_evidence(planted, seed, MODELS.get(family, "auto"))
                    record = Record(evidence, planted.outliers, planted.groups, planted.hellinger)
                    file.write_bytes(RECORD.dump_json(record))
                record = RECORD.validate_json(file.read_bytes())
                runs.append(
                    Run(family, case, seed, record, diagnose(Accuracies.of(record.evidence), seed))
                )
    return runs


def tally(title: str, outcomes: list[bool]) -> None:
    print(f"{title:70} {sum(outcomes):3} of {len(outcomes)}")


def print_cases(runs: list[Run]) -> None:
    print(f"{'case':48} runs  skewed  kinds right  Dataskew  noise floor")
    for family, case in dict.fromkeys((run.family, run.case) for run in runs):
        own = [run for run in runs if (run.family, run.case) == (family, case)]
        right = sum(run.kinds_right for run in own) if family in KINDS else "-"
        value, floor = np.median([(r.found.dataskew, r.found.noise_floor) for r in own], axis=0)
        skewed = sum(run.found.skewed for run in own)
        print(
            f"{family:10}{case:38} {len(own):4} {skewed:7} {right:>12} {value:9.2f} {floor:12.2f}"
        )
    print()


def print_totals(runs: list[Run]) -> None:
    def family(*names: str) -> list[Run]:
        return [run for run in runs if run.family in names]

    identical = [run.found for run in family("identical")]
    tally("IID splits called skewed", [found.skewed for found in identical])
    tally("IID splits above their noise floor", [f.dataskew > f.noise_floor for f in identical])
    low = [f"fashion {alpha:g}" for alpha in ALPHAS if alpha <= 1]
    dirichlet = [r for r in family("alpha", "label") if r.case in low or "alpha" in r.case]
    tally("Splits at alpha 1 or below called skewed", [run.found.skewed for run in dirichlet])
    tally("  and of the kind label", ["label" in run.found.kinds for run in dirichlet])
    for kind in KINDS:
        tally(f"Planted {kind}: kinds right", [run.kinds_right for run in family(kind)])
    named = [run.found.outliers == run.truth.outliers for run in family("outlier")]
    tally("Exactly the odd clients named", named)
    grouped = [run for run in runs if run.truth.groups]
    tally("Groups recovered exactly", [run.found.groups == run.truth.groups for run in grouped])
    others = family("identical", "label", "quantity", "feature", "alpha")
    tally("Outliers named where none was planted", [bool(run.found.outliers) for run in others])
    plain = [run.found for run in others if not run.truth.groups]
    tally(
        "Groups found where none was planted", [len(f.groups) > len(f.outliers) + 1 for f in plain]
    )


def report_sweep(runs: list[Run], plot: Path | None) -> None:
    sweep = [run for run in runs if run.family == "alpha"]
    hellinger = [run.truth.hellinger for run in sweep]
    series = {
        "one origin, as in the paper": [run.single_origin for run in sweep],
        "median of ten origins": [run.found.dataskew for run in sweep],
    }
    for name, values in series.items():
        print(f"Rank correlation with Hellinger, {name}: {spearmanr(hellinger, values)[0]:.3f}")
    if plot:
        plot.parent.mkdir(parents=True, exist_ok=True)
        plot.write_text(scatter(hellinger, series), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    all_runs = run_all(arguments.cache, arguments.first_seed)
    print_cases(all_runs)
    print_totals(all_runs)
    report_sweep(all_runs, arguments.plot)
