import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedskew_client.learners.torch.objectives.number import SquaredError
from fedskew_client.learners.torch.objectives.survival import CoxLoss
from fedskew_common.stats.scaling import Scaling


def efron(event, time, risk):
    """The formula as books give it."""
    total = 0
    for moment in set(time[event]):
        dying = event & (time == moment)
        at_risk, tied = np.exp(risk[time >= moment]).sum(), np.exp(risk[dying]).sum()
        total += sum(np.log(at_risk - k / dying.sum() * tied) for k in range(dying.sum()))
        total -= risk[dying].sum()
    return total


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 4), st.floats(-5, 5)), min_size=1, max_size=25)
)
def test_coxs_loss_is_efrons(patients):
    event, time, risk = np.array(patients, float).T
    loss = CoxLoss(Scaling(mean=[0.25, 0], std=[1, 1]))
    ours = loss.loss(
        torch.tensor(risk)[:, None], loss.labels(np.column_stack([event, time])).double()
    )
    assert ours.item() * 0.25 * len(risk) == pytest.approx(efron(event == 1, time, risk), abs=1e-8)


def test_a_batch_without_events_moves_nothing():
    risk = torch.tensor([[300.0], [-300], [0]], requires_grad=True)
    CoxLoss().loss(risk, CoxLoss().labels(np.array([[0, 0], [0, 2], [0, 2]]))).backward()
    assert not risk.grad.any()


def test_times_that_float32_cannot_tell_apart_keep_their_order():
    labels = CoxLoss().labels(np.array([[1, 1e9 + 1], [1, 1e9]]))
    assert labels[0, 1] > labels[1, 1]


def test_a_number_is_scaled_before_it_loses_digits():
    labels = SquaredError(Scaling(mean=[1e12], std=[0.5])).labels(np.array([1e12 + 1, 1e12 - 0.25]))
    assert labels.tolist() == [2, -0.5]
