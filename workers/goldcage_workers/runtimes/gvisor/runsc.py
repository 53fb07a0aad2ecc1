"""Finds `runsc`, refuses one that cannot be used, and says how its release must be driven."""

import re
import shutil
import socket
import stat
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from goldcage_core.config.settings import Section
from goldcage_core.errors import HostError
from goldcage_workers.agent_link.channel import printable
from goldcage_workers.runtimes.host.enclosures import bare_environment

OLDEST = 20240729
"""The oldest release known to have systrap, EROFS and a sized tmpfs that is kept on disk."""

_GOFER_MAKES_SCRATCH = 20241217
_READS_LONG_NAMES = 20260511
_GOFER_ABORTS_ON_EROFS = range(20260520, 20260622)
_GOFER_NAMESPACE_FLAG = 20260727

# An undated build is driven as the release that its flags point to. The second flag is about as
# old as OLDEST, but a build with only that one may abort on EROFS, so it is treated as if it did.
_RELEASE_BY_FLAG = {
    b"-gofer-network-namespace": _GOFER_NAMESPACE_FLAG,
    b"-app-huge-pages": _GOFER_ABORTS_ON_EROFS.start,
}


class GvisorSettings(Section):
    """The `[gvisor]` settings."""

    table = "gvisor"

    runsc: Path | None = None
    """Unset, it is `$GOLDCAGE_HOME/bin/runsc` if that is there, or else the one on PATH."""


@dataclass(frozen=True)
class Runsc:
    """One runsc program, of a release that Goldcage supports."""

    path: Path
    """Its real path, which keeps its release when set-up links to another."""
    release: int
    """The release's date, as YYYYMMDD."""
    dated: bool = True
    """Whether the program gave that date. If not, it only says how the program is driven."""

    @property
    def needs_gofer(self) -> bool:
        """Whether the scratch space's file is made only when a gofer starts."""
        return self.release >= _GOFER_MAKES_SCRATCH

    @property
    def takes_erofs(self) -> bool:
        """Whether the root may be an EROFS file."""
        return self.release not in _GOFER_ABORTS_ON_EROFS

    @property
    def reads_long_names(self) -> bool:
        """Whether it can list an EROFS folder whose block ends in a long name and padding."""
        return self.release >= _READS_LONG_NAMES

    @property
    def flags(self) -> list[str]:
        """The flags that this release needs, and earlier ones do not know."""
        # By default runsc mounts the gofer's namespace under --root, and never unmounts it.
        return ["--gofer-network-namespace=new"] if self.release >= _GOFER_NAMESPACE_FLAG else []

    def check_reachable(self) -> None:
        """Raises `HostError` if gVisor's kernel is a program that the user nobody cannot reach."""
        helpers = self.path.with_name("gvisor-bin")
        for folder in (helpers, *helpers.parents) if helpers.is_dir() else ():
            if not folder.stat().st_mode & stat.S_IXOTH:
                raise HostError(
                    f"runsc starts gVisor's kernel from {helpers} as the user nobody, who cannot "
                    f"enter {folder}; run `chmod o+x` on that folder, or keep runsc outside it"
                )


def find(home: Path) -> Runsc:
    """Returns the runsc that this host is to use, or raises `HostError` with the mend."""
    mend = "run `sudo goldcage setup`"
    if chosen := GvisorSettings.load().runsc:
        variable = GvisorSettings.variable("runsc")
        mend = f"correct {variable}, or unset it and {mend}"
        if not (found := shutil.which(chosen)):
            raise HostError(f"there is no runsc at {chosen}; correct or unset {variable}")
    elif not (found := shutil.which(home / "bin" / "runsc") or shutil.which("runsc")):
        raise HostError(f"gVisor's runsc is not installed; {mend}")
    try:
        runsc = identify(Path(found))
    except HostError as error:
        raise HostError(f"{error}; {mend}") from None
    runsc.check_reachable()
    return runsc


def identify(program: Path) -> Runsc:
    """Asks a program for its release. Raises `HostError` unless it is a supported runsc."""
    said = _ask(program, "--version").stdout
    if not said.startswith(b"runsc version"):
        raise HostError(f"{program} is not gVisor's runsc")
    # Debian writes 0.0~20240729.0, gVisor release-20240729.0, and a source build may have no date.
    if dated := re.match(rb"\D*(?:0\.0~)?(20\d{6})", said):
        release, name = int(dated[1]), f"runsc {dated[1].decode()}"
    else:
        flags = _ask(program, "flags").stderr.split()
        release = max((date for flag, date in _RELEASE_BY_FLAG.items() if flag in flags), default=0)
        name = "an undated runsc"
    if release < OLDEST:
        raise HostError(f"{program} is {name}, which is too old: Goldcage needs {OLDEST} or later")
    return Runsc(program.resolve(), release, bool(dated))


def complaint(messages: socket.socket) -> str:
    """Returns the first line that a failed command wrote."""
    messages.settimeout(1)
    with suppress(OSError):
        return printable(messages.recv(300).strip().partition(b"\n")[0])
    return ""


def _ask(program: Path, question: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            [program, question],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=bare_environment(),
            timeout=60,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise HostError(f"{program} does not run ({error})") from None
