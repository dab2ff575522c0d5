"""Giving a survival model its baseline hazard, so that `predict` can state a risk."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from fedskew_common.base.text import in_words
from fedskew_common.models.weights import SavedModel, Weights
from fedskew_common.queries.scoring import Periods, SumHazard
from fedskew_common.stats.hazard import GRID, Hazard
from fedskew_common.task.disclosures import EVENT_PERIODS
from fedskew_server.federation.calls import Answer, Call, floats
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Enrolled, Roster
from fedskew_server.federation.sums import Term, Terms
from fedskew_server.jobs.scoring.asking import closed_to

_GIVES = "the baseline hazard, which `predict --at` needs"


def with_hazard(
    federation: Federation,
    roster: Roster,
    model: SavedModel,
    clients: Iterable[str],
    arrays: Mapping[str, Mapping[str, Weights]] | None = None,
    **asked: Any,
) -> tuple[SavedModel, list[str]]:
    """The model, and notes on what was skipped. A model whose labels have no times stays as it is.

    The arguments are as for `score_model`, and `asked` are keys of `SumHazard`.
    """
    card, names = model.card, sorted(clients)
    if not (card and card.task.labels.has_times):
        return model, []
    closed, notes = closed_to(federation.abilities(names), EVENT_PERIODS, _GIVES)
    request = SumHazard(setup=roster.setup, card=card, **asked)
    calls = {
        name: Call(
            request,
            {"model": model.weights} if arrays is None else arrays[name],
            check=partial(_check, roster.sites[name]),
            summed=floats(events=GRID[1:].shape, exposure=GRID[1:].shape),
        )
        for name in names
        if name not in closed
    }
    horizons: dict[str, float] = {}

    def terms(answer: Answer) -> Terms:
        if answer.body.horizon:
            horizons[answer.client] = answer.body.horizon
        return {"": Term(calls[answer.client].terms(answer))}

    totals = federation.sum(calls, optional=True, terms=terms).total()
    if silent := [name for name in calls if name not in horizons]:
        notes.append(
            f"Left out of {_GIVES}: {in_words(silent)}. A site adds nothing to it if it has fewer"
            " events than its min_cell, if its policy hides its labels, or if it does not answer."
        )
    if not horizons or not totals["events"].any():
        return model, notes
    hazard = Hazard.of(totals["events"], totals["exposure"], max(horizons.values()))
    return SavedModel(model.weights, card.model_copy(update={"hazard": hazard})), notes


def _check(site: Enrolled, reply: Periods) -> None:
    if any(one[0] >= later[0] for one, later in pairwise(reply.periods)):
        raise ValueError("its periods are out of order")
    if sum(period[1] for period in reply.periods) > site.train_rows + site.test_rows:
        raise ValueError("it claims more events than rows")
