"""A worker's runtime pools: one for each runtime that works here, and which serves which queue."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError
from goldcage_workers.images.pulling import images_for
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.runtimes.registry import drivers_for, runtime_named
from goldcage_workers.settings import WorkerSettings
from goldcage_workers.snapshots.store import SnapshotStore

log = logging.getLogger(__name__)


class RuntimePools:
    """Opens a worker's runtimes, and routes each queue to one of them."""

    def __init__(self, settings: Settings, options: WorkerSettings) -> None:
        self._settings, self._options = settings, options
        self._drivers = drivers_for(options.risk, options.runtime)
        self._open: list[RuntimePool] = []
        self.routes: dict[str, RuntimePool] = {}
        """By queue, as of the last `reroute`."""

    def __iter__(self) -> Iterator[RuntimePool]:
        return iter(self._open)

    def open(
        self,
        stack: ExitStack,
        *,
        warm_mb: int,
        fit: Callable[[], None],
        on_change: Callable[[], None],
        snapshots: SnapshotStore | None = None,
    ) -> None:
        """Opens a pool for each runtime that works.

        If none does, it raises the first one's fault.
        """
        options, faults = self._options, []
        images = images_for(self._settings, options.image_cache_mb)
        for name in self._drivers:
            try:
                runtime_pool = RuntimePool(
                    runtime_named(name, self._settings),
                    images,
                    warm=options.slots if options.warm is None else options.warm,
                    warm_mb=warm_mb // len(self._drivers),
                    fit=fit,
                    on_change=on_change,
                    snapshots=snapshots,
                    processors=options.processors(),
                )
            except HostError as error:
                faults.append(error)
            else:
                self._open.append(stack.enter_context(closing(runtime_pool)))
        if not self._open:
            raise faults[0]
        for fault in faults:
            log.warning("advice", extra={"advice": str(fault)})

    def reroute(self) -> None:
        self.routes = {queue: each for each in self for queue in each.queues()}

    def named(self, runtime: str | None) -> RuntimePool:
        (runtime_pool,) = (each for each in self if each.runtime.name == runtime)
        return runtime_pool

    def for_sessions(self) -> RuntimePool | None:
        return next((each for each in self if each.runtime.holds_sessions), None)

    def runtime_of(self, queue: str) -> str | None:
        runtime_pool = self.routes.get(queue)
        return runtime_pool.runtime.name if runtime_pool else None

    def serve(self, queue: str) -> bool:
        runtime_pool = self.routes.get(queue)
        return bool(runtime_pool and not (runtime_pool.problem or runtime_pool.health.doubted))

    def unhealthy(self) -> str | None:
        return next(filter(None, (each.health.problem for each in self)), None)

    def problem(self) -> str | None:
        return next(filter(None, (each.problem for each in self)), None)
