"""The federation's present state, read from the store at each scrape, so it survives restarts."""

import statistics
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fedskew_common.stats.skew.gap import Verdict, verdict_of
from fedskew_common.task.targets import DEFAULT_TARGET, find_target
from fedskew_server.coordinator.core import Core
from fedskew_server.store.records import JobState

BASELINE_MEASUREMENTS = 30

_Gauges = Iterator[GaugeMetricFamily]


class Gauges(Collector):
    """Its labels are a job's state, an invited client's name and a score's, so all are bounded."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def collect(self) -> _Gauges:
        counts = self._core.store.count_by_state()
        states = {state: counts.get(state, 0) for state in get_args(JobState)}
        yield _labelled("jobs", "Jobs in the store.", states, "state")
        clients = self._core.clients()
        connected = {client.name: float(client.connected) for client in clients}
        yield from _gauge("clients_connected", "Clients connected now.", sum(connected.values()))
        yield from _gauge(
            "clients_invited", "Clients with a kit that is not revoked.", len(clients)
        )
        seen = {c.name: connected[c.name] for c in clients if c.last_contact is not None}
        yield _labelled("client_connected", "1 if connected; absent until it first is.", seen)
        yield _labelled(
            "client_train_duration_seconds",
            "From a client's last training request to its reply.",
            {client.name: client.train_seconds for client in clients},
        )
        yield _labelled(
            "client_certificate_expiry_timestamp_seconds",
            "When a client's newest certificate expires.",
            {client.name: client.certificate_expires for client in clients},
        )
        expiry = self._core.members.authority.certificate.not_valid_after_utc.timestamp()
        yield from _gauge("ca_expiry_timestamp_seconds", "When the CA expires.", expiry)
        yield from self._training(set(connected))
        yield from self._measurement()

    def _training(self, invited: set[str]) -> _Gauges:
        last = next((event.data for event in self._core.store.last_events("round")), None)
        if last is None:
            return
        yield from _gauge("round", "The last finished round's number.", last["round"])
        yield from _gauge("round_duration_seconds", "The last round's duration.", last["seconds"])
        yield from _gauge("accuracy_ratio", "Test accuracy in the last round.", last["accuracy"])
        yield from _gauge("loss", "Test loss in the last round.", last["loss"])
        for way in ("upload", "download"):
            description = f"Arrays {way}ed by the clients in the last round."
            yield from _gauge(f"round_{way}_bytes", description, last.get(f"{way}_bytes"))
        for name, key in (("client_accuracy_ratio", "accuracy"), ("client_loss", "loss")):
            values = {c: scores[key] for c, scores in last["by_client"].items() if c in invited}
            yield _labelled(name, f"A client's test {key} in the last round.", values)
        names = [score.name for score in find_target(last.get("target", DEFAULT_TARGET)).scores]
        overall = {name: last[name] for name in names}
        yield _labelled("score", "Each test score in the last round.", overall, "score")
        family = GaugeMetricFamily(
            "fedskew_client_score",
            "A client's main score in that round.",
            labels=["client", "score"],
        )
        for client, scores in last["by_client"].items():
            if client in invited and scores.get(names[0]) is not None:
                family.add_metric([client, names[0]], scores[names[0]])
        yield family

    def _measurement(self) -> _Gauges:
        measured = self._core.store.last_events("measured", BASELINE_MEASUREMENTS + 1)
        if not measured:
            return
        last, *earlier = (event.data for event in measured)
        alike = [other["dataskew"] for other in earlier if other["basis"] == last["basis"]]
        yield from _gauge("dataskew", "The last measurement's Dataskew.", last["dataskew"])
        yield from _gauge(
            "dataskew_baseline",
            "The median Dataskew of earlier measurements with the same clients and settings.",
            statistics.median(alike) if alike else None,
        )
        yield from _gauge("dataskew_noise_floor", "Dataskew by chance alone.", last["noise_floor"])
        yield from _gauge("skewed", "1 if the last measurement found skew.", last["skewed"])
        verdicts = {name: float(name == verdict_of(last)) for name in get_args(Verdict)}
        yield _labelled("verdict", "1 for the last measurement's verdict.", verdicts, "verdict")
        yield from _gauge("p_value", "The last measurement's p-value.", last.get("p_value"))
        yield from _gauge("niro", "The last measurement's NIRo.", last["niro"])
        yield from _gauge(
            "measurement_timestamp_seconds", "When the last measurement ended.", measured[0].time
        )


def _gauge(name: str, description: str, value: float | None) -> _Gauges:
    if value is not None:
        yield GaugeMetricFamily(f"fedskew_{name}", description, float(value))


def _labelled(
    name: str, description: str, values: Mapping[str, float | None], label: str = "client"
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"fedskew_{name}", description, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family
