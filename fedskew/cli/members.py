"""`fedskew invite` and `fedskew revoke`."""

from pathlib import Path
from typing import Annotated

import typer

from fedskew.cli.app import Server, app, stdout
from fedskew_common.base.errors import InputError


@app.command()
def invite(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="One or more clients.")],
    out: Annotated[
        Path | None, typer.Option(help="The kit file, or a folder for kits.  [default: NAME.kit]")
    ] = None,
    server: Server = None,
    task: Annotated[Path | None, typer.Option(help="A task file to put in each kit.")] = None,
    csr: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="The site's request, from `fedskew keygen`."
        ),
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Which public address the client dials.")
    ] = None,
    days: Annotated[
        float, typer.Option(help="The certificate's lifetime; it renews itself.")
    ] = 365,
) -> None:
    """Write the kit with which a client joins."""
    from fedskew.coordinator import Coordinator
    from fedskew_common.base.names import check_name, file_stem
    from fedskew_common.task.schema import load_task

    if csr and len(names) > 1:
        raise InputError("A signing request is one site's. Give one name with --csr.")
    if out and len(names) == 1 and not out.is_dir():
        paths = {check_name(names[0]): out}
    else:
        paths = {name: (out or Path()) / f"{file_stem(check_name(name))}.kit" for name in names}
    for path in paths.values():
        if path.exists():
            raise InputError(f"{path} exists. Move it away, or choose another place with --out.")
    shared_task = load_task(task) if task else None
    request = csr.read_text(encoding="utf-8", errors="replace") if csr else None
    with Coordinator(server) as coordinator:
        for name, path in paths.items():
            kit = coordinator.invite(name, signing_request=request, address=address, days=days)
            try:
                kit.model_copy(update={"task": shared_task and shared_task.at(name)}).save(path)
            except OSError:
                coordinator.revoke(name)  # Or the name would be taken, with no kit to show for it.
                raise
            secrecy = "" if csr else " It holds the client's key, so hand it over privately."
            stdout.print(f"Wrote {path}, which dials {kit.server}.{secrecy}")


@app.command()
def revoke(name: str, server: Server = None) -> None:
    """Cut a client off at once, and make its kit useless."""
    from fedskew.coordinator import Coordinator

    with Coordinator(server) as coordinator:
        coordinator.revoke(name)
    stdout.print(f"Revoked {name}.")
