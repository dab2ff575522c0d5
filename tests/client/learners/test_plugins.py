"""A site's own models and loaders, registered by setting."""

import numpy as np
import pytest
import torch

import fedskew
from fedskew_client.data import draft_task, find_shards
from fedskew_common.base.errors import InputError, JobError, ShardError
from fedskew_common.base.plugins import PluginError, find_plugins, load_plugin
from fedskew_common.models.weights import SavedModel
from fedskew_common.task.schema import Reading, Task
from fedskew_server.jobs.train.spec import TrainSpec
from tests.helpers import COLOURS, train, write_pictures
from tests.support import run_in_memory, sites_of

OWN = Reading(loader="own")
VISITS = Task(kind="tensor", shape=(6,), classes=["a", "b"], reading=OWN)


def shard_of(path, task):
    return sites_of({"site": path}, path.parent, task)[0].shard


def test_the_setting_lists_plugins_without_importing_them(monkeypatch):
    monkeypatch.setenv("FEDSKEW_THINGS", " root = math:sqrt, gone=no_such_module:f, ")
    found = find_plugins("things")
    assert list(found) == ["gone", "root"]
    assert load_plugin(found["root"])(9) == 3
    with pytest.raises(PluginError, match=r"'gone'.*No module named 'no_such_module'.*PYTHONPATH"):
        load_plugin(found["gone"])
    monkeypatch.setenv("FEDSKEW_THINGS", "model.py")
    with pytest.raises(PluginError, match=r"FEDSKEW_THINGS has 'model\.py'.*NAME=MODULE:OBJECT"):
        find_plugins("things")


def test_a_registered_model_trains_repeatably_and_predicts(register, blobs):
    register("models", "Sized")
    result, model = train(blobs, model="own", epochs=10)
    assert set(model.weights) == {"head.weight", "head.bias", "body.weight", "body.bias"}
    assert train(blobs, model="own", epochs=10)[0].model_sha256 == result.model_sha256
    model.save(blobs / "model.safetensors")
    test = shard_of(blobs / "client-00.npz", None).test
    said = fedskew.predict(blobs, test.x)["prediction"].astype(int)
    assert np.mean(said == test.y) == result.by_client["client-00"].accuracy > 2 / 3


def test_the_new_head_is_the_layer_that_gives_the_classes(register, blobs):
    register("models", "Sized")
    shapes = {"body.weight": (8, 6), "body.bias": 8, "head.weight": (99, 8), "head.bias": 99}
    start = SavedModel({name: np.full(shape, 0.5) for name, shape in shapes.items()}, None)
    _, model = train(blobs, model="own", start=start, lr=1e-12)
    np.testing.assert_allclose(model.weights["body.weight"], 0.5)
    assert model.weights["head.weight"].shape == (3, 8)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("no_such_module:Net", r"cannot be imported \(ModuleNotFoundError\)"),
        ("absent", r"cannot be imported \(AttributeError\)"),
        ("needs_width", r"cannot be built \(TypeError\)"),
        ("built", "is already built"),
        ("builtins:object", "is a object, not a torch.nn.Module"),
        ("torch.nn:Flatten", "has no parameters"),
        ("one_logit", r"gives shape \(2, 1\) for 2 rows; it must give a tensor of logits, 3 a row"),
        ("Pair", "gives a tuple"),
        ("Quoting", r"fails on rows of shape \(6,\) \(ValueError\); see its log"),
    ],
)
def test_a_broken_model_stops_the_job_with_the_cause(target, message, register, blobs, caplog):
    register("models", target)
    with pytest.raises(JobError, match=f"its model 'own' {message}") as caught:
        train(blobs, model="own")
    assert "SECRET" not in str(caught.value)
    assert ("SECRET" in caplog.text) == (target == "Quoting")


def test_a_model_is_never_mistaken_for_another(register, blobs):
    register("models", "Sized", name="mlp")
    with pytest.raises(JobError, match="has the name of a built-in one"):
        train(blobs)
    with pytest.raises(JobError, match=r"no model 'mine' \(it has lenet, .*resnet18-gn"):
        train(blobs, model="mine")


def test_a_loaders_table_is_scaled_and_split_like_any_other(register, blobs):
    register("loaders", "arrays")
    task, _ = draft_task(sorted(blobs.iterdir()))
    through_loader, _ = train(blobs, task=task.model_copy(update={"reading": OWN}))
    assert through_loader.model_sha256 == train(blobs)[0].model_sha256


def test_a_loaders_random_split_is_the_same_every_time(register, blobs):
    register("loaders", "split_arrays")
    task, hashes = VISITS.model_copy(update={"classes": ["a", "b", "c"]}), []
    for seed, name in ((1, "client-00"), (2, "client-00"), (1, "client-01")):
        torch.manual_seed(seed)
        hashes.append(shard_of(blobs / f"{name}.npz", task).sha256)
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_loaders_groups_stay_whole(register, tmp_path):
    register("loaders", "visits")
    shard = shard_of(tmp_path / "any", VISITS)
    train_ids, test_ids = (set(p.x[np.arange(len(p))][:, 0]) for p in (shard.train, shard.test))
    assert (len(train_ids), len(test_ids), train_ids & test_ids) == (6, 2, set())


def test_token_ids_reach_the_model_whole(register, blobs):
    register("models", "words")
    register("loaders", "tokens")
    task = VISITS.model_copy(update={"shape": (4,)})
    assert train(blobs, task=task, model="own", epochs=20)[0].accuracy > 0.9


def test_a_loaders_site_joins_image_folders_and_matches_classes_by_name(register, tmp_path):
    register("loaders", "folder")
    write_pictures(tmp_path / "a", COLOURS, 12)
    write_pictures(tmp_path / "b", ["red", "grey"], 12, seed=1)
    paths = find_shards(tmp_path)
    task, _ = draft_task([paths["a"]])
    sites = sites_of({"a": paths["a"]}, tmp_path, task)
    sites += sites_of({"b": paths["b"]}, tmp_path, task.model_copy(update={"reading": OWN}))
    assert {task.classes[number] for number in sites[1].shard.train.y} == {"red", "grey"}
    result = run_in_memory(sites, TrainSpec(rounds=5)).result
    assert [scores.accuracy for scores in result.by_client.values()] == [1, 1]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("no_such_module:load", "cannot be imported: ModuleNotFoundError"),
        ("raises", r"KeyError: 'SECRET' \(.*plugins.py, line \d+\)"),
        ("batched", r"Return its `\.dataset`"),
        ("lazy", "have a length and can be indexed"),
        ("dicts", r"item 0 is a dict. Items are \(x, label\)"),
        ("wide", r"item 40: x has shape \(7,\), but the task's is \(6,\)"),
        ("stranger", "item 40: 'SECRET' is not one of the task's classes"),
        ("negative", "item 40: its label is -1"),
        ("several", "Multi-label"),
        ("infinite", "item 40: x has a value that is not finite"),
        ("ungrouped", "only some items have a group"),
    ],
)
def test_a_broken_loader_tells_the_site_what_is_wrong(target, message, register, tmp_path):
    register("loaders", target)
    with pytest.raises(ShardError, match=message) as caught:
        shard_of(tmp_path / "SECRET", VISITS)
    assert "SECRET" not in caught.value.public


def test_a_loader_that_is_not_registered_is_named(tmp_path):
    with pytest.raises(InputError, match="FEDSKEW_LOADERS=own=MODULE:FUNCTION"):
        shard_of(tmp_path / "any", VISITS)
