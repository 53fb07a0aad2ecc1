"""Runs apt with package lists of its own, so that the host's sources are never changed."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from goldcage_core.errors import HostError
from goldcage_infra.setup.progress import Say, complaint, run, step
from goldcage_infra.terminal import notice

# Packages' scripts find the stand-ins first. Unlike a policy-rc.d, that leaves nothing to undo.
_NO_SERVICES = (
    f"-oDPkg::Path={Path(__file__).with_name('no_services')}:/usr/sbin:/usr/bin:/sbin:/bin"
)


class Source(NamedTuple):
    """One suite of a package archive."""

    uri: str
    suite: str
    codename: str

    @property
    def line(self) -> str:
        return f"deb {self.uri} {self.suite} main\n"


def install_missing(packages: Iterable[str]) -> None:
    if missing := _missing(packages):
        with private_apt() as apt:
            apt.install(missing)


@contextmanager
def private_apt() -> Iterator["Apt"]:
    """Gives an up-to-date view of the host's sources and of their backports."""
    if not shutil.which("apt-get"):
        raise HostError("set-up needs apt; see docs/setup.md for other kinds of Linux")
    with tempfile.TemporaryDirectory(prefix="goldcage-apt-") as folder:
        apt = Apt(Path(folder))
        with step("Reading the package lists") as say:
            apt.update(say)
        yield apt


class Apt:
    """The host's apt, with its lists and cache in a folder of ours."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sources = folder / "sources"
        # apt downloads as an unprivileged user.
        folder.chmod(0o755)
        for part in ("sources", "lists/partial", "cache/archives/partial"):
            (folder / part).mkdir(parents=True)
        self._options = [
            f"-oDir::Etc::sourcelist={os.devnull}",
            f"-oDir::Etc::sourceparts={self._sources}",
            f"-oDir::State::lists={folder / 'lists'}",
            f"-oDir::Cache={folder / 'cache'}",
            "-oAcquire::Languages=none",
            "-oAcquire::Retries=1",
            "-oAcquire::http::Timeout=30",
            "-oDPkg::Lock::Timeout=300",
        ]

    def update(self, say: Say) -> None:
        """Takes in each of the host's sources that works. Those that do not are left out."""
        for number, path in enumerate(_host_source_files()):
            link = self._sources / f"{number:03}{path.suffix}"
            link.symlink_to(path)
            if fault := self._drop_if_broken(link):
                notice(f"skipping {path}: {fault.replace(str(link), path.name)}")
        self._fetch_lists(say)
        listed = self._ask("apt-get", "indextargets", "--format=$(CODENAME)", "Trusted: yes").stdout
        for source in self.debian_sources():
            backports = source._replace(suite=f"{source.codename}-backports")
            if "-" not in source.codename and backports.suite not in listed.split():
                path = self._sources / "backports.list"
                path.touch(0o600)  # The address may hold a password.
                path.write_text(backports.line)
                if not self._drop_if_broken(path):
                    self._fetch_lists(say)
                return

    def debian_sources(self) -> list[Source]:
        """Lists the sources that are Debian's own, signed, and could be reached."""
        listing = self._ask(
            "apt-get",
            "indextargets",
            "--format=$(REPO_URI) $(RELEASE) $(CODENAME)",
            *("Origin: Debian", "Trusted: yes", "Identifier: Packages", "Component: main"),
        )
        rows = (line.split() for line in listing.stdout.splitlines())
        return list(dict.fromkeys(Source(*row) for row in rows if len(row) == 3))

    def versions(self, package: str) -> list[str]:
        rows = (
            line.split("|")
            for line in self._ask("apt-cache", "madison", package).stdout.splitlines()
        )
        found = (row[1].strip() for row in rows if row[-1].endswith("Packages"))
        return list(dict.fromkeys(found))

    def download(self, package: str, folder: Path) -> Path:
        """Fetches `package` or `package=version` into `folder`, and installs nothing."""
        with tempfile.TemporaryDirectory(dir=self._folder) as empty:
            with suppress(LookupError):
                shutil.chown(empty, "_apt")
            done = self._ask("apt-get", "download", package, cwd=empty)
            if done.returncode or len(files := list(Path(empty).glob("*.deb"))) != 1:
                raise HostError(f"cannot download {package}: {complaint(done.stderr)}")
            return Path(shutil.copy(files[0], folder))

    def install(self, packages: Iterable[str]) -> None:
        """Installs those that are missing, and neither starts nor enables their services."""
        if missing := _missing(packages):
            names = ", ".join(missing)
            argv = ["apt-get", *self._options, _NO_SERVICES, "install", "-y", "--no-remove"]
            with step(f"Installing {names}") as say:
                run([*argv, "--no-install-recommends", *missing], say, f"cannot install {names}")

    def _drop_if_broken(self, path: Path) -> str | None:
        """Removes a source that would stop apt altogether, and returns what is wrong with it."""
        check = self._ask("apt-get", "indextargets", "--no-release-info")
        if not check.returncode:
            return None
        path.unlink()
        return complaint(check.stderr)

    def _fetch_lists(self, say: Say) -> None:
        try:
            # The host's hooks would act on the host's lists, which have not changed.
            hooks = self._folder / "no-hooks.conf"
            hooks.write_text("#clear APT::Update;\n")
            argv = ["apt-get", "-c", str(hooks), *self._options, "update", "--error-on=any"]
            run(argv, say, "going on without a package source")
        except HostError as error:
            notice(error)

    def _ask(
        self, program: str, *arguments: str, cwd: str | None = None
    ) -> subprocess.CompletedProcess[str]:
        return _capture([program, *self._options, *arguments], cwd)


def network_configuration() -> str:
    """Returns how the host's apt reaches its sources: proxies, certificates and passwords."""
    lines = _capture(["apt-config", "dump", "Acquire"]).stdout.splitlines()
    wanted = ("acquire::http", "acquire::check-", "acquire::force", "acquire::retries")
    kept = [line for line in lines if line.lower().startswith(wanted)]
    kept += [f'Dir::Etc::{name} "{_host_path(name)}";' for name in ("netrc", "netrcparts")]
    return "\n".join(kept) + "\n"


def _host_source_files() -> list[Path]:
    parts = _host_path("sourceparts")
    files = [_host_path("sourcelist"), *sorted([*parts.glob("*.list"), *parts.glob("*.sources")])]
    return [path for path in files if path.is_file()]


def _host_path(name: str) -> Path:
    assignment = _capture(["apt-config", "shell", "value", f"Dir::Etc::{name}/f"]).stdout
    return Path("".join(shlex.split(assignment)).removeprefix("value=") or os.devnull)


def _missing(packages: Iterable[str]) -> list[str]:
    def present(package: str) -> bool:
        query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", package]
        return "installed" in _capture(query).stdout.split()

    return [package for package in packages if not present(package)]


def _capture(argv: list[str], cwd: str | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        cwd=cwd,
        env=os.environ | {"LC_ALL": "C.UTF-8"},
    )
