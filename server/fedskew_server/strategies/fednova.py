from collections.abc import Iterator

from fedskew_common.models.state import State
from fedskew_server.strategies.base import Mean, Strategy, Update, conform, parameters_of


class FedNova(Strategy):
    """Averages updates per step, so that more steps are not more say (Wang et al., NeurIPS 2020).

    With equal steps it is FedAvg. It magnifies the noise of clients that take very few.
    """

    name = "fednova"

    def step(self, state: State, number: int, updates: Iterator[Update]) -> State:
        old = state.arrays["model"]
        names = [tensor.name for tensor in parameters_of(self.layout)]
        plain, per_step, effective = Mean(), Mean(), 0.0
        for update in updates:
            steps = self._weighted_steps(update.steps)
            plain.add(
                {k: array for k, array in update.model.items() if k not in names}, update.rows
            )
            per_step.add({k: (update.model[k] - old[k]) / steps for k in names}, update.rows)
            effective += update.rows * steps
        effective /= per_step.weight
        moved = {name: old[name] + effective * mean for name, mean in per_step.value().items()}
        return State({"model": conform(plain.value() | moved, self.layout)})

    def _weighted_steps(self, steps: int) -> float:
        """How many times a constant gradient would have been applied, given momentum."""
        local = self.setting.local
        rho = local.momentum if local.optimizer == "sgd" else 0.0
        return (steps - rho * (1 - rho**steps) / (1 - rho)) / (1 - rho)
