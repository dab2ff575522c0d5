import numpy as np

from fedskew_common.models.state import State
from fedskew_server.federation.sums import Sums, Term, Terms
from fedskew_server.strategies.base import Strategy, Update, conform, parameters_of


class FedNova(Strategy):
    """Averages updates per step, so that more steps are not more say (Wang et al., NeurIPS 2020).

    With equal steps it is FedAvg. It magnifies the noise of clients that take very few.
    """

    name = "fednova"

    def terms(self, state: State, update: Update) -> Terms:
        old, steps = state.arrays["model"], self._weighted_steps(update.steps)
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

    def _weighted_steps(self, steps: int) -> float:
        """How many times a constant gradient would have been applied, given momentum."""
        local = self.setting.local
        rho = local.momentum if local.optimizer == "sgd" else 0.0
        return (steps - rho * (1 - rho**steps) / (1 - rho)) / (1 - rho)
