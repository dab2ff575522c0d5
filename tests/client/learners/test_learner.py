"""What the torch learner keeps, and what it exchanges."""

import numpy as np
import pytest
import safetensors.torch
import torch

import fedskew
from fedskew_client.data.paths import find_shards
from fedskew_client.data.read import read_shard
from fedskew_client.learners.torch import kept
from fedskew_common.base.errors import JobError
from fedskew_common.models.weights import SavedModel
from fedskew_common.task.schema import Reading, Task
from fedskew_server.jobs.measure.spec import MeasureSpec
from fedskew_server.jobs.train.spec import TrainSpec
from tests.client.learners import plugins
from tests.helpers import train
from tests.support import resumed_after, run_in_memory, sites_of


def noting(crossed):
    def mod(message, context, call_next):
        reply = call_next(message, context)
        if message.metadata.message_type in ("train", "evaluate"):
            for way, sent in (("down", message), ("up", reply)):
                crossed[way] |= {name for r in sent.content.array_records.values() for name in r}
        return reply

    return {f"client-{number:02}": [mod] for number in range(3)}


@pytest.mark.parametrize(
    "spec",
    [
        TrainSpec(model="own", rounds=2),
        TrainSpec(model="own", rounds=2, strategy="scaffold", compression="topk"),
        TrainSpec(model="own", rounds=2, strategy="ditto"),
        MeasureSpec(model="own", min_steps=20),
    ],
    ids=["fedavg", "scaffold", "ditto", "measure"],
)
def test_frozen_tensors_are_not_exchanged(spec, register, blobs):
    register("models", "Frozen")
    crossed = {"up": set(), "down": set()}
    result = run_in_memory(sites_of(find_shards(blobs), blobs), spec, mods=noting(crossed)).result
    assert result.missing == []
    for names in crossed.values():
        assert {"head.weight", "norm.running_mean"} <= names
        assert not {"body.weight", "body.bias"} & names


def test_a_frozen_model_is_the_one_that_exchanging_everything_gives(register, blobs, monkeypatch):
    register("models", "Frozen")
    spared, model = train(blobs, model="own")
    monkeypatch.setattr("fedskew_server.federation.enrolment._without_frozen", lambda _, r, __: r)
    whole, _ = train(blobs, model="own")
    assert (spared.model_sha256, spared.by_client) == (whole.model_sha256, whole.by_client)
    assert spared.upload_bytes < whole.upload_bytes / 2
    assert "body.weight" in model.weights


def test_a_frozen_body_from_starting_weights_reaches_the_sites_and_never_returns(register, blobs):
    register("models", "Frozen")
    _, first = train(blobs, model="own", seed=5)
    crossed, sites = {"up": set(), "down": set()}, sites_of(find_shards(blobs), blobs)
    spec = TrainSpec(model="own", rounds=2)
    outcome = run_in_memory(sites, spec, mods=noting(crossed), start=first)
    assert "body.weight" in crossed["down"] - crossed["up"]
    saved = outcome.models["model"]
    assert np.array_equal(saved.weights["body.weight"], first.weights["body.weight"])
    saved.save(blobs / "model.safetensors")
    test = sites[0].shard.test
    loss = -np.log(fedskew.predict(blobs, test.x).iloc[:, 1:].to_numpy()[range(len(test)), test.y])
    assert loss.mean() == pytest.approx(outcome.result.by_client["client-00"].loss, rel=1e-3)


def test_a_job_with_frozen_tensors_resumes(register, blobs, tmp_path):
    register("models", "Frozen")
    sites, spec = sites_of(find_shards(blobs), blobs), TrainSpec(model="own", rounds=3)
    resumed = resumed_after(2, sites, spec, tmp_path / "checkpoint")
    assert resumed.model_sha256 == run_in_memory(sites, spec).result.model_sha256


def test_a_model_that_changes_its_frozen_tensors_is_refused(register, blobs):
    register("models", "Thawing")
    with pytest.raises(JobError, match="make those buffers"):
        train(blobs, model="own")


def test_the_model_is_kept_between_requests_with_nothing_left_in_it(register, blobs, monkeypatch):
    register("models", "Forgetful")

    def builds(rounds):
        before = plugins.Forgetful.built
        result, _ = train(blobs, model="own", rounds=rounds)
        return plugins.Forgetful.built - before, (result.model_sha256, result.by_client)

    count, result = builds(5)
    assert count == builds(1)[0]

    def anew(recipe, weights):
        kept.forget_model()
        return kept.model_with(recipe, weights)

    monkeypatch.setattr("fedskew_client.learners.torch.learner.model_with", anew)
    assert builds(5) == (count + 5 * 2 * 3 - 1, result)


@pytest.mark.parametrize("strategy", ["fedavg", "scaffold", "fedprox", "fedntd"])
def test_a_model_in_bfloat16_trains_and_predicts(strategy, register, blobs):
    register("models", "brief")
    result, model = train(blobs, model="own", strategy=strategy, epochs=10, compression="8bit")
    assert result.accuracy > 0.9
    model.save(blobs / "model.safetensors")
    test = read_shard(blobs / "client-00.npz").test
    said = fedskew.predict(blobs, test.x)["prediction"].astype(int)
    assert np.mean(said == test.y) == result.by_client["client-00"].accuracy


def test_starting_weights_may_be_bfloat16(tmp_path):
    weights = {"w": torch.randn(3, 2).bfloat16(), "n": torch.tensor(7)}
    safetensors.torch.save_file(weights, tmp_path / "start.safetensors")
    loaded = SavedModel.load(tmp_path / "start.safetensors").weights
    assert (loaded["w"].tolist(), loaded["n"]) == (weights["w"].tolist(), 7)


def test_a_loader_can_give_numbers(register, blobs):
    register("loaders", "amounts")
    task = Task(kind="tensor", shape=(6,), target="number", reading=Reading(loader="own"))
    result, _ = train(blobs, task=task, epochs=10)
    assert result.rmse < 3 < 8 < result.baseline.rmse
