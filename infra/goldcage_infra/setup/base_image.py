"""Builds the base image from Debian's packages, with mmdebstrap."""

import hashlib
import platform
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_infra.host import tethered
from goldcage_infra.setup.apt import Apt, network_configuration
from goldcage_infra.setup.progress import Say, keeping_log, run, step
from goldcage_workers.images.files import DEFAULT_PATH, discard
from goldcage_workers.images.store import BASE, Image, ImageStore

# On top of Debian's essential set, which has bash, coreutils, findutils, grep, sed and tar.
# Python's wheels take libstdc++ for granted.
PACKAGES = (
    "apt bc bzip2 ca-certificates curl debian-archive-keyring file jq libstdc++6 mawk netbase "
    "passwd patch procps python-is-python3 python3 python3-pip python3-venv tzdata unzip "
    "xz-utils zip"
)
ENVIRONMENT = {
    "PATH": DEFAULT_PATH,
    "LANG": "C.UTF-8",
}
_DEFAULT_RELEASE = "bookworm"
_FINISH = Path(__file__).with_name("finish_base.sh")
_MERGED_USR = "/usr/share/mmdebstrap/hooks/merged-usr"
"""Without these hooks, Debian 12 merges /usr with a script that brings in 50 MB of Perl."""
_RECIPE = "etc/goldcage-recipe"
# They stay in the image, and so hold for what a sandbox installs too.
_DPKG_OPTIONS = (
    # A sandbox is thrown away, so pip may change its Python and dpkg need not wait for its disk.
    "path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED",
    "force-unsafe-io",
    # Every Python would run this as it starts. setuptools does the same when it is imported.
    "path-exclude=/usr/lib/python3/dist-packages/distutils-precedence.pth",
)
_NO_SERVICES = "usr/sbin/policy-rc.d"
_FILES = {
    # mmdebstrap fills these three from the host.
    "etc/hostname": "sandbox\n",
    "etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "etc/resolv.conf": "",
    _NO_SERVICES: "#!/bin/sh\n# Installing a package starts no service.\nexit 101\n",
    "etc/apt/apt.conf.d/10small": (
        "// What apt keeps is counted in the sandbox's disk.\n"
        'Acquire::GzipIndexes "true";\n'
        'Acquire::Languages "none";\n'
        'APT::Keep-Downloaded-Packages "false";\n'
        'Dir::Cache::pkgcache "";\n'
        'Dir::Cache::srcpkgcache "";\n'
    ),
}
_REMOVED = (
    *("dev/*", "run/*", "tmp/*"),
    *("etc/apt/sources.list", "etc/apt/sources.list.d/*", "etc/apt/apt.conf.d/*mmdebstrap"),
)
_EMPTIED = ("var/cache/apt", "var/lib/apt/lists", "var/log")
"""Of files only. Programs such as apt and nginx fail without their folders."""


def current(store: ImageStore) -> bool:
    """Whether the store has a base image made as this version of Goldcage would make it."""
    try:
        return (store.get(BASE).rootfs / _RECIPE).read_text() == _recipe()
    except (HostError, OSError):
        return False


def build(store: ImageStore, apt: Apt) -> Image:
    with (
        keeping_log(store.log_of(BASE)),
        step("Building the base image") as say,
        store.staging() as folder,
    ):
        rootfs = bootstrap(folder, apt, say, "cannot build the base image")
        say("hashing and installing")
        return store.install(BASE, rootfs, ENVIRONMENT)


def bootstrap(folder: Path, apt: Apt, say: Say, failure: str, extra: Sequence[str] = ()) -> Path:
    """Lays out the base image's files under `folder`, with `extra` packages."""
    rootfs = folder / "rootfs"
    (folder / "apt.conf").write_text(network_configuration())
    release, sources = _sources(apt, folder / "sources.list")
    argv = [
        *("mmdebstrap", "--mode=root", "--variant=essential", "--format=directory"),
        "--verbose",
        *([f"--hook-dir={_MERGED_USR}"] if release == "bookworm" else []),
        f"--include={' '.join([PACKAGES, *extra])}",
        f"--aptopt={folder / 'apt.conf'}",
        *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS),
        f'--customize-hook=chroot "$1" sh < {shlex.quote(str(_FINISH))}',
        *(release, str(rootfs), *sources),
    ]
    run(tethered([*_contained(), *argv], "KILL"), say, failure)
    _forget_host(rootfs)
    (rootfs / _RECIPE).write_text(_recipe())
    return rootfs


def _sources(apt: Apt, path: Path) -> tuple[str, list[str]]:
    """Returns the host's Debian release and mirrors. Other systems get mmdebstrap's default."""
    host = platform.freedesktop_os_release()
    release = host.get("VERSION_CODENAME", "")
    suites = (release, f"{release}-updates", f"{release}-security")
    usable = [source for source in apt.debian_sources() if source.codename in suites]
    if any(source.codename == release for source in usable):
        path.write_text("".join(source.line for source in usable))
        return release, [str(path)]
    if host["ID"] == "debian":
        raise HostError(
            f"cannot build the base image: no source of Debian {release} can be reached; "
            "mend the host's apt sources until `apt-get update` works, and run set-up again"
        )
    return _DEFAULT_RELEASE, []


def _contained() -> list[str]:
    """Returns a prefix under which a build's mounts and processes end with it, however it ends."""
    prefix = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    # Where this is not allowed, as in most containers, mmdebstrap cannot mount anything either.
    return [] if subprocess.run([*prefix, "true"], capture_output=True).returncode else prefix


def _forget_host(rootfs: Path) -> None:
    for pattern in _REMOVED:
        for entry in list(rootfs.glob(pattern)):
            discard(entry)
    for name in _EMPTIED:
        for entry in list((rootfs / name).rglob("*")):
            if entry.is_symlink() or not entry.is_dir():
                entry.unlink()
    for name, text in _FILES.items():
        (rootfs / name).unlink(missing_ok=True)
        (rootfs / name).write_text(text)
    (rootfs / _NO_SERVICES).chmod(0o755)


def _recipe() -> str:
    parts = (PACKAGES, ENVIRONMENT, _MERGED_USR, _DPKG_OPTIONS, _FILES, _REMOVED, _EMPTIED, _FINISH.read_text())
    return hashlib.sha256(repr(parts).encode()).hexdigest() + "\n"
