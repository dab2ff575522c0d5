import numpy as np
import pytest

from fedskew_common.stats.regression.families import FAMILIES


def sample(name, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(40, 3)), rng.integers(3, size=40)
    if name == "cox":  # With many ties.
        y = np.column_stack([rng.random(40) < 0.7, y])
    return x, y, rng.normal(0, 0.3, (2 if name == "logistic" else 1, 3))


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_the_derivatives_are_those_of_the_loss(name, seed):
    family, (x, y, beta) = FAMILIES[name], sample(name, seed)
    found = family.derivatives(x, y, beta)
    for at, nudge in enumerate(1e-6 * np.eye(beta.size).reshape(-1, *beta.shape)):
        up, down = (family.derivatives(x, y, beta + way * nudge) for way in (1, -1))
        assert (up.loss - down.loss) / 2e-6 == pytest.approx(found.gradient[at], abs=1e-6)
        assert (up.gradient - down.gradient) / 2e-6 == pytest.approx(found.hessian[at], abs=1e-6)
    assert family.row_gradients(x, y, beta).sum(axis=0) == pytest.approx(found.gradient)


def test_a_hessian_can_give_a_row_away_as_the_docs_say():
    x, y, _ = sample("logistic", 0)
    x, y, logistic = (
        np.column_stack([np.ones(40), x, np.arange(40) == 7]),
        y % 2,
        FAMILIES["logistic"],
    )
    lone = logistic.derivatives(x, y, np.zeros((1, 5))).hessian[-1]
    assert lone / lone[-1] == pytest.approx(x[7])
    # Coefficients that leave one row in doubt, and no other, single it out too.
    steep = 1e4 * np.array([[-x[3, 1], 1, 0, 0, 0]])
    chosen = logistic.derivatives(x, y, steep).hessian[0]
    assert chosen / chosen[0] == pytest.approx(x[3])
