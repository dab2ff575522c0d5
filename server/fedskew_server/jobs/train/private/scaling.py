"""What a private job learns of the training rows before it trains, all of it with noise."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from fedskew_common.base.errors import JobError
from fedskew_common.base.text import in_words
from fedskew_common.models.weights import Tensor
from fedskew_common.queries.private import SumNoisily
from fedskew_common.stats.arrays import Floats
from fedskew_common.stats.rough_scaling import Range, range_from, scaling_from
from fedskew_common.stats.scaling import Scaling
from fedskew_common.task.disclosures import CLASS_COUNTS, MAGNITUDES, line_to_allow
from fedskew_server.federation.calls import Call
from fedskew_server.federation.federation import Federation
from fedskew_server.federation.roster import Roster
from fedskew_server.federation.sums import Term

SHARES = {"magnitudes": 0.1, "moments": 0.05, "classes": 0.01}
"""Of the job's budget. Together they add about 9% to the noise of the training."""

_WITHIN_NOISE = 4
_MOST_RIVALS = 10


def with_noisy_scaling(federation: Federation, roster: Roster) -> Roster:
    task, privacy, asking = roster.task, roster.setup.privacy, _Asking(federation, roster)
    assert privacy
    numbers = [(c.name, c.range) for c in task.columns if c.type == "number"]
    count = len(numbers)
    if task.labels.scaled:
        numbers.append((task.label_name, None))
    ranges = asking.ranges([name for name, _ in numbers], [within for _, within in numbers])
    found = asking.scaling(ranges) if ranges else Scaling(mean=[], std=[])
    columns, label = (
        Scaling(mean=found.mean[part], std=found.std[part])
        for part in (slice(count), slice(count, None))
    )
    commonest = asking.commonest() if task.classes else []
    setup = {
        "scaling": columns if task.kind == "table" else None,
        "label_scaling": label if task.labels.scaled else None,
        "privacy": privacy.model_copy(update={"reserved": asking.spent}),
    }
    update = {"setup": roster.setup.model_copy(update=setup), "commonest": commonest}
    return roster.model_copy(update=update)


class _Asking:
    def __init__(self, federation: Federation, roster: Roster) -> None:
        self._federation = federation
        self._roster = roster
        self.spent = 0.0

    def ranges(self, names: list[str], stated: list[Range | None]) -> list[Range]:
        ranges = list(stated)
        if unknown := [at for at, within in enumerate(stated) if within is None]:
            willing = self._allowing(MAGNITUDES.name)
            if len(willing) < self._federation.quorum_of(len(self._roster.sites)):
                closed = sorted(self._roster.sites.keys() - set(willing))
                line = line_to_allow([MAGNITUDES.name])
                allow = f"have {in_words(closed)} add {line} to the site's policy"
                raise JobError(
                    f"Private training must know the range of {_named(names, unknown)}."
                    f" {self._remedy(unknown, allow)}"
                )
            counts, deviation = self._sum(willing, of="magnitudes", columns=unknown)
            for at, column in zip(unknown, counts, strict=True):
                ranges[at] = range_from(column, deviation)
        if lost := [at for at, within in enumerate(ranges) if within is None]:
            raise JobError(
                "At this epsilon, too few values other than 0 stand out from the noise to find the"
                f" range of {_named(names, lost)}. {self._remedy(lost, 'raise --epsilon')} The"
                f" search cost {SHARES['magnitudes']:.0%} of this job's budget."
            )
        return [within for within in ranges if within]

    def scaling(self, ranges: list[Range]) -> Scaling:
        columns = list(range(len(ranges)))
        sums, deviation = self._sum(
            self._roster.sites, of="moments", columns=columns, ranges=ranges
        )
        return scaling_from(sums, ranges, deviation)

    def commonest(self) -> list[int]:
        """For the baseline, which needs every site: the classes within the noise of the top."""
        if len(self._allowing(CLASS_COUNTS.name)) < len(self._roster.sites):
            return []
        counts, deviation = self._sum(self._roster.sites, of="classes", optional=True)
        near = counts > counts.max() - _WITHIN_NOISE * deviation
        return [int(at) for at in np.argsort(-counts)[:_MOST_RIVALS] if near[at]]

    def _sum(
        self, sites: Iterable[str], optional: bool = False, **asked: Any
    ) -> tuple[Floats, float]:
        """The sum over these sites, and the deviation of its noise."""
        request = SumNoisily(setup=self._roster.setup, share=SHARES[asked["of"]], **asked)
        shape = request.shape(self._roster.task)
        returns = {"sums": [Tensor(name="sums", shape=shape, dtype="float64")]}
        add_up = partial(
            self._federation.sum,
            dict.fromkeys(sites, Call(request, returns=returns)),
            optional=optional,
            terms=lambda answer: {"": Term(answer.arrays["sums"])},
        )
        sums = self._federation.insist(add_up)
        self.spent += request.share
        total = sums.total().get("sums", np.zeros(shape))
        return total, request.deviation * math.sqrt(sums.weights.get("", 0))

    def _allowing(self, disclosure: str) -> list[str]:
        abilities = self._federation.abilities(self._roster.sites)
        return [name for name, able in abilities.items() if disclosure in able.allows]

    def _remedy(self, columns: list[int], other: str) -> str:
        """A task has no place for the range of its label."""
        if self._roster.task.numeric_features in columns:
            return f"To go on, {other}."
        return (
            "Give each such column a line like range = [0, 120] in the task file, which `fedskew"
            f" task` drafts; or {other}."
        )


def _named(names: list[str], positions: list[int]) -> str:
    return in_words([names[at] for at in positions])
