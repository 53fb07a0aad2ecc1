"""A worker's stations: one for each runtime that works here, and which serves which queue."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from goldcage._errors import HostError
from goldcage._settings import Settings
from goldcage_workers.pushed_images import images_for
from goldcage_workers.sandboxes.registry import drivers_for, runtime_named
from goldcage_workers.settings import WorkerSettings
from goldcage_workers.station import Station

log = logging.getLogger(__name__)


class Stations:
    def __init__(self, settings: Settings, options: WorkerSettings) -> None:
        self._settings, self._options = settings, options
        self._drivers = drivers_for(options.risk, options.runtime)
        self._open: list[Station] = []
        self.routes: dict[str, Station] = {}
        """By queue, as of the last `reroute`."""

    def __iter__(self) -> Iterator[Station]:
        return iter(self._open)

    def open(
        self, stack: ExitStack, *, fit: Callable[[], None], on_change: Callable[[], None]
    ) -> None:
        """It takes only one to serve. With none, raises the first one's fault."""
        options, faults = self._options, []
        images = images_for(self._settings, options.image_cache_mb)
        for name in self._drivers:
            try:
                station = Station(
                    runtime_named(name, self._settings),
                    images,
                    warm=options.slots if options.warm is None else options.warm,
                    warm_mb=options.warm_mb // len(self._drivers),
                    fit=fit,
                    on_change=on_change,
                )
            except HostError as error:
                faults.append(error)
            else:
                self._open.append(stack.enter_context(closing(station)))
        if not self._open:
            raise faults[0]
        for fault in faults:
            log.warning("advice", extra={"advice": str(fault)})

    def reroute(self) -> None:
        self.routes = {queue: each for each in self for queue in each.queues()}

    def named(self, runtime: str | None) -> Station:
        (station,) = (each for each in self if each.runtime.name == runtime)
        return station

    def for_sessions(self) -> Station | None:
        return next((each for each in self if each.runtime.holds_sessions), None)

    def runtime_of(self, queue: str) -> str | None:
        station = self.routes.get(queue)
        return station.runtime.name if station else None

    def serve(self, queue: str) -> bool:
        station = self.routes.get(queue)
        return bool(station and not (station.problem or station.health.doubted))

    def unhealthy(self) -> str | None:
        return next(filter(None, (each.health.problem for each in self)), None)

    def problem(self) -> str | None:
        return next(filter(None, (each.problem for each in self)), None)
