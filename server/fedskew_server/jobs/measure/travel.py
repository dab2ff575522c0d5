"""One model's visit to every client."""

from collections.abc import Callable, Iterable, Mapping

from fedskew_common.models.weights import Weights
from fedskew_common.queries.models import Evaluate
from fedskew_common.task.disclosures import AGREEMENT
from fedskew_common.task.scores import Scores
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster

ENOUGH_TEST_ROWS = 2500
"""With as many at every client, the test rows alone can show that the clients are alike."""

Arrays = Callable[[str], Mapping[str, Weights]]
"""What goes to a client."""


def travel(
    federation: Federation, roster: Roster, origin: str, model: Arrays, hung: set[str]
) -> dict[str, Scores]:
    """`hung` clients would cost a deadline for every origin, so they are asked only if needed."""
    least = max(federation.quorum_of(len(roster.sites)), 2)
    telling, calls = _telling_agreement(federation, roster, roster.sites), {}
    for name in roster.sites:
        if name not in hung or len(federation.present() & roster.sites.keys() - hung) < least:
            whole = name != origin and roster.task.labels.travels_to_all_rows
            part = "all" if whole else "test"
            request = Evaluate(setup=roster.setup, part=part, agreement=name in telling)
            calls[name] = roster.scoring(name, request, model(name))
    return {answer.client: answer.body for answer in federation.ask(calls, least)}


def score_training_rows(
    federation: Federation, roster: Roster, origin: str, model: Arrays, tested: Mapping[str, Scores]
) -> dict[str, Scores]:
    """At the clients that scored only their test rows, though the model has seen none of theirs."""
    fewest = min(site.test_groups for site in roster.sites.values())
    if roster.task.labels.travels_to_all_rows or fewest >= ENOUGH_TEST_ROWS:
        return {}
    # A client that adds noise would pay for the second score from its privacy budget.
    asked = [name for name, scores in tested.items() if name != origin and not scores.noise_scale]
    telling, calls = _telling_agreement(federation, roster, asked), {}
    for name in asked:
        request = Evaluate(setup=roster.setup, part="train", agreement=name in telling)
        calls[name] = roster.scoring(name, request, model(name))
    return {answer.client: answer.body for answer in federation.ask(calls, optional=True)}


def _telling_agreement(federation: Federation, roster: Roster, clients: Iterable[str]) -> set[str]:
    """Those that have several rows a patient, and allow saying how much such rows agree."""
    grouped = [c for c in clients if roster.sites[c].test_groups < roster.sites[c].test_rows]
    if not grouped or roster.task.labels.travels_to_all_rows:
        return set()
    return {c for c, able in federation.abilities(grouped).items() if AGREEMENT.name in able.allows}
