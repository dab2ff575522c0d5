"""Jobs and single requests for sites with a policy."""

import json

from flwr.app import Context, Message, RecordDict

from fedskew_client.app import SiteApp
from fedskew_client.guard.audit import AUDIT_FILE
from fedskew_client.guard.policy import Policy
from fedskew_common.queries.base import Setup
from fedskew_common.queries.models import Evaluate, Initialize
from fedskew_common.wire.flower_internals import allow_messages, assign_id
from fedskew_common.wire.records import body_of, pack, to_record
from tests.support import run_apps

SETUP = Setup(job="measure")


def run(sites, spec, **policy):
    """The first site has the policy."""
    apps = [SiteApp(sites[0], policy=Policy(**policy)), *map(SiteApp, sites[1:])]
    return run_apps(apps, spec).result


def ask(site, request, weights=None, **policy):
    """The reply's body, or the text of its error. Each call is a new app, as after a restart."""
    allow_messages()
    arrays = {"model": to_record(weights)} if weights else {}
    assign_id(message := Message(pack(request, arrays), 1, request.message_type))
    reply = SiteApp(site, policy=Policy(**policy))(message, Context(1, 1, {}, RecordDict(), {}))
    return reply.error.reason if reply.has_error() else body_of(reply, request.reply)


def score(site, model_seed=0, **policy):
    weights = site.learner.initialize(Initialize(setup=SETUP, seed=model_seed))
    return ask(site, Evaluate(setup=SETUP), weights, **policy)


def audited(site):
    return [json.loads(line) for line in (site.state / AUDIT_FILE).read_text().splitlines()]
