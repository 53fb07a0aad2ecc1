"""Links `$GOLDCAGE_HOME/bin/runsc` to the newest runsc that this host has or can get."""

import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_infra.setup.apt import Apt
from goldcage_infra.setup.progress import Say, run, step
from goldcage_infra.terminal import notice
from goldcage_workers.runtimes.gvisor.runsc import OLDEST, GvisorSettings, find, identify


def installed(home: Path) -> bool:
    """Whether the link leads to a runsc that workers will accept."""
    with suppress(HostError):
        return bool(_release_of(home / "bin" / "runsc"))
    return False


def configured(home: Path) -> bool:
    """Whether the settings name a runsc that workers will accept, so that no link is needed."""
    with suppress(HostError):
        return bool(GvisorSettings.load().runsc and find(home))
    return False


def install(home: Path, apt: Apt) -> None:
    link = home.absolute() / "bin" / "runsc"
    usable: dict[Path, int] = {}
    for program in filter(None, map(shutil.which, (str(link), "runsc"))):
        try:
            usable[Path(program).resolve()] = _release_of(Path(program))
        except HostError as error:
            notice(f"passing over a runsc: {error}")
    best = max(usable, key=usable.__getitem__, default=None)
    with step("Finding the newest runsc") as say:
        for version in sorted(apt.versions("runsc"), key=_date, reverse=True):
            if _date(version) < OLDEST or (best and usable[best] >= _date(version)):
                break
            try:
                best = _unpack(home.absolute() / "runsc", apt, version, say)
                break
            except HostError as error:
                notice(f"passing over runsc {version}: {error}")
        if best is None:
            raise HostError(
                f"no package source offers a runsc of {OLDEST} or later that works here; check "
                "that `apt-get update` works and reaches Debian's backports or gVisor's own "
                "packages, or put such a runsc on PATH, and run set-up again"
            )
    if best != link.resolve():
        link.parent.mkdir(exist_ok=True)
        new = link.with_name("runsc.new")
        new.unlink(missing_ok=True)
        new.symlink_to(best)
        new.replace(link)


def _unpack(store: Path, apt: Apt, version: str, say: Say) -> Path:
    """Unpacks a package and returns its runsc. Newer releases need the helpers beside it."""
    store.mkdir(exist_ok=True)
    final = store / version.replace(":", "_")
    with tempfile.TemporaryDirectory(dir=store) as scratch:
        say(version)
        Path(scratch).chmod(0o755)  # As open as its final place, since it is checked here.
        package, tree = apt.download(f"runsc={version}", Path(scratch)), Path(scratch, "tree")
        run(["dpkg-deb", "--extract", str(package), str(tree)], say, "cannot unpack it")
        program = next(tree.glob("**/bin/runsc"), None)
        if program is None:
            raise HostError("the package holds no runsc")
        _release_of(program)
        shutil.rmtree(final, ignore_errors=True)
        tree.rename(final)
    return final / program.relative_to(tree)


def _release_of(program: Path) -> int:
    """Returns a program's date, or raises `HostError` if workers would refuse the program.

    An undated build counts as older than every release that they accept.
    """
    runsc = identify(program)
    runsc.check_reachable()
    return runsc.release if runsc.dated else OLDEST - 1


def _date(version: str) -> int:
    """Returns the date in a package's version, which is all that compares between sources."""
    found = re.search(r"20\d{6}", version)
    return int(found[0]) if found else 0
