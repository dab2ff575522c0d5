"""A worker process of a local federation: it hosts the clients that its parent hands it."""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading

from fedskew_common.base.errors import InputError

_CONNECT_SECONDS = 60


def main() -> None:
    # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Whatever a plug-in prints must not reach the line that the parent reads.
    to_parent = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # On Windows, a read that waits on stdin itself would block the loading of libraries.
    from_parent = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    logging.basicConfig(level=logging.ERROR, format="%(message)s")
    _show_changed_cells()

    gc.disable()  # These imports make many objects and no garbage.
    from fedskew.local.workers import PRELOAD_TORCH, Orders, Readiness
    from fedskew_client.app import SiteApp
    from fedskew_client.guard.policy import ALL, Policy
    from fedskew_client.learners import neural_learner
    from fedskew_client.link.host import Host
    from fedskew_client.link.route import Route
    from fedskew_client.site import Site

    if preload := PRELOAD_TORCH in sys.argv:
        neural_learner()  # Now, while the parent starts its server.
    gc.freeze()
    gc.enable()
    line = from_parent.readline()
    if not line:
        return
    threading.Thread(target=_exit_with_parent, args=[from_parent.fileno()], daemon=True).start()
    orders, host = Orders.model_validate_json(line), Host()
    # The server is the user's own.
    policy = Policy(allow=[ALL], max_kept_models=sys.maxsize, min_rows_per_term=0)
    try:
        for client in orders.clients:
            kit = client.kit
            site = Site(
                kit.name,
                client.data,
                kit.task,
                orders.device,
                client.state,
                client.public,
                fixes=client.fixes,
            )
            site.worker = orders.number
            if preload:
                site.load_learner()
            host.add(site, SiteApp(site, policy=policy), Route(kit, client.state))
    except InputError as error:
        print(Readiness(error=str(error)).model_dump_json(), file=to_parent, flush=True)
        os._exit(2)
    print(Readiness().model_dump_json(), file=to_parent, flush=True)
    asyncio.run(host.run(_CONNECT_SECONDS))


def _show_changed_cells() -> None:
    """The user is every site here, and no draft has told of these."""
    handler, changes = logging.StreamHandler(), logging.getLogger("fedskew_client.site.changes")
    handler.setFormatter(logging.Formatter("%(client)s: %(message)s"))
    changes.addHandler(handler)
    changes.setLevel(logging.INFO)
    changes.propagate = False


def _exit_with_parent(pipe: int) -> None:
    """The pipe closes however the parent ends."""
    os.read(pipe, 1)
    os._exit(0)


if __name__ == "__main__":
    main()
