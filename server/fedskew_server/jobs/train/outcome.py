"""What every training reports, whichever learner it used."""

from collections.abc import Callable, Mapping
from typing import Any

from fedskew_common.models.state import State
from fedskew_common.task.scores import Scores
from fedskew_common.task.targets import TARGETS
from fedskew_common.task.targets.base import Target
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster
from fedskew_server.jobs.protocol import Event
from fedskew_server.jobs.scoring import Scored
from fedskew_server.jobs.scoring.summary import summarise
from fedskew_server.jobs.train.baseline import against_baseline
from fedskew_server.jobs.train.result import Round, TrainResult
from fedskew_server.jobs.train.spec import TrainSpec


def round_event(
    target: Target,
    played: Round,
    by_client: Mapping[str, Scores],
    total: int,
    checkpoint: State | None,
    *,
    kept: bool = False,
) -> Event:
    """A round that is `kept` ends the training, and stands in place of any later ones."""
    main, which = target.scores[0], f"Round {played.round}/{total}"
    which = f"Keeping round {played.round}" if kept else which
    text = (
        f"{which}: {main.title} {main.show(main.of(played))}, {played.trained} clients,"
        f" {played.seconds:.1f} s"
    )
    scores = {name: scores.model_dump() for name, scores in by_client.items()}
    data = played.model_dump() | {"target": target.task.target, "by_client": scores}
    data |= {"done": total if kept else played.round, "total": total}
    return Event("round", text, data, checkpoint)


def training_result(
    federation: Federation,
    roster: Roster,
    spec: TrainSpec,
    job: str,
    rounds: list[Round],
    by_client: Mapping[str, Scores],
    warnings: list[str],
    score_again: Callable[..., Scored],
    **own: Any,
) -> TrainResult:
    """`score_again` is `score_model` for the finished model, and `own` are the keys about it."""
    fields, target = roster.result_fields(job, federation), roster.task.labels
    exact = [name for name, scores in by_client.items() if not scores.noise_scale]
    scored = score_again(exact, optional=True, only_more=True, threshold=spec.threshold, by=spec.by)
    summary = summarise(target, roster.samples(), scored, spec, by_client)
    baseline, no_better = against_baseline(federation, roster, by_client, summary)
    unscored = [name for name, scores in by_client.items() if target.scores[0].of(scores) is None]
    fields["warnings"] = [*no_better, *fields["warnings"], *warnings]
    if unscored:
        fields["warnings"].append(
            f"Too small to score, with {target.unscored}: {', '.join(unscored)}. They train, but"
            f" the {target.scores[0].title} leaves them out."
        )
    return TrainResult(
        **dict(summary),
        **fields | own,
        **target.pooled(by_client.values()),
        by_client={name: _with_every_key(scores) for name, scores in by_client.items()},
        unscored=unscored,
        baseline=baseline,
        rounds=rounds,
        upload_bytes=sum(played.upload_bytes for played in rounds),
        download_bytes=sum(played.download_bytes for played in rounds),
        settings=spec,
    )


def _with_every_key(scores: Scores) -> Scores:
    """Other targets' scores as None. Not for classes, where 0.1.0's API would reject those keys."""
    if not scores.model_extra:
        return scores
    keys = dict.fromkeys(score.name for target in TARGETS.values() for score in target.scores)
    return Scores(**keys | scores.model_dump())
