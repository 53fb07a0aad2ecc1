"""Links `$GOLDCAGE_HOME/bin/runsc` to the newest runsc that this host has or can get."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_infra.setup.apt import Apt
from goldcage_infra.setup.progress import Say, run, step
from goldcage_infra.terminal import notice


def installed(home: Path) -> bool:
    return _release_of(home / "bin" / "runsc") is not None


def install(home: Path, apt: Apt) -> None:
    link = home.absolute() / "bin" / "runsc"
    present = [link, *map(Path, filter(None, [shutil.which("runsc")]))]
    working = {path.resolve(): date for path in present if (date := _release_of(path)) is not None}
    best = max(working, key=working.__getitem__, default=None)
    with step("Finding the newest runsc") as say:
        for version in sorted(apt.versions("runsc"), key=_date, reverse=True):
            if best and working[best] >= _date(version):
                break
            try:
                best = _unpack(home.absolute() / "runsc", apt, version, say)
                break
            except HostError as error:
                notice(f"passing over runsc {version}: {error}")
        if best is None:
            raise HostError(
                "no package source offers a runsc that works here; check that `apt-get update` "
                "works, or put gVisor's runsc on PATH, and run set-up again"
            )
    if best != link.resolve():
        link.parent.mkdir(exist_ok=True)
        new = link.with_name("runsc.new")
        new.unlink(missing_ok=True)
        new.symlink_to(best)
        new.replace(link)


def _unpack(store: Path, apt: Apt, version: str, say: Say) -> Path:
    """Keeps the whole package, since newer releases look for helpers beside the program."""
    store.mkdir(exist_ok=True)
    final = store / version.replace(":", "_")
    with tempfile.TemporaryDirectory(dir=store) as scratch:
        say(version)
        package, tree = apt.download(f"runsc={version}", Path(scratch)), Path(scratch, "tree")
        run(["dpkg-deb", "--extract", str(package), str(tree)], say, "cannot unpack it")
        program = next(tree.glob("**/bin/runsc"), None)
        if program is None or _release_of(program) is None:
            raise HostError("it does not run on this host")
        shutil.rmtree(final, ignore_errors=True)
        tree.rename(final)
    return final / program.relative_to(tree)


def _release_of(program: Path) -> int | None:
    """The date of the release, or None if the program does not run."""
    try:
        done = subprocess.run([program, "--version"], capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return _date(done.stdout.decode(errors="replace"))


def _date(version: str) -> int:
    """Debian writes 0.0~20240729.0 and gVisor release-20240729.0: only the date compares."""
    found = re.search(r"20\d{6}", version)
    return int(found[0]) if found else 0
