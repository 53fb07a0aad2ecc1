"""Serves health checks and metrics: over HTTP when a port is set, and by OTLP when asked for."""

import socket
import threading
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING

from opentelemetry.metrics import Meter, NoOpMeter, Observation

from goldcage_core.errors import ConfigError, GoldcageError
from goldcage_core.ledger.storage import Storage
from goldcage_core.telemetry import tracing
from goldcage_workers.settings import MonitorSettings

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader
    from prometheus_client import Metric

Check = Callable[[], str | None]
"""Gives what is wrong, or None."""
Reading = Callable[[], Iterable[tuple[float, dict[str, str]]]]
"""Gives a metric's values now, each with its labels."""


def lack_of_room(storage: Storage) -> str | None:
    """The part of a readiness check that fails while Redis or the store is full."""
    try:
        return storage.standing(holders=0, patience=0).problem
    except GoldcageError as error:
        return str(error)


class Monitor:
    """Serves /healthz, /readyz and /metrics."""

    def __init__(
        self, options: MonitorSettings, *, healthy: Check, ready: Check, listens: bool = True
    ) -> None:
        """Unless it `listens`, the port is the parent's, which is sent what `collect` gives."""
        self._provider = _provider(scraped=options.port is not None)
        self.meter: Meter = (
            self._provider.get_meter("goldcage") if self._provider else NoOpMeter("goldcage")
        )
        self._server = None
        if options.port is not None and listens:
            self._server = Server(options, healthy, ready, collect)

    def watch(
        self, name: str, text: str, read: Reading, unit: str = "", total: bool = False
    ) -> None:
        """Registers a gauge, or with `total` a counter, that is read when it is exported."""

        def observe(_: object) -> list[Observation]:
            return [Observation(value, labels) for value, labels in read()]

        if total:
            self.meter.create_observable_counter(name, [observe], unit, text)
        else:
            self.meter.create_observable_gauge(name, [observe], unit, text)

    def close(self) -> None:
        if self._server:
            self._server.close()
        if self._provider:
            self._provider.shutdown(timeout_millis=3000)


def collect() -> "list[Metric]":
    """Reads this process's metrics."""
    from prometheus_client import REGISTRY

    return list(REGISTRY.collect())


class Server:
    """Answers on the port, from a thread of its own."""

    def __init__(
        self,
        options: MonitorSettings,
        healthy: Check,
        ready: Check,
        metrics: "Callable[[], Iterable[Metric]]",
    ) -> None:
        self.collect = metrics
        self._http = _http_server(options, {"/healthz": healthy, "/readyz": ready}, self)
        threading.Thread(target=self._http.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._http.shutdown()
        self._http.server_close()


def _provider(scraped: bool) -> "MeterProvider | None":
    exporter = tracing.otlp_exporter("metrics")
    if not (scraped or exporter):
        return None
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    readers: list[MetricReader] = [PrometheusMetricReader()] if scraped else []
    if exporter:
        readers.append(PeriodicExportingMetricReader(exporter))
    return MeterProvider(readers, tracing.resource(), shutdown_on_exit=False)


def _http_server(
    options: MonitorSettings, checks: dict[str, Check], metrics: Server
) -> ThreadingHTTPServer:
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            status, kind, body = 404, "text/plain; charset=utf-8", b"not found\n"
            if path == "/metrics":
                status, kind, body = 200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(metrics)
            elif path in checks:
                problem = checks[path]()
                status, body = 503 if problem else 200, f"{problem or 'ok'}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Listener(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in options.host else socket.AF_INET

    try:
        return Listener((options.host, options.port or 0), Handler)
    except OSError as error:
        raise ConfigError(
            f"cannot listen on {options.host}:{options.port} ({error.strerror}); choose another"
        ) from None
