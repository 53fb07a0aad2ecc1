"""One runtime in a worker: its warm pool, its health, and the queues that it can serve."""

from collections.abc import Callable

from goldcage_core.contract.status import Risk
from goldcage_core.ledger.jobs.queues import BASE, own_queue, queue_name, saved_queue
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.images.pulling import PullingStore
from goldcage_workers.images.store import ImageStore
from goldcage_workers.pools.copies import Copies
from goldcage_workers.pools.health import Health
from goldcage_workers.pools.warm_pool import WarmPool
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.snapshots.store import SnapshotStore


class RuntimePool:
    """One runtime, with its warm pool and its health checks.

    Making one raises if the runtime does not work on this host.
    """

    def __init__(
        self,
        runtime: Runtime,
        images: ImageStore,
        *,
        warm: int,
        warm_mb: int,
        fit: Callable[[], None],
        on_change: Callable[[], None],
        snapshots: SnapshotStore | None = None,
        processors: int | None = None,
    ) -> None:
        self.runtime, self.images = runtime, images
        self.snapshots = snapshots if runtime.holds_sessions else None
        self.health = Health(runtime, images, fit=fit, on_change=on_change)
        try:
            self.health.start()
        except BaseException:
            runtime.close()
            raise
        copies = Copies(runtime, snapshots) if snapshots and runtime.checkpoints else None
        self.pool = WarmPool(
            runtime, size=warm, budget_mb=warm_mb, copies=copies, processors=processors
        )

    @property
    def problem(self) -> str | None:
        return self.health.problem or self.health.unready

    def queues(self) -> list[str]:
        risk, wasm = self.runtime.risk, self.runtime.runs_wasm
        names = sorted({BASE, *self.health.image_names})
        queues = [queue_name(risk, wasm=wasm, image=name) for name in names]
        if self.snapshots:
            queues += [saved_queue(risk, name) for name in names]
        takes_own = isinstance(self.images, PullingStore) and risk != Risk.LOW
        return [*queues, own_queue(risk)] if takes_own else queues

    def warm_up(self) -> None:
        self.pool.warm(Shape(image=self.runtime.usual_image(self.images)))

    def close(self) -> None:
        self.health.close()
        self.pool.close()
        self.runtime.close()
