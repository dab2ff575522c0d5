import math
import secrets

import numpy as np
import pytest

from fedskew_common.masking.keys import Breach, Keys
from fedskew_common.masking.ring import Total
from fedskew_common.masking.sealing import SealedBy, SealFor
from fedskew_common.models.weights import Tensor


def layout_of(terms):
    return [Tensor(name=name, shape=a.shape, dtype=a.dtype.name) for name, a in terms.items()]


def masked_sum(sites):
    """Each site adds a mask, which the next one subtracts."""
    total, seeds = Total(layout_of(sites[0])), [secrets.token_bytes(32) for _ in sites]
    for place, terms in enumerate(sites):
        own = Total.of(terms, len(sites))
        own.mask(seeds[place], 1)
        own.mask(seeds[place - 1], -1)
        total.add(own.coded())
    return total.values()


@pytest.mark.parametrize("seed", range(5))
def test_a_masked_sum_is_the_exact_one_in_any_units(seed):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-50, 100, 200)
    sites = [
        {
            "sums": rng.normal(size=200) * units,
            "counts": rng.integers(-(2**49), 2**49, (3, 4)),
            "changes": rng.normal(size=70_000).astype(np.float32),
            "one": np.array(-0.25),
        }
        for _ in range(7)
    ]
    found = masked_sum(sites)
    exact = [math.fsum(column) for column in zip(*(site["sums"] for site in sites), strict=True)]
    np.testing.assert_allclose(found["sums"], exact, rtol=3e-16)
    np.testing.assert_equal(found["counts"], sum(site["counts"] for site in sites))
    changes = sum(site["changes"].astype(float) for site in sites)
    assert np.abs(found["changes"] - changes).max() <= 7 * 2**-26
    assert found["one"] == -1.75
    np.testing.assert_equal(masked_sum(sites[::-1]), found)


@pytest.mark.parametrize(
    "value", [np.float32(6.4), np.float32(-6.4), np.float32("nan"), 1e115, -np.inf, 2**60]
)
def test_a_value_that_could_wrap_round_is_an_error(value):
    with pytest.raises(OverflowError):
        Total.of({"x": np.array([value])}, 10)


def test_the_largest_values_add_up():
    for value in (6.39, -6.39):
        found = masked_sum([{"x": np.full(1, value, np.float32)}] * 10)
        assert found["x"] == pytest.approx(10 * value)


def test_masks_cancel_only_between_equal_layouts():
    one, other = (Total.of({name: np.zeros(4)}, 2) for name in "ab")
    one.mask(seed := secrets.token_bytes(32), 1)
    other.mask(seed, -1)
    one.add(other.coded())
    with pytest.raises(Breach, match="did not cancel"):
        one.values()


def test_only_a_reader_opens_a_sealed_model_and_only_unchanged():
    origin, reader, other = (Keys(*map(secrets.token_bytes, (32, 32))) for _ in range(3))
    model = {"steps": np.array(7), "weight": np.arange(6, dtype=np.float32).reshape(2, 3)}
    sealed = SealFor(layout=layout_of(model), readers=[reader.public]).seal(origin, model)
    opening = SealedBy(layout=layout_of(model), origin=origin.public)
    carried = {"model": sealed["model"], "key": sealed["keys"][0]}
    np.testing.assert_equal(opening.open(reader, carried), model)
    with pytest.raises(Breach, match="did not send it"):
        opening.open(other, carried)
    with pytest.raises(Breach, match="was changed"):
        opening.open(reader, carried | {"model": sealed["model"] ^ 1})
