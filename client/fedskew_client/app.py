"""The Flower ClientApp of a site."""

import logging
from collections.abc import Callable, Sequence

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedskew_client.guard.audit import audit
from fedskew_client.guard.noise import add_noise
from fedskew_client.guard.policy import Policy, enforce
from fedskew_client.refusal import Cancelled, Refusal
from fedskew_client.site import Site
from fedskew_common.base.errors import ShardError
from fedskew_common.base.schema import Schema
from fedskew_common.models.weights import Weights
from fedskew_common.queries import messages
from fedskew_common.wire.records import body_of, pack, to_record, weights_in

log = logging.getLogger(__name__)

Handler = Callable[[Message, Context], Message]
Mod = Callable[[Message, Context, Handler], Message]


def client_app(site: Site, mods: Sequence[Mod] = (), policy: Policy | None = None) -> ClientApp:
    """`mods` see every reply, scrubbed errors included; the first is outermost."""
    guards = [audit(site.state), scrub_errors(site.name)]
    if policy:
        guards.append(enforce(policy, lambda: site.shard))
        if policy.noise:
            guards.append(add_noise(policy.noise, lambda: site.shard, site.state))
    app = ClientApp(mods=[*mods, *guards])

    @app.query("identify")
    def identify(message: Message, context: Context) -> Message:
        return _reply(message, messages.Identity(name=site.name))

    @app.query("describe")
    def describe(message: Message, context: Context) -> Message:
        return _reply(message, site.describe(body_of(message, messages.Describe)))

    @app.query("initialize")
    def initialize(message: Message, context: Context) -> Message:
        weights = site.initialize(body_of(message, messages.Initialize))
        return _reply(message, messages.Done(), {"model": weights})

    @app.train()
    def train(message: Message, context: Context) -> Message:
        return _reply(message, *site.train(body_of(message, messages.Train), _arrays(message)))

    @app.evaluate()
    def evaluate(message: Message, context: Context) -> Message:
        return _reply(message, site.evaluate(body_of(message, messages.Evaluate), _arrays(message)))

    return app


def scrub_errors(name: str) -> Mod:
    """An exception's text may quote data, so it stays in the site's log."""

    def mod(message: Message, context: Context, call_next: Handler) -> Message:
        try:
            return call_next(message, context)
        except Cancelled:
            raise
        except Refusal as refusal:
            log.warning("Refused a request: %s", refusal, extra={"client": name})
            error = Error(messages.REFUSED, str(refusal))
        except ShardError as problem:
            log.error("%s", problem, extra={"client": name})
            error = Error(messages.REFUSED, problem.public)
        except Exception as problem:
            log.exception("A request failed", extra={"client": name})
            error = Error(messages.FAILED, f"it failed with {type(problem).__name__}; see its log")
        return Message(error, reply_to=message)

    return mod


def _arrays(message: Message) -> dict[str, Weights]:
    return {key: weights_in(record) for key, record in message.content.array_records.items()}


def _reply(message: Message, body: Schema, arrays: dict[str, Weights] | None = None) -> Message:
    records = {key: to_record(weights) for key, weights in (arrays or {}).items()}
    return Message(pack(body, records), reply_to=message)
