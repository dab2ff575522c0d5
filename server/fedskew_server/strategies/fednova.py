import numpy as np

from fedskew_common.models.state import State
from fedskew_server.federation.sums import Sums, Term, Terms
from fedskew_server.strategies.base import Strategy, Update, conform, parameters_of


class FedNova(Strategy):
    """Averages updates per step, so that more steps are not more say (Wang et al., NeurIPS 2020).

    With equal steps it is FedAvg. It magnifies the noise of clients that take very few.
    """

    name = "fednova"
    linear_terms = True
    per_step = True

    def terms(self, state: State, update: Update) -> Terms:
        old, steps = state.arrays["model"], self.setting.local.weighted_steps(update.steps)
        names = {tensor.name for tensor in parameters_of(self.layout)}
        buffers = {name: array for name, array in update.model.items() if name not in names}
        per_step = {name: (update.model[name] - old[name]) / steps for name in names}
        return {
            "buffers": Term(buffers, update.rows),
            "per step": Term(per_step, update.rows),
            "steps": Term({"steps": np.array(steps)}, update.rows),
        }

    def step_on_sums(self, state: State, number: int, sums: Sums) -> State:
        old, steps = state.arrays["model"], sums.mean("steps")["steps"]
        moved = {name: old[name] + steps * mean for name, mean in sums.mean("per step").items()}
        return State({"model": conform(sums.mean("buffers") | moved, self.layout)})
