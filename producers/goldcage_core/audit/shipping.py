"""Moves segments from the spool to the archive.

A writer holds a lock on its chain's folder for as long as it lives. Whoever finds a folder
unlocked archives what was left there, exactly as it was left.
"""

import fcntl
import logging
import os
from collections.abc import Callable, Iterable

from goldcage_core.audit.archive import Archive
from goldcage_core.audit.settings import AuditSettings
from goldcage_core.config.settings import Settings
from goldcage_core.errors import Unavailable
from goldcage_core.patience import patience, pause

log = logging.getLogger(__name__)

AGAIN = 1.0
"""Seconds between the tries of a process that is leaving."""


class Interrupted(Exception):
    """What a shipper's `check` raises to end its wait for the archive."""


class Shipper:
    """Archives this host's segments. Each call tries once, and raises `OSError` if that fails."""

    def __init__(self, settings: Settings, options: AuditSettings) -> None:
        self.spool, folder = options.places(settings.home)
        self._archive: Archive = options.stored(settings) or folder
        self.trouble: str | None = None

    def ship(self, chain: str, segments: Iterable[str]) -> None:
        with patience(0):
            for segment in segments:
                self._archive.put(chain, self.spool.path / chain / segment)
                (self.spool.path / chain / segment).unlink()

    def adopt_all(self) -> list[OSError]:
        """Archives the chains that have no writer. Logs what fails, and gives that."""
        faults = []
        try:
            chains = self.spool.chains()
        except OSError as error:
            return [error]
        for chain in reversed(chains):
            try:
                self._adopt(chain)
            except (BlockingIOError, FileNotFoundError):
                pass  # Its writer lives, or another has just archived it.
            except OSError as error:
                self.complain(error)
                faults.append(error)
                if isinstance(error, Unavailable):  # The rest would each wait as long.
                    break
        return faults

    def complain(self, error: OSError) -> None:
        if self.trouble != (trouble := error.strerror or str(error)):
            self.trouble = trouble
            log.error("audit entries wait in the spool, unarchived", extra={"cause": str(error)})

    def _adopt(self, chain: str) -> None:
        descriptor = os.open(self.spool.path / chain, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.ship(chain, self.spool.segments(chain))
            (self.spool.path / chain).rmdir()
        finally:
            os.close(descriptor)


def ship_what_is_left(
    settings: Settings, time_left: Callable[[], bool], *, insist: bool = False
) -> bool:
    """Archives the chains that have no writer, and says whether all of them went.

    It outlasts an outage while there is `time_left`. To `insist` is to outlast a refusal too,
    which an operator may yet mend.
    """

    def check() -> None:
        if not time_left():
            raise Interrupted

    def may_pass(fault: OSError) -> bool:
        return isinstance(fault, Unavailable) or (insist and not isinstance(fault, FileExistsError))

    shipper = Shipper(settings, AuditSettings.load())
    try:
        with patience(None, check):
            while any(map(may_pass, faults := shipper.adopt_all())):
                pause(AGAIN)
    except Interrupted:
        log.error("left audit entries in the spool", extra={"spool": str(shipper.spool.path)})
        return False
    return not faults
