"""The agent's archive on the host, for both gVisor drivers."""

import threading
from pathlib import Path

from goldcage_workers.agent_link import bundle
from goldcage_workers.runtimes.host.enclosures import Enclosures

NAME = "agent.zip"


class AgentArchive:
    """Writes the archive on first use, into a folder that goes with the runtime's enclosures."""

    def __init__(self, enclosures: Enclosures) -> None:
        self._enclosures = enclosures
        self._lock = threading.Lock()
        self._path: Path | None = None

    @property
    def path(self) -> Path:
        """The archive. It is alone in its folder, so that a sandbox may mount the folder."""
        with self._lock:
            if self._path is None:
                path = self._enclosures.folder / "agent" / NAME
                path.parent.mkdir(exist_ok=True)
                bundle.write_archive(path)
                self._path = path
            return self._path
