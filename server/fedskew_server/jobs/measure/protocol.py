"""Model traveling: origins each train a fresh model, and every client reports how well it does."""

from functools import partial

from fedskew_common.base.errors import JobError
from fedskew_common.base.schema import Schema
from fedskew_common.base.seeds import derive_seed
from fedskew_common.models.state import State
from fedskew_common.models.weights import Weights
from fedskew_common.queries.messages import Evaluate, Setup, Train
from fedskew_common.results import MeasureResult
from fedskew_common.specs import MeasureSpec, Patience
from fedskew_common.stats import skew
from fedskew_common.task.scores import Scores
from fedskew_server.federation.federation import Answer, Call, Federation, list_reasons
from fedskew_server.federation.roster import Roster, enrol
from fedskew_server.federation.start import transferred_weights
from fedskew_server.jobs.protocol import Assignment, Event, Outcome, Steps

MAX_SCORES = 40_000  # Origins times clients.
_ORIGINS_AT_ONCE = 10  # Their models wait in memory for their turn to travel.


class Travels(Schema):
    """A measurement so far: its checkpoint."""

    roster: Roster
    missing: dict[str, str] = {}
    lost: list[str] = []
    """Origins that gave no model."""
    steps: dict[str, int] = {}
    scores: dict[str, dict[str, Scores]] = {}
    announced: bool = False

    def evidence(self) -> skew.Evidence:
        sites = [
            skew.Site(name, site.train_rows, site.test_rows, site.test_groups, site.concentration)
            for name, site in self.roster.sites.items()
        ]
        reports = {
            origin: {
                name: skew.Report(score.accuracy, score.balanced_accuracy, score.noise_scale)
                for name, score in scores.items()
            }
            for origin, scores in self.scores.items()
        }
        return skew.Evidence(sites, len(self.roster.task.classes), reports)


def measure(federation: Federation, spec: MeasureSpec, assignment: Assignment) -> Steps:
    if assignment.checkpoint:
        travels = Travels.model_validate(assignment.checkpoint.data)
        federation.missing = dict(travels.missing)
    else:
        travels = Travels(roster=enrol(federation, Setup(job="measure", model=spec.model), 2))
    roster = travels.roster
    wanted = len(roster.sites) if spec.origins == "all" else min(spec.origins, len(roster.sites))
    if wanted * len(roster.sites) > MAX_SCORES:
        raise JobError(
            f"{wanted} origins at {len(roster.sites)} clients make more than {MAX_SCORES:,} scores."
            f" Ask for at most {MAX_SCORES // len(roster.sites)} origins."
        )

    def checkpoint() -> State:
        return State(data=travels.model_dump(mode="json") | {"missing": federation.missing})

    if not assignment.checkpoint:
        yield Event("enrolled", {"clients": roster.members(), "total": wanted}, checkpoint())
    start = transferred_weights(assignment.start, roster)
    hung: set[str] = set()
    while origins := _next_origins(travels, spec.seed, wanted):
        trained = federation.insist(partial(_train, federation, roster, spec, origins, start))
        travels.lost.extend(name for name in origins if name not in trained)
        for origin in list(trained):
            answer = trained.pop(origin)
            scores = federation.insist(partial(_travel, federation, roster, answer.arrays, hung))
            hung |= {c for c in roster.sites.keys() - scores if federation.causes.get(c) == "late"}
            travels.steps[origin], travels.scores[origin] = answer.body.steps, scores
            accuracy = {name: score.accuracy for name, score in scores.items()}
            progress = {"done": len(travels.scores), "total": wanted}
            yield Event(
                "origin", {"origin": origin, "accuracy": accuracy, **progress}, checkpoint()
            )
    if not travels.scores:
        raise JobError(f"No client trained a traveling model ({list_reasons(federation.missing)}).")
    result = _result(federation, spec, travels, assignment.job)
    headline = result.model_dump(include={"dataskew", "noise_floor", "skewed", "niro"})
    if not travels.announced:
        travels = travels.model_copy(update={"announced": True})
        yield Event("measured", headline | {"basis": _basis(result)}, checkpoint())
    return Outcome(result)


def _basis(result: MeasureResult) -> str:
    """Equal for measurements whose Dataskews can be compared: the same clients and settings."""
    settings = result.settings.model_dump_json(exclude=set(Patience.model_fields))
    cells = sorted([origin, *sorted(row)] for origin, row in result.accuracy.items())
    return f"{derive_seed(settings, repr(cells)):x}"


def _next_origins(travels: Travels, seed: int, wanted: int) -> list[str]:
    """In a seeded order, so that the next in line stands in for an origin that is lost."""
    untried = travels.roster.sites.keys() - travels.scores.keys() - set(travels.lost)
    ordered = sorted(untried, key=lambda name: derive_seed(seed, "origin", name))
    return ordered[: min(wanted - len(travels.scores), _ORIGINS_AT_ONCE)]


def _train(
    federation: Federation, roster: Roster, spec: MeasureSpec, origins: list[str], start: Weights
) -> dict[str, Answer]:
    # In an outage, wait rather than write off every origin.
    federation.require_quorum(list(roster.sites))
    calls = {}
    for name in origins:
        request = Train(
            setup=roster.setup,
            model_seed=derive_seed(spec.seed, "model"),
            seed=derive_seed(spec.seed, "travel", name),
            local=spec.local_training(),
        )
        check = partial(roster.sites[name].check_trained, request)
        calls[name] = Call(request, {"model": start}, {"model": roster.layout}, check)
    trained = {answer.client: answer for answer in federation.ask(calls, least=0)}
    federation.require_quorum(list(roster.sites))
    return trained


def _travel(
    federation: Federation, roster: Roster, arrays: dict[str, Weights], hung: set[str]
) -> dict[str, Scores]:
    """`hung` clients would cost a deadline for every origin, so they are asked only if needed."""
    request, least = Evaluate(setup=roster.setup), max(federation.quorum_of(len(roster.sites)), 2)
    calls = {
        name: Call(request, arrays, check=partial(site.check_scores, request))
        for name, site in roster.sites.items()
        if name not in hung or len(federation.present() & roster.sites.keys() - hung) < least
    }
    return {answer.client: answer.body for answer in federation.ask(calls, least)}


def _result(federation: Federation, spec: MeasureSpec, travels: Travels, job: str) -> MeasureResult:
    diagnosis = skew.diagnose(travels.evidence(), spec.seed)
    fields = travels.roster.result_fields(job, federation)
    fields["warnings"] = [*fields["warnings"], *diagnosis.warnings]
    steps = dict(sorted(travels.steps.items()))
    citation = _citation(diagnosis, spec, list(steps.values()), travels.roster)
    return MeasureResult(**dict(diagnosis) | fields, steps=steps, citation=citation, settings=spec)


def _citation(
    diagnosis: skew.Diagnosis, spec: MeasureSpec, steps: list[int], roster: Roster
) -> str:
    """The value with all that it depends on."""
    low, high = diagnosis.interval
    origins = f"median of {len(steps)} origins" if len(steps) > 1 else "one origin"
    model = roster.setup.model + (f" from weights {spec.start[:12]}" if spec.start else "")
    trained = f"{min(steps)}" + (f" to {max(steps)}" if max(steps) > min(steps) else "")
    clients = len(set().union(*diagnosis.accuracy.values()))
    return (
        f"Dataskew {diagnosis.dataskew:.3f} (95% interval {low:.3f} to {high:.3f}; {origins},"
        f" {clients} clients; {model}, {trained} steps of {spec.optimizer} at rate {spec.lr:g},"
        f" batch {spec.batch_size}; seed {spec.seed}; fedskew {roster.versions['fedskew']})"
    )
