"""Makes one of a tenant's images out of a session's files."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO

from goldcage_core.contract.operations import Download
from goldcage_core.contract.result import Stream
from goldcage_core.contract.status import Status
from goldcage_core.errors import HostError, Overloaded, Unavailable
from goldcage_core.ledger.images.kept import Keeper
from goldcage_core.patience import check
from goldcage_workers.agent_link.task import Outcome, Sink
from goldcage_workers.attempts.plan import cwd_of
from goldcage_workers.builds.archives import unpacked
from goldcage_workers.builds.workspace import Workspace
from goldcage_workers.guest.view import SCRIPTS
from goldcage_workers.images.publishing import Unpublishable, publish, pulling
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.unpack import KEEP_FREE
from goldcage_workers.sessions.live_session import LiveSession

_SYSTEM = Download("/", without=(SCRIPTS,))


class _Spool:
    """A sink that keeps the one file on the host's disk. To raise would end the session."""

    def __init__(self, attempt: Sink, file: IO[bytes]) -> None:
        self._file = file
        self.beginning, self.ended = attempt.beginning, attempt.ended
        self.fault: OSError | None = None

    def output(self, stream: Stream, data: bytes) -> None:
        pass

    def file(self, name: str, content: Iterable[bytes]) -> None:
        for data in content:
            try:
                self._file.write(data)
            except OSError as error:
                self.fault = error
                return


def save(
    session: LiveSession, name: str, images: ImageStore, keeper: Keeper, attempt: Sink
) -> Outcome:
    """Publishes the session's whole system. A failure leaves the session as it was."""
    store, plan = pulling(images), session.plan
    with store.staging() as folder, (folder / "system.tar").open("w+b", buffering=0) as archive:
        # Half, as it is on the disk twice while it is unpacked.
        room = max(0, min(store.room, (shutil.disk_usage(folder).free - KEEP_FREE) // 2))
        spool = _Spool(attempt, archive)
        packed = session.stepper.perform(_SYSTEM, spool, room, "root", "/")
        if packed.errno or spool.fault:
            why = spool.fault.strerror if spool.fault else os.strerror(packed.errno or 0)
            return _failed(f"{why}; its worker has room for an image of {room >> 20:,} MiB")
        if packed.status != Status.SUCCEEDED:
            return packed
        try:
            rootfs = unpacked(Path(archive.name), Workspace(folder, check))
            archive.truncate(0)
            record = publish(
                keeper,
                store,
                name,
                rootfs,
                env=dict(plan.image.env),
                user=plan.spec.user,
                workdir=cwd_of(plan.spec),
                bases=plan.bases,
            )
        except (HostError, Unpublishable, Overloaded, Unavailable) as error:
            return _failed(error.public_message or str(error))
        except ValueError as error:
            return _failed(str(error))
        except OSError as error:
            return _failed(f"its worker's disk failed: {error.strerror}")
    return replace(packed, value=record.info().model_dump_json())


def _failed(why: str) -> Outcome:
    return Outcome(status=Status.FAILED, error=why)
