"""A server that breaks the protocol, played by hand against real site apps."""

import secrets
import sqlite3

import numpy as np
import pytest
from flwr.app import Context, Message, RecordDict

from fedskew_client.app import SiteApp
from fedskew_client.guard.masker import fingerprint
from fedskew_client.guard.policy import Policy
from fedskew_client.guard.promises import PROMISES_FILE
from fedskew_common.masking.keys import Keys
from fedskew_common.masking.protocol import Count, Plan, least_threshold
from fedskew_common.masking.sealing import SealedBy, SealFor
from fedskew_common.queries.base import Masking, Setup
from fedskew_common.queries.introduction import DescribeData
from fedskew_common.queries.labels import SumColumns, SumLabels
from fedskew_common.queries.masking import AskOffer, Confirm, ShowKeys, Unmask
from fedskew_common.queries.models import Evaluate, Train
from fedskew_common.queries.profiles import ProfileColumns
from fedskew_common.queries.training import LocalTraining
from fedskew_common.wire.flower_internals import allow_messages, assign_id
from fedskew_common.wire.records import body_of, pack, to_record, weights_in
from tests.client.guard.asking import audited
from tests.support import sites_of, write_blobs

SETUP = Setup(job="train", secure=True)
QUESTION = SumLabels(setup=SETUP)
ALL = [0, 1, 2, 3, 4]


class Refused(Exception):
    pass


class Server:
    """Every request goes to a new app, as after a restart of the site."""

    def __init__(self, folder):
        self.sites = sites_of(write_blobs(folder / "shards", clients=5, rows=30), folder)
        self.policy = {"secure": {}}
        self.keys = [self.ask(place, ShowKeys())[0].keys for place in ALL]

    def ask(self, place, request, **arrays):
        allow_messages()
        records = {key: to_record(weights) for key, weights in arrays.items()}
        assign_id(message := Message(pack(request, records), 1, request.message_type))
        app = SiteApp(self.sites[place], policy=Policy(allow=["all"], **self.policy))
        reply = app(message, Context(1, 1, {}, RecordDict(), {}))
        if reply.has_error():
            assert audited(self.sites[place])[-1]["error"] == reply.error.reason
            raise Refused(reply.error.reason)
        kind = request.unmasked if getattr(request, "masking", None) else request.reply
        records = reply.content.array_records
        return body_of(reply, kind), {key: weights_in(record) for key, record in records.items()}

    def plan(self, places=ALL, **changed):
        fields = {
            "nonce": secrets.token_bytes(32),
            "job": "job",
            "question": QUESTION.question({}),
            "members": [self.keys[place] for place in places],
            "threshold": least_threshold(len(places)),
        }
        return Plan(**fields | changed)

    def offers(self, plan):
        request, self.key_boxes, offers = AskOffer(setup=SETUP, plan=plan), {}, {}
        for place in range(len(plan.members)):
            body, arrays = self.ask(place, request)
            offers[place], self.key_boxes[place] = body.offer, arrays["shares"]["boxes"]
        return offers

    def upload(self, place, plan, offers, question=QUESTION):
        masking = Masking(plan=plan, offers=offers)
        return self.ask(place, question.model_copy(update={"masking": masking}))[1]

    def uploaded(self, places=ALL, **changed):
        offers = self.offers(plan := self.plan(places, **changed))
        self.seed_boxes = {p: self.upload(p, plan, offers)["shares"]["boxes"] for p in places}
        return plan

    def confirm(self, plan, count, by):
        request = Confirm(setup=SETUP, plan=plan, count=count)
        return {place: self.ask(place, request)[0].signature for place in by}

    def unmask(self, place, plan, count, signatures, boxes):
        request = Unmask(setup=SETUP, plan=plan, count=count, signatures=signatures)
        own = np.stack([boxes[dealer][place] for dealer in count.offered])
        return self.ask(place, request, shares={"boxes": own})[1]["shares"]["opened"]


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


EVERY, LAST_GONE = Count(offered=ALL, counted=ALL), Count(offered=ALL, counted=ALL[:4])


def test_a_site_never_opens_both_shares_of_a_peer(server):
    plan = server.uploaded()
    signed = server.confirm(plan, EVERY, ALL)
    assert len(server.unmask(0, plan, EVERY, signed, server.seed_boxes)) == 1 + 5
    with_key = server.seed_boxes | {4: server.key_boxes[4]}
    with pytest.raises(Refused, match="already confirmed other sites"):
        server.confirm(plan, LAST_GONE, [0])
    with pytest.raises(Refused, match="both shares"):
        server.unmask(0, plan, LAST_GONE, signed, with_key)
    with pytest.raises(Refused, match="did not send it for this request"):
        server.unmask(0, plan, EVERY, signed, with_key)


def test_sites_that_were_told_different_counts_open_nothing(server):
    plan = server.uploaded()
    some, others = server.confirm(plan, EVERY, [0, 1, 4]), server.confirm(plan, LAST_GONE, [2, 3])
    with pytest.raises(Refused, match="too few sites have confirmed"):
        server.unmask(0, plan, EVERY, some, server.seed_boxes)
    with pytest.raises(Refused, match=r"signature .* is false"):
        server.unmask(0, plan, EVERY, some | others, server.seed_boxes)
    with pytest.raises(Refused, match="fewer than 4 sites"):
        server.confirm(plan, Count(offered=ALL, counted=[0, 1, 2]), [0])


def test_a_site_masks_with_one_set_of_genuine_offers(server):
    offers = server.offers(plan := server.plan())
    with pytest.raises(Refused, match=r"signature .* is false"):
        server.upload(0, plan, offers | {1: offers[2]})
    first = server.upload(0, plan, offers)["masked"]
    np.testing.assert_equal(server.upload(0, plan, offers)["masked"], first)
    with pytest.raises(Refused, match="already uploaded other values"):
        server.upload(0, plan, {place: offers[place] for place in ALL[:4]})
    with pytest.raises(Refused, match="asked something else"):
        server.upload(1, plan, offers, SumColumns(setup=SETUP))


def test_a_request_is_not_answered_again_with_one_site_fewer(server):
    server.confirm(server.uploaded(), EVERY, ALL)
    fewer = Count(offered=ALL[:4], counted=ALL[:4])
    for job in ("job", "another job"):
        with pytest.raises(Refused, match="answered this request together with other sites"):
            server.confirm(server.uploaded(ALL[:4], job=job), fewer, [0])
    with pytest.raises(Refused, match="answered this request together with other sites"):
        server.upload(0, server.plan(ALL[:4], threshold=4, all_or_nothing=True), {})
    server.policy = {"secure": {"regroup": True}}
    assert server.confirm(server.uploaded(ALL[:4], job="another job"), fewer, [0])
    with pytest.raises(Refused, match="answered this request together with other sites"):
        server.confirm(server.uploaded(job="another job"), EVERY, [0])


def test_a_swapped_key_is_refused_by_a_site_that_pins_its_peers(server):
    server.policy = {"secure": {"peers": [fingerprint(site.state) for site in server.sites]}}
    assert server.offers(server.plan())
    invented = Keys(secrets.token_bytes(32), secrets.token_bytes(32)).public
    with pytest.raises(Refused, match=f"{invented.fingerprint} is not among the peers"):
        server.offers(server.plan(members=[*server.keys[:4], invented]))
    half_swapped = server.keys[4].model_copy(update={"exchange": invented.exchange})
    with pytest.raises(Refused, match=r"signature .* is false"):
        server.offers(server.plan(members=[*server.keys[:4], half_swapped]))
    sealing = SealFor(layout=[], readers=[*server.keys, invented])
    with pytest.raises(Refused, match="is not among the peers"):
        server.ask(0, _training(Setup(job="measure", secure=True), seal_for=sealing))


@pytest.mark.parametrize(
    ("plan", "policy", "reason"),
    [
        ({"threshold": 3}, {}, "more than two thirds"),
        ({"places": [0, 1], "threshold": 2}, {}, "at least 3"),
        ({"places": [0, 1, 1]}, {}, "named twice"),
        ({"places": [1, 2, 3]}, {}, "own keys are not among"),
        ({}, {"min_sites": 5}, "wants at least 5 sites"),
    ],
)
def test_a_sum_of_too_few_is_refused(server, plan, policy, reason):
    server.policy = {"secure": policy}
    with pytest.raises(Refused, match=reason):
        server.offers(server.plan(**plan))


def _training(setup, **fields):
    return Train(setup=setup, model_seed=0, seed=0, local=LocalTraining(), **fields)


def test_nothing_that_adds_up_leaves_in_the_clear(server):
    plain = Setup(job="train")
    for request in (_training(plain), SumLabels(setup=plain), DescribeData(setup=plain)):
        with pytest.raises(Refused, match="demands masking"):
            server.ask(0, request)
    for request in (_training(SETUP), QUESTION, SumColumns(setup=SETUP)):
        with pytest.raises(Refused, match="none of it in the clear"):
            server.ask(0, request)
    with pytest.raises(Refused, match="would show its own sums"):
        server.ask(0, ProfileColumns(setup=Setup(job="explain", secure=True)))
    with pytest.raises(Refused, match="only in a measurement"):
        server.ask(0, _training(SETUP, seal_for=SealFor(layout=[], readers=server.keys)))
    with pytest.raises(Refused, match="neither trains nor keeps"):
        sealed = SealedBy(layout=[], origin=server.keys[1])
        server.ask(0, Evaluate(setup=SETUP, sealed_by=sealed, keep="copy"))


def test_a_site_that_loses_its_promises_cannot_open_old_shares(server):
    plan = server.uploaded()
    (path := server.sites[0].state / PROMISES_FILE).write_bytes(b"damaged" * 99)
    with pytest.raises(Refused, match="cannot keep its record"):
        server.confirm(plan, EVERY, [0])
    path.unlink()
    with pytest.raises(Refused, match="own keys are not among"):
        server.confirm(plan, EVERY, [0])
    assert server.ask(0, ShowKeys())[0].keys.fingerprint == server.keys[0].fingerprint
    with sqlite3.connect(path) as database:
        database.execute("PRAGMA user_version = 2")
    database.close()
    with pytest.raises(Refused, match="cannot keep its record"):
        server.ask(0, ShowKeys())
