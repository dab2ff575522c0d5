"""The job's settings for local training, against torch and scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import fedskew
from fedskew_client.data import read_shard
from fedskew_client.learners.torch.models import build_model, load_weights
from fedskew_server.jobs.measure.spec import MeasureSpec
from tests.helpers import train
from tests.support import run_in_memory, sites_of, write_blobs


@pytest.fixture
def rare(tmp_path):
    """One site, where one row in ten is of class 1 and the classes overlap."""
    rng, arrays = np.random.default_rng(0), {}
    for part in ("train", "test"):
        y = (np.arange(400) % 10 == 0).astype(int)
        arrays |= {f"x_{part}": rng.normal(size=(400, 3)) + 0.7 * y[:, None], f"y_{part}": y}
    np.savez(tmp_path / "site.npz", **arrays)
    return tmp_path


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"lr": 0.3, "momentum": 0.5}, lambda p: torch.optim.SGD(p, 0.3, 0.5)),
        ({"weight_decay": 0.2}, lambda p: torch.optim.SGD(p, 0.01, 0.9, weight_decay=0.2)),
        ({"optimizer": "adam", "lr": 0.05}, lambda p: torch.optim.Adam(p, 0.05)),
        ({"class_weighted": True}, lambda p: torch.optim.SGD(p, 0.01, 0.9)),
    ],
)
def test_a_job_takes_the_steps_that_torch_would(settings, reference, rare):
    _, start = train(rare, model="logistic", rounds=1, epochs=1)
    _, end = train(
        rare, model="logistic", start=start, rounds=1, epochs=4, batch_size=400, **settings
    )

    part, scaling = read_shard(rare / "site.npz").train, start.card.scaling
    x, y = torch.tensor((part.x - scaling.mean) / scaling.std).float(), torch.tensor(part.y)
    model = build_model("logistic", start.card.task)
    load_weights(model, start.weights)
    optimizer = reference(model.parameters())
    weight = torch.tensor([1.0, 9.0]) if "class_weighted" in settings else None
    for _ in range(4):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y, weight).backward()
        optimizer.step()
    for name, tensor in model.state_dict().items():
        np.testing.assert_allclose(end.weights[name], tensor, atol=1e-5)


def test_the_batch_size_sets_the_number_of_steps(tmp_path):
    sites = sites_of(write_blobs(tmp_path / "sites", clients=2), tmp_path)
    result = run_in_memory(sites, MeasureSpec(epochs=2, min_steps=0, batch_size=20)).result
    assert [client.train_rows for client in result.clients.values()] == [60, 66]
    assert list(result.steps.values()) == [6, 8]


def test_a_weighted_loss_finds_the_rare_class(rare):
    plain, _ = train(rare, model="logistic", epochs=10)
    weighted, _ = train(rare, model="logistic", epochs=10, class_weighted=True)
    assert weighted.balanced_accuracy > plain.balanced_accuracy + 0.1


def test_auroc_is_scikit_learns(rare):
    result, model = train(rare)
    model.save(rare / "model.safetensors")
    test = read_shard(rare / "site.npz").test
    assert result.auroc == pytest.approx(
        roc_auc_score(test.y, fedskew.predict(rare, test.x)["p(1)"])
    )
    assert 0.6 < result.auroc < 0.95


def test_three_classes_have_no_auroc(tmp_path):
    write_blobs(tmp_path, classes=3)
    assert train(tmp_path)[0].auroc is None
