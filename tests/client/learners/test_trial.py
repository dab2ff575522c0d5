"""What `inspect --model` passes trains and predicts, and the rest is refused with the cause."""

import pytest

import fedskew
from fedskew.inspection import inspect
from fedskew_common.base.errors import InputError, JobError
from fedskew_common.task.roles import Roles
from tests.helpers import ROLES, sites_from, wards, write_tables
from tests.support import run_in_memory

TARGETS = ROLES | {"class": {"label": "long"}}

pytestmark = pytest.mark.filterwarnings("ignore:.*(weight_norm|degrees of freedom)")


def tables(target):
    frames = wards("number" if target == "class" else target, sizes=(45, 60))
    if target == "class":
        return {k: f.assign(long=f.stay > 1000).drop(columns="stay") for k, f in frames.items()}
    return frames


@pytest.fixture
def use(register):
    return lambda model: register("models", f"tests.client.learners.awkward:{model}")


def trained(folder, target="class", **settings):
    spec = fedskew.TrainSpec(**{"model": "own", "rounds": 1, "epochs": 1, "wait": 0} | settings)
    outcome = run_in_memory(sites_from(tables(target), folder, **TARGETS[target]), spec)
    outcome.models["model"].save(folder / "model.safetensors")
    return outcome.result


def inspected(folder, target="class"):
    site = write_tables(tables(target), folder / "inspected") / "ward-0.csv"
    return inspect(site, None, Roles(**TARGETS[target]), "own")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "model", ["squeezed", "masked_unsaved", "flagged", "Silent", "normed", "weight_normed"]
)
def test_a_model_that_passes_trains_and_predicts_one_row(model, target, use, tmp_path):
    use(model)
    inspected(tmp_path, target)
    assert trained(tmp_path, target, strategy="ditto").missing == []
    rows = tables(target)["ward-0"]
    one, many = (fedskew.predict(tmp_path, rows[:n]).iloc[0, -1] for n in (1, 9))
    assert one == pytest.approx(many, abs=1e-4)


def test_a_squeezed_model_trains_on_one_row_at_a_time(use, tmp_path):
    use("squeezed")
    assert trained(tmp_path, batch_size=1, strategy="fedntd").missing == []


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("masked", "infinite values in held.*persistent=False"),
        ("small_integers", r"dtype cannot be sent \(int8\)"),
        ("sparse", "saves held, which is not a dense tensor"),
        ("Noted", "saves _extra_state"),
        ("lazy", "lazy layer"),
        ("two_heads", "in training, its model 'own' gives a tuple"),
        ("detached", "no gradient"),
        ("in_place", "modified by an inplace operation"),
        ("rooted", "NaN or infinite outputs or gradients"),
        ("pairs_only", r"fails in training: RuntimeError.*awkward.py, line|\(2, 5\) for 5 rows"),
        ("standardised", "NaN or infinite values for a batch of 1"),
        ("growing", "adds or resizes tensors"),
        ("squeezed_early", "IndexError: Dimension out of range.*awkward.py, line"),
        ("normed_by_batch", "fails on a single row: ValueError: Expected more than 1 value"),
    ],
)
def test_inspect_refuses_the_rest_with_the_cause(model, cause, target, use, tmp_path):
    use(model)
    with pytest.raises(InputError, match=cause) as caught:
        inspected(tmp_path, target)
    assert "see its log" not in str(caught.value)


@pytest.mark.parametrize(
    ("model", "settings", "said"),
    [
        ("masked", {}, "persistent=False"),
        ("normed", {"batch_size": 1}, "has BatchNorm.*give --batch-size 2 or more"),
        ("squeezed_early", {"batch_size": 1}, "one row at a time.*give --batch-size 2 or more"),
        ("large", {}, "out of memory; lower --batch-size from 32, lower the images' size"),
    ],
)
def test_a_job_names_the_remedy_with_no_traceback(model, settings, said, use, tmp_path, caplog):
    use(model)
    with pytest.raises(JobError, match=said):
        trained(tmp_path, **settings)
    assert "Traceback" not in caplog.text


def test_scoring_fits_in_memory_wherever_training_does(use, tmp_path):
    use("large")
    assert trained(tmp_path, batch_size=3).missing == []


def test_predict_says_that_a_model_fails_on_a_single_row(use, tmp_path):
    use("squeezed_early")
    trained(tmp_path)
    with pytest.raises(InputError, match="fails on a single row: IndexError"):
        fedskew.predict(tmp_path, tables("class")["ward-0"][:1])
