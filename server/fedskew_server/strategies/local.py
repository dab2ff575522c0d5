from fedskew_common.models.state import State
from fedskew_common.models.weights import Layout
from fedskew_server.federation.sums import Sums, Terms
from fedskew_server.strategies.base import Strategy, Update


class Local(Strategy):
    """Each site trains alone and sends no weights: what federating has to beat."""

    name = "local"
    hook = "local"
    site_models = True
    linear_terms = True

    def returns(self) -> dict[str, Layout]:
        return {}

    def terms(self, state: State, update: Update) -> Terms:
        return {}

    def step_on_sums(self, state: State, number: int, sums: Sums) -> State:
        return state
