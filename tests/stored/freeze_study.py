"""Samples of what a study, its parts, masking and private training store."""

import shutil

import fedskew
from fedskew.cli.follow import save
from fedskew_client.guard.ledger import read_record
from fedskew_client.guard.masker import fingerprint
from fedskew_client.guard.policy import ALL, Policy
from fedskew_client.guard.promises import promises_in
from fedskew_common.task.fixes import Fix, Fixes, fixes_toml
from tests.cluster import Clients
from tests.support import run_in_memory, sites_of

POLICY = """version = 1
allow = ["profiles", "hessians"]

[secure]
min_sites = 3
peers = ["3f0c5b1e9a7d4c28b6e1f0a95d2c7e43"]

[private]
epsilon = 8.0
"""
FIXES = [
    Fix(column="pulse", missing=[0], why="Not measured."),
    Fix(column="pulse", factor=2, offset=1),
    Fix(column="ward", swap=("east", "west")),
]
STOPPED = {
    "trees": fedskew.TrainSpec(model="trees", rounds=6),
    "validation": fedskew.FitSpec(validate="sites"),
    "study": fedskew.StudySpec(rounds=2, epochs=1),
}


def run_study_jobs(coordinator, folder, shards, task):
    """Their results by job. The sites' state folders are study/state-N."""
    for name in shards:
        coordinator.revoke(name)
    clients = Clients(coordinator, folder, task)
    for name, shard in shards.items():
        clients.start(name, shard, policy=Policy(allow=[ALL]))
    models = {
        "regression": coordinator.fit(by_site=True, keep_incomplete=True),
        "validated": coordinator.fit(validate="sites"),
        "whole": coordinator.study(rounds=2, epochs=1),
        "trees": coordinator.train(model="trees", rounds=3),
        "private": coordinator.train(epsilon=3, rounds=1, secure=True),
    }
    others = [coordinator.explain(), coordinator.evaluate(models["trees"].job, by="ward")]
    clients.close()
    results = {result.job: coordinator.wait(result.job) for result in (*models.values(), *others)}
    for name, result in models.items():
        save(coordinator, results[result.job], folder / name)
    return results


def freeze_study(folder, shards, task, table):
    """What the tests expect of the files in `folder`."""
    (folder / "policy.toml").write_text(POLICY)
    (folder / "fixes.toml").write_text(fixes_toml(Fixes(site="client-00", fix=FIXES)))
    finished = {}
    for name, spec in STOPPED.items():
        kept = []
        sites = sites_of(shards, folder / "scratch", task)
        result = run_in_memory(
            sites, spec, on_event=lambda e, k=kept: k.append(e.checkpoint)
        ).result
        kept = list(filter(None, kept))
        kept[len(kept) // 2].save(folder / f"{name}.checkpoint")
        finished[name] = result.model_dump(mode="json")
    shutil.rmtree(folder / "scratch")
    with promises_in(state := folder / "state-0") as promises:
        secret = promises.secret.hex()
    return {
        "p(ill)": {
            path.parent.name: fedskew.predict(path.parent, table)["p(ill)"].tolist()
            for path in sorted(folder.glob("*/model.safetensors"))
        },
        "finished": finished,
        "fingerprint": fingerprint(state),
        "epsilon": read_record(state).epsilon,
        "secret of masks": secret,
    }
