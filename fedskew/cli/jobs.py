"""The commands that run a job: `measure`, `train` and `recommend`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedskew.cli.app import app, stderr
from fedskew.cli.options import SETTINGS, with_job_options
from fedskew_common.base.errors import InputError

if TYPE_CHECKING:
    from fedskew.coordinator import Coordinator
    from fedskew_common.specs import Spec

Rounds = Annotated[int | None, typer.Option(help="[default: 10]")]
Fraction = Annotated[
    float | None, typer.Option(help="The share of clients that train in a round.  [default: 1]")
]
Compression = Annotated[str, typer.Option(help="Of the sites' uploads: none, 8bit or topk.")]
TopkShare = Annotated[
    float | None, typer.Option(help="The share of values that topk sends.  [default: 0.1]")
]
Score = Annotated[
    str, typer.Option(help="To recommend by: accuracy, balanced_accuracy or worst_accuracy.")
]
Budget = Annotated[float, typer.Option(help="What a recommendation may cost, in full runs.")]
PerSite = Annotated[
    bool, typer.Option("--per-site", help="Recommend among strategies with a model for each site.")
]


@app.command()
@with_job_options
def measure(
    origins: Annotated[
        str | None,
        typer.Option(
            metavar="all|N", help="How many clients send a model; 1 is the paper's.  [default: 10]"
        ),
    ] = None,
    **options: Any,
) -> None:
    """Measure Dataskew and NIRo, and say what kind of skew there is."""
    _run({"kind": "measure", "origins": origins}, options)


@app.command()
@with_job_options
def train(
    strategy: Annotated[
        str, typer.Option(metavar="NAME", help="`auto` trains what `recommend` would choose.")
    ] = "fedavg",
    param: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A parameter of the strategy.")
    ] = None,
    rounds: Rounds = None,
    fraction: Fraction = None,
    score: Score = "accuracy",
    budget: Budget = 3,
    per_site: PerSite = False,
    compression: Compression = "none",
    topk_share: TopkShare = None,
    **options: Any,
) -> None:
    """Train a model over the federation."""
    from fedskew_common.specs import parse_params

    own = {"strategy": strategy.lower(), "params": parse_params(param or []), "rounds": rounds}
    choice = {"score": score, "budget": budget, "per_site": per_site}
    uploads = {"compression": compression, "topk_share": topk_share}
    _run({"kind": "train", "fraction": fraction, **own, **choice, **uploads}, options)


@app.command()
@with_job_options
def recommend(
    rounds: Rounds = None,
    fraction: Fraction = None,
    score: Score = "accuracy",
    budget: Budget = 3,
    per_site: PerSite = False,
    compression: Compression = "none",
    topk_share: TopkShare = None,
    **options: Any,
) -> None:
    """Race the strategies that suit the measured skew, and say which to train with."""
    choice = {"score": score, "budget": budget, "per_site": per_site}
    own = {"rounds": rounds, "compression": compression, "topk_share": topk_share}
    _run({"kind": "recommend", "fraction": fraction, **own, **choice}, options)


def _run(own: dict[str, Any], options: dict[str, Any]) -> None:
    from fedskew.cli.follow import check_out, finish
    from fedskew_common.specs import SPECS

    settings = own | {name: options[name] for name in SETTINGS if name != "start"}
    spec = SPECS[own["kind"]].parse(
        {k: v for k, v in settings.items() if v is not None}, "Settings"
    )
    check_out(options["out"])
    with _connect(options, spec) as coordinator:
        if options["start"]:
            spec = spec.model_copy(update={"start": coordinator.upload_weights(options["start"])})
        finish(coordinator, coordinator.submit(spec), options["out"], options["as_json"])


def _connect(options: dict[str, Any], spec: "Spec") -> "Coordinator":
    local = {name: options[name] for name in ("label", "task", "public", "workers")}
    if options["shards"] is None:
        from fedskew.coordinator import Coordinator

        if any(local.values()) or options["device"] != "auto":
            raise InputError(
                "--label, --task, --public, --device and --workers need --shards. On a server,"
                " each site chooses its own with `fedskew client`."
            )
        return Coordinator(options["server"])
    if options["server"]:
        raise InputError("Give --server or --shards, not both.")
    from fedskew.local.federation import LocalFederation
    from fedskew_server.jobs.registry import check_spec

    check_spec(spec)  # The server would too, but only after the wait for the workers.
    with stderr.status("Starting the local federation"):
        return LocalFederation(options["shards"], device=options["device"], **local)
