"""The ClientApp: finds out which site this node is, and hands the message to that site's app."""

import logging
from functools import lru_cache
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedskew.flower.config import SITES_FILE, NodeConfig, Simulated, node_config, run_config
from fedskew_client.app import SiteApp, scrub_errors
from fedskew_client.data.paths import client_name
from fedskew_client.guard.gate import load_policy
from fedskew_client.guard.policy import ALL
from fedskew_client.refusal import Refusal
from fedskew_client.site import Site
from fedskew_common.base.errors import InputError
from fedskew_common.base.names import check_name, file_stem, split_names
from fedskew_common.task.fixes import Fixes, load_fixes
from fedskew_common.task.schema import Task, load_task

log = logging.getLogger(__name__)

_WARM_SITES = 16  # A simulation's actor serves any node, and should not come to hold every shard.


class NodeApp(ClientApp):
    def __call__(self, message: Message, context: Context) -> Message:
        # Flower would send the text of an exception to the server.
        return scrub_errors(f"node {context.node_id}")(message, context, _answer)


app = NodeApp()


def _answer(message: Message, context: Context) -> Message:
    try:
        node, task, fixes = _node(context)
        site_app = _site_app(node, task and task.model_dump_json(), fixes.model_dump_json())
    except InputError as error:
        log.error("%s", error)
        raise Refusal("its --node-config does not set up a site; its log says why") from error
    return site_app(message, context)


def _node(context: Context) -> tuple[NodeConfig, Task | None, Fixes]:
    run = run_config(context.run_config)
    # A node that names its data is a real site, and no run may put other data in its place.
    if not run.shards or "fedskew-data" in context.node_config:
        node = node_config(context.node_config)
        fixes = load_fixes(node.fix, _name(node)) if node.fix else Fixes()
        return node, load_task(node.task) if node.task else None, fixes
    folder = run.folder(context.run_id)
    sites = _simulated(folder)
    name = list(sites.paths)[int(context.node_config["partition-id"])]
    state = folder / "sites" / file_stem(name)
    node = NodeConfig(
        name=name,
        data=sites.paths[name],
        state=state,
        public=run.public,
        device=run.device,
        allow=ALL,
    )
    return node, sites.task, Fixes(fix=sites.fixes.get(name, []))


def _name(node: NodeConfig) -> str:
    return check_name(node.name or client_name(node.data))


@lru_cache(1)
def _simulated(folder: Path) -> Simulated:
    return Simulated.model_validate_json((folder / SITES_FILE).read_bytes())


@lru_cache(_WARM_SITES)
def _site_app(node: NodeConfig, task_json: str | None, fixes_json: str) -> ClientApp:
    if not node.data.exists():
        raise InputError(f"There is no shard at {node.data}.")
    node.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    name, fixes = _name(node), Fixes.model_validate_json(fixes_json).fix
    task = Task.model_validate_json(task_json) if task_json else None
    site = Site(name, node.data, task, node.device, node.state, node.public, node.threads, fixes)
    if node.device not in ("auto", "cpu"):
        site.load_learner()  # A device that cannot be used is a fault of the node's config.
    return SiteApp(site, policy=load_policy(node.policy, split_names(node.allow)))
