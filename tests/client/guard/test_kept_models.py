from fedskew_common.queries.models import Evaluate, Initialize
from tests.client.guard.asking import SETUP, ask


def test_a_server_cannot_fill_a_site_with_models(sites):
    site = sites[0]
    weights = site.learner.initialize(Initialize(setup=SETUP, seed=0))

    def keep(name, **policy):
        return ask(site, Evaluate(setup=SETUP, keep=name), weights, **policy)

    *_, last = [keep(f"job-{number}") for number in range(101)]
    assert len(list((site.state / "models").iterdir())) == 100
    assert "raise max_kept_models" in last
    assert keep("job-0").rows == keep("another", max_kept_models=101).rows == len(site.shard.test)
