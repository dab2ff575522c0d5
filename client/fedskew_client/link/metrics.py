"""A client's own Prometheus endpoint, for the site's monitoring."""

from collections.abc import Callable

from flwr.app import Context, Message
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    start_http_server,
)

from fedskew_client.app import Handler
from fedskew_common.base.errors import InputError
from fedskew_common.wire.addresses import Address


class SiteMetrics:
    """A ClientApp mod that counts requests."""

    def __init__(self) -> None:
        disable_created_metrics()
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._requests = Counter(
            "fedskew_site_requests", "Requests answered.", ["outcome"], registry=self._registry
        )
        self._busy = Gauge("fedskew_site_busy", "1 while it works.", registry=self._registry)

    def __call__(self, message: Message, context: Context, call_next: Handler) -> Message:
        with self._busy.track_inprogress():
            reply = call_next(message, context)
        self._requests.labels("error" if reply.has_error() else "ok").inc()
        return reply

    def serve(self, address: Address, connected: Callable[[], bool]) -> None:
        gauge = Gauge("fedskew_site_connected", "1 while it is connected.", registry=self._registry)
        gauge.set_function(connected)
        try:
            start_http_server(address.port, address.host, self._registry)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {address}: {error.strerror}. Choose another with --metrics."
            ) from error
