"""`fedskew demo`."""

from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli.app import Device, Json, Seed, app, stderr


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
    as_json: Json = False,
) -> None:
    """Split a data set, then measure, pick a strategy and train, over real gRPC on this machine."""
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
