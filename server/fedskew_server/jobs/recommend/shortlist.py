"""Which strategies are worth racing, given the kind of skew."""

from fedskew_common.base.names import join_names
from fedskew_common.base.schema import Schema
from fedskew_common.masking.protocol import LEAST_SITES
from fedskew_common.models.weights import Layout
from fedskew_common.queries.training import Params
from fedskew_common.task.schema import Task
from fedskew_server.jobs.measure.result import MeasureResult
from fedskew_server.strategies import find_strategy

MOST_RIVALS = 4


class Entry(Schema):
    strategy: str
    params: Params = {}

    @property
    def label(self) -> str:
        return self.strategy + (" without outliers" if "exclude" in self.params else "")


BASELINE = Entry(strategy="fedavg")

# Most promising first. Momentum and a longer server step help any run that is short of rounds.
_REMEDIES = {
    "label": ["scaffold", "fedlc", "fedavgm", "fedprox"],
    "feature": ["scaffold", "fedavgm", "fedprox"],
    "quantity": ["fedavgm", "fednova"],
    "none": ["fedavgm", "fedopt", "fedyogi"],
}


def single_model_rivals(measured: MeasureResult, task: Task) -> list[Entry]:
    kinds = {*measured.kinds, *measured.undecided, "none"}
    names = dict.fromkeys(name for kind in _REMEDIES if kind in kinds for name in _REMEDIES[kind])
    rivals = [Entry(strategy=name) for name in names if not find_strategy(name).objection(task)]
    # The median needs each update, and a sum with and without a site would show that site's.
    if measured.outliers and not measured.settings.secure:
        without: Params = {"exclude": join_names(measured.outliers)}
        leaving_out = [
            Entry(strategy=name, params=without) for name in ("fedavg", rivals[0].strategy)
        ]
        rivals = [*leaving_out, Entry(strategy="fedmedian"), *rivals]
    return rivals[:MOST_RIVALS]


def per_site_rivals(measured: MeasureResult, layout: Layout, fraction: float = 1) -> list[Entry]:
    rivals = [Entry(strategy="finetune"), Entry(strategy="local"), Entry(strategy="ditto")]
    if any(tensor.buffer for tensor in layout):
        rivals.insert(1, Entry(strategy="fedbn"))
    maskable = fraction == 1 and all(len(group) >= LEAST_SITES for group in measured.groups)
    if len(measured.groups) > 1 and (maskable or not measured.settings.secure):
        rivals.insert(0, Entry(strategy="clustered", params={"groups": groups_param(measured)}))
    return rivals[:MOST_RIVALS]


def groups_param(measured: MeasureResult) -> str:
    return join_names(map(join_names, measured.groups), ";")
