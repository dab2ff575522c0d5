"""`fedskew demo`."""

from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli.app import Device, Json, Seed, app, stderr
from fedskew_common.base.errors import InputError


@app.command()
def demo(
    dataset: Annotated[str, typer.Option(help="As SOURCE of `fedskew partition`.")] = "digits",
    clients: int = 10,
    alpha: Annotated[float, typer.Option(help="Lower is more skewed.")] = 0.5,
    strategy: Annotated[str, typer.Option(metavar="NAME")] = "auto",
    rounds: int = 10,
    seed: Seed = 0,
    device: Device = "auto",
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the results.")] = Path(
        "fedskew-demo"
    ),
    study: Annotated[
        bool,
        typer.Option("--study", help="Run a study of six made-up hospitals, one with a fault."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Split a data set, then measure, pick a strategy and train, over real gRPC on this machine."""
    if study:
        if (dataset, clients, alpha, strategy) != ("digits", 10, 0.5, "auto"):
            raise InputError(
                "--study has its own table and sites. Leave out --dataset, --clients, --alpha and"
                " --strategy."
            )
        _study(rounds, seed, device, out, as_json)
        return

    import json
    import tempfile

    from fedskew.cli.data import show_split
    from fedskew.cli.follow import check_out, follow, save
    from fedskew.cli.report import report_of
    from fedskew.cli.show import show_result
    from fedskew.lab.partition.folder import partition
    from fedskew.local.federation import LocalFederation
    from fedskew_common.base.files import write_text
    from fedskew_server.jobs.measure.spec import MeasureSpec
    from fedskew_server.jobs.registry import check_spec
    from fedskew_server.jobs.train.spec import TrainSpec

    spec = TrainSpec.parse(
        {"seed": seed, "strategy": strategy.lower(), "rounds": rounds}, "Settings"
    )
    check_spec(spec)
    check_out(out)
    with tempfile.TemporaryDirectory(prefix="fedskew-") as shards:
        stderr.print(f"Dealing {dataset} out to {clients} clients, at alpha {alpha:g}")
        manifest = partition(dataset, Path(shards), clients=clients, alpha=alpha, seed=seed)
        if not as_json:
            show_split(manifest)
        with stderr.status("Starting the server and the clients"):
            federation = LocalFederation(shards, device=device, preload_torch=True)
        with federation:
            trained = follow(federation, federation.submit(spec))
            if trained["recommendation"]:
                measured = trained["recommendation"]["measurement"]
            else:
                measured = follow(federation, federation.submit(MeasureSpec(seed=seed)))
            results = {"measure": measured, "train": trained}
            for result in results.values():
                save(federation, result, out)
    write_text(out / "report.html", report_of(out))
    for result in results.values() if not as_json else ():
        show_result(result)
    stderr.print(f"\nReport: {(out / 'report.html').absolute()}")
    if as_json:
        print(json.dumps(results))


def _study(rounds: int, seed: int, device: str, out: Path, as_json: bool) -> None:
    from fedskew.cli.follow import check_out
    from fedskew.cli.jobs import run_job
    from fedskew.lab.hospitals import LABEL, write_hospitals
    from fedskew_server.jobs.study.spec import StudySpec

    spec = StudySpec.parse({"seed": seed, "rounds": rounds}, "Settings")
    check_out(out)
    write_hospitals(shards := out / "made-up-hospitals", seed)
    stderr.print(f"Wrote a spreadsheet for each of six made-up hospitals to {shards}")
    run_job(
        spec, {"shards": shards, "label": LABEL, "device": device, "out": out, "as_json": as_json}
    )
    stderr.print(f"\nReport: {(out / 'report.html').absolute()}")
