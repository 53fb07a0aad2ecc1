"""A policy file that may be edited while its reader runs."""

import logging
import threading
import time
from pathlib import Path

from goldcage_core.config.text_files import read_bytes
from goldcage_core.errors import ConfigError
from goldcage_core.policy.policy import Policy
from goldcage_core.policy.reading import read, sound

log = logging.getLogger(__name__)

SETTLE = 0.05


class PolicyFile:
    """A policy that follows the edits to its file.

    Raises `ConfigError` if the file is bad at the start. Later, a bad edit changes nothing.
    """

    def __init__(self, path: Path | None, *, interval: float = 0.5) -> None:
        self._path = path and path.absolute()
        self._interval = interval
        self._lock = threading.Lock()
        raw = read_bytes(path) if path else b""
        self._policy = sound(read(raw), path) if path else Policy()
        self._seen: bytes | None = raw
        self._looked = time.monotonic()
        self.fault: str | None = None
        """Why the file as it stands is not in force."""

    def current(self) -> Policy:
        due = time.monotonic() - self._looked >= self._interval
        # While one thread looks, the others go on with the policy in force.
        if self._path and due and self._lock.acquire(blocking=False):
            try:
                self._look(self._path)
            except ConfigError as error:
                if self.fault != str(error):
                    log.error("policy edit refused", extra={"cause": str(error)})
                self.fault = str(error)
            finally:
                self._looked = time.monotonic()
                self._lock.release()
        return self._policy

    def _look(self, path: Path) -> None:
        seen, self._seen = self._seen, None
        if (raw := read_bytes(path)) != seen:
            # Half a file can be valid TOML that lacks its rules, so a save must be seen to end.
            time.sleep(SETTLE)
            if raw != read_bytes(path):
                return
        self._seen = raw
        if raw == seen:
            return
        if not raw.strip() and self._policy != Policy():
            raise ConfigError(f"{path} is empty; write version = 1 to mean the default policy")
        self._policy, self.fault = sound(read(raw), path), None
        log.info("policy reloaded", extra={"policy": self._policy.digest})
