"""The site's answers in a private job. Each goes through its ledger."""

import hashlib
import math
from typing import Any

import numpy as np

from fedskew_client.data.features import numeric_features
from fedskew_client.data.shard import Shard
from fedskew_client.guard.accountant import Cost, epsilon_of, whole_job
from fedskew_client.guard.draws import Draws
from fedskew_client.guard.ledger import Ledger, read_record
from fedskew_client.guard.policy import Policy
from fedskew_client.learners.base import PrivateSteps, Records
from fedskew_client.queries.base import Responder
from fedskew_client.refusal import Refusal
from fedskew_client.site import Site
from fedskew_common.base.schema import Schema
from fedskew_common.models.privacy import Spent
from fedskew_common.models.weights import weights_sha256
from fedskew_common.queries.base import Done, JobQuery
from fedskew_common.queries.models import Train, Trained
from fedskew_common.queries.private import SumNoisily, TellSpent
from fedskew_common.stats.arrays import Floats
from fedskew_common.stats.rough_scaling import magnitudes, moments

_NAMES_THE_JOB: Any = {"setup": {"privacy": {"job"}}, "half": {"run"}, "compression": {"run"}}
_ONLY_MASKS = dict.fromkeys(("masking", "pooling"), True)
"""Each attempt has other masks, and they go on after the noise."""
_GRID = 1 / 64
"""Noisy sums are rounded to this, since a float's low bits can tell the sum from its noise."""


def privately_trained(
    site: Site, policy: Policy, request: Train, received: Records
) -> tuple[Trained, Records]:
    privacy, rows = request.setup.privacy, len(site.shard.train)
    assert privacy
    site.learner.check_private(request.setup)  # Before anything is paid.
    rate, steps = 1 / math.ceil(rows / request.local.batch_size), request.local.steps(rows)
    plan = whole_job(privacy, rate, steps * privacy.rounds)
    cost = Cost(noise=plan[-1].noise, rate=rate, steps=steps, trains=True)

    def train(draws: Draws) -> Records:
        private = PrivateSteps(steps, rate, cost.noise, privacy.clip, draws)
        return site.learner.train(request, received, private)[1]

    question = _question(site.shard, request, received, cost)
    arrays = Ledger(site.state, privacy, policy.private).release(question, cost, plan, train)
    # The seconds would tell how many rows were drawn.
    return Trained(rows=rows, steps=steps, loss=None, seconds=0), arrays


class SummingNoisily(Responder[SumNoisily]):
    query = SumNoisily
    under_noise = "exempt"

    def admit(self, request: SumNoisily) -> SumNoisily:
        task = self.site.task_for(request.setup)
        has_number = task.labels.scaled and self.site.shard.train.y.ndim == 1
        if request.columns and max(request.columns) >= task.numeric_features + has_number:
            raise Refusal("its task has no such numeric column")
        if request.of == "classes" and not task.classes:
            raise Refusal("its task has no classes")
        if not self.policy.label_number and (
            request.of == "classes" or task.numeric_features in request.columns
        ):
            raise Refusal("its policy withholds what its labels are like")
        return request

    def answer(self, request: SumNoisily, received: Records) -> tuple[Schema, Records]:
        site, privacy = self.site, request.setup.privacy
        assert privacy

        def noisy(draws: Draws) -> Records:
            exact = self._exact(request)
            sums = exact + request.deviation * draws.normal(exact.shape)
            return {"sums": {"sums": (sums / _GRID).round() * _GRID}}

        cost = Cost(noise=privacy.noise(request.share))
        question = _question(site.shard, request, {}, cost)
        ledger = Ledger(site.state, privacy, self.policy.private)
        return Done(), ledger.release(question, cost, whole_job(privacy), noisy)

    def _exact(self, request: SumNoisily) -> Floats:
        task, part = self.site.task_for(request.setup), self.site.shard.train
        weights = np.ones(len(part))
        if part.groups is not None:
            weights /= np.bincount(part.groups)[part.groups]
        if request.of == "classes":
            return np.bincount(part.y, weights, task.outputs).astype(np.float64)
        count = task.numeric_features
        numbers = numeric_features(part.x, count) if count else np.empty(0)
        columns = (
            (numbers[:, at] if at < count else part.y).astype(np.float64) for at in request.columns
        )
        if request.of == "magnitudes":
            return np.array([magnitudes(values, weights) for values in columns])
        ranged = zip(columns, request.ranges, strict=True)
        return np.array([moments(values, weights, within) for values, within in ranged])


class TellingSpent(Responder[TellSpent]):
    query = TellSpent
    under_noise = "exempt"

    def answer(self, request: TellSpent, received: Records) -> tuple[Schema, Records]:
        shard, privacy = self.site.shard, request.setup.privacy
        assert privacy
        entries = read_record(self.site.state).of_job(privacy.job)
        trainings = [entry for entry in entries if entry.trains]
        return Spent(
            epsilon=epsilon_of(entries, privacy.delta),
            delta=privacy.delta,
            unit="row" if shard.train.groups is None else "patient",
            steps=sum(entry.steps for entry in trainings),
            rate=max((entry.rate for entry in trainings), default=None),
            noise=min((entry.noise for entry in trainings), default=None),
            own_split=shard.own_split,
        ), {}


def _question(shard: Shard, request: JobQuery, received: Records, cost: Cost) -> str:
    """A digest of all that the reply depends on. It is the same in whichever job it is asked."""
    asked = request.model_dump_json(exclude=_NAMES_THE_JOB | _ONLY_MASKS)
    arrays = [(key, weights_sha256(received[key])) for key in sorted(received)]
    task = shard.task.shared().model_dump_json(exclude_defaults=True)
    parts = [shard.sha256, task, request.message_type, asked, arrays, cost.model_dump_json()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()
