"""Finds `runsc` and tells what its version can do."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from goldcage_core.config.settings import Section
from goldcage_core.errors import HostError
from goldcage_workers.runtimes.host.enclosures import bare_environment

OLDEST = 20221219
MODERN = 20240729
"""The oldest release known to have systrap, directfs and a sized tmpfs that is kept on disk."""


class GvisorSettings(Section):
    table = "gvisor"

    runsc: Path | None = None
    """Unset, it is `$GOLDCAGE_HOME/bin/runsc` if that is there, or else the one on PATH."""


@dataclass(frozen=True)
class Runsc:
    path: Path
    release: int

    @property
    def modern(self) -> bool:
        return self.release >= MODERN


def find(home: Path) -> Runsc:
    chosen = GvisorSettings.load().runsc
    if chosen:
        found = shutil.which(chosen)
        if not found:
            variable = GvisorSettings.variable("runsc")
            raise HostError(f"there is no runsc at {chosen}; correct or unset {variable}")
    else:
        found = shutil.which(home / "bin" / "runsc") or shutil.which("runsc")
        if not found:
            raise HostError("gVisor's runsc is not installed; run `sudo goldcage setup`")
    try:
        said = subprocess.run(
            [found, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=bare_environment(),
            timeout=60,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HostError(f"{found} does not run ({error}); run `sudo goldcage setup`") from None
    version = re.match(rb"runsc version \D*(?:0\.0~)?(20\d{6})", said)
    if not version:
        raise HostError(f"{found} is not a release of runsc; run `sudo goldcage setup`")
    runsc = Runsc(Path(found).absolute(), int(version[1]))
    if runsc.release < OLDEST:
        raise HostError(f"runsc {runsc.release} is too old; install {MODERN} or later")
    return runsc
