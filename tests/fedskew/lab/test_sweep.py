import csv
import json
import subprocess

import numpy as np
import pytest

from fedskew import InputError
from fedskew.lab.sweep.auc import niro_auc
from fedskew.lab.sweep.config import Config, cells_of, load_config
from fedskew.lab.sweep.running import Record
from fedskew.lab.sweep.summary import Summary
from tests.cluster import FEDSKEW
from tests.helpers import ROOT
from tests.support import write_blobs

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
name = "fedavg"
"""


@pytest.mark.slow
def test_a_sweep_runs_writes_its_files_and_then_only_adds_what_is_new(tmp_path):
    write_blobs(tmp_path, clients=1, rows=300)

    def sweep(text):
        (tmp_path / "sweep.toml").write_text(text)
        command = [*FEDSKEW, "sweep", tmp_path / "sweep.toml", "--out", tmp_path / "out"]
        return subprocess.run(
            [*command, "--workers", "1", "--json"], capture_output=True, text=True
        )

    first = sweep(CONFIG)
    assert first.returncode == 0, first.stderr
    second = sweep(CONFIG + '[[strategies]]\nname = "fedprox"\nmu = [0.1, 1]')
    assert "5 cells, of which 2 are left" in second.stderr
    before, after = (json.loads(run.stdout)["cells"] for run in (first, second))
    assert [cell for cell in after if "fedprox" not in cell["method"]] == before
    rows = list(csv.DictReader((tmp_path / "out/results.csv").read_text("utf-8-sig").splitlines()))
    methods = ["measure", "fedavg", "fedprox mu=0.1", "fedprox mu=1", "pooled"]
    assert [row["method"] for row in rows] == methods
    assert len({row["model_sha256"] for row in rows}) == 5
    assert "Points ahead of pooled" in (tmp_path / "out/tables.md").read_text()
    assert "Dirichlet alpha" in (tmp_path / "out/report.html").read_text()


def test_tables_pair_runs_by_seed():
    config = Config(
        datasets=["d"],
        seeds=[0, 1],
        splits=[{"alpha": [1, 9]}],
        strategies=[{"name": ["fedavg", "fedopt"]}],
        measure=False,
        pooled=False,
    )
    accuracies = [0.5, 0.52, 0.7, 0.7, 0.8, 0.84, 0.9, None]
    records = [
        Record(
            cell=cell, niro=1 / cell.split.alpha, hellinger=0, result=value and {"accuracy": value}
        )
        for cell, value in zip(cells_of(config), accuracies, strict=True)
    ]
    final, paired, auc = Summary(records).tables()
    assert final.rows[0] == ["d", "dirichlet alpha=1", "not run", "65.0 ± 21.2", "68.0 ± 22.6"]
    assert [row[2] for row in paired.rows] == ["+3.0 ± 1.4", "+0.0"]
    assert auc.rows[0] == ["d", "fedavg", "64.44", "0.111 to 1.000", "72.50"]


def test_niro_auc_is_the_trapezoid_rule_in_any_order():
    auc = niro_auc([0.9, 0.1, 0.5, 0.5], [0.2, 0.6, 0.3, 0.5])
    assert (auc.area, auc.mean) == pytest.approx((0.4 * 50 + 0.4 * 30, 40))
    assert niro_auc([0.3, 0.3], [0.1, 0.9]) is None
    niros = np.random.default_rng(0).random(9)
    assert niro_auc(niros, [0.7] * 9).mean == pytest.approx(70)


def test_the_papers_configs_are_valid():
    folder = ROOT / "configs"
    cells = {path.stem: cells_of(load_config(path)) for path in folder.glob("*.toml")}
    assert len(cells["dataskew-table"]) == 3 * 3 * 6 * (8 + 1)
    assert len(cells["niro"]) == 10


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"strategies": [{"name": "fedbest"}]}, "valid: fedavg"),
        ({"strategies": [{"mu": 1}]}, "needs a name"),
        ({"splits": [{"alfa": 1}]}, "'alfa' is unknown"),
        ({"train": {"seed": 1}}, "seeds once"),
        ({"splits": [{"alpha": [1] * 999, "clients": [2] * 999}]}, "limit is 100,000"),
    ],
)
def test_a_wrong_config_is_refused_before_any_work(change, cause):
    with pytest.raises(InputError, match=cause):
        cells_of(Config(**{"datasets": ["digits"], "splits": [{}]} | change))
