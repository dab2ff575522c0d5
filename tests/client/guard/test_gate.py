"""What the guard does not know, it refuses; and a site that lacks something says so."""

import json

import numpy as np
import pytest
from flwr.app import ConfigRecord, Context, Message, RecordDict

from fedskew_client import queries
from fedskew_client.app import SiteApp
from fedskew_client.guard.gate import load_policy
from fedskew_client.guard.policy import Policy
from fedskew_client.queries import known_disclosures
from fedskew_client.queries.base import Responder
from fedskew_common.base.errors import InputError
from fedskew_common.queries.base import REFUSED, Done, JobQuery
from fedskew_common.queries.labels import ScoreConstant, SumLabels
from fedskew_common.task.disclosures import SCORES
from fedskew_common.wire.flower_internals import allow_messages, assign_id
from tests.client.guard.asking import SETUP, ask, audited


def raw_reply(site, message_type, body):
    allow_messages()
    content = RecordDict({"body": ConfigRecord({"json": json.dumps(body)})})
    assign_id(message := Message(content, 1, message_type))
    return SiteApp(site)(message, Context(1, 1, {}, RecordDict(), {}))


@pytest.mark.parametrize(
    ("message_type", "body", "cause"),
    [
        ("query.future", {}, "does not know the query 'query.future'; upgrade"),
        ("query.describe", {"setup": {"job": "train"}, "masked": True}, "cannot read masked in"),
        (
            "query.describe",
            {"setup": {"job": "train", "x": 1}},
            "cannot read setup.x in a request; upgrade",
        ),
        ("query.describe", {"setup": {"job": "future"}}, "does not know future jobs; upgrade"),
    ],
)
def test_what_a_newer_server_asks_is_refused_and_logged(message_type, body, cause, sites):
    error = raw_reply(sites[0], message_type, body).error
    assert (error.code, cause in error.reason) == (REFUSED, True)
    assert audited(sites[0])[-1]["error"] == error.reason


def test_a_query_that_does_not_say_what_it_discloses_cannot_exist():
    with pytest.raises(TypeError, match="must say what it discloses"):

        class Silent(JobQuery):
            message_type = "query.silent"
            reply = Done


def test_a_new_disclosure_is_off_until_the_site_allows_it(sites):
    request = SumLabels(setup=SETUP)
    counts = np.bincount(sites[0].shard.train.y).tolist()
    assert 'add allow = ["class_counts"]' in ask(sites[0], request)
    assert 'add allow = ["class_counts"]' in ask(
        sites[0], ScoreConstant(setup=SETUP, outputs=[1, 0, 0])
    )
    for allow in (["class_counts"], ["all"]):
        assert ask(sites[0], request, allow=allow).sums.total == counts
    assert audited(sites[0])[-1]["discloses"] == ["class_counts"]
    assert ask(sites[0], request, allow=["all"], min_cell=22).sums.total == [0, 0, 0]
    assert ask(sites[0], request, allow=["all"], label_number=False).sums.total == [0, 0, 0]


def test_only_what_the_first_release_sent_is_allowed_by_default():
    allowed = {name for name, kind in known_disclosures().items() if Policy().allows(kind)}
    assert allowed == {
        "identity",
        "outline",
        "model",
        "column_sums",
        "label_number",
        "weights",
        "scores",
    }


def test_a_new_query_does_not_slip_past_the_noise(sites, monkeypatch):
    class Peek(JobQuery):
        message_type = "query.peek"
        reply = Done
        discloses = (SCORES,)

    class Peeking(Responder):
        query = Peek

        def answer(self, request, received):
            return Done(), {}

    monkeypatch.setattr(queries, "_BUILT_IN", [Peeking])
    assert ask(sites[0], Peek(setup=SETUP)) == Done()
    noise = {"epsilon": 1, "budget": 9}
    assert "asks for noise, which query.peek cannot have" in ask(
        sites[0], Peek(setup=SETUP), noise=noise
    )


def test_a_mistyped_disclosure_stops_the_client():
    with pytest.raises(InputError, match=r"'class_count' is unknown.*'class_counts'"):
        load_policy(None, ["class_count"])
