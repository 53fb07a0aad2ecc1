"""Makes every call to the Docker daemon. Whatever goes wrong comes out as a `HostError`."""

import io
import os
import shutil
import socket
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from goldcage_core.config.settings import Section, Settings
from goldcage_core.errors import HostError
from goldcage_core.explain import quote
from goldcage_workers.agent_link.channel import printable
from goldcage_workers.runtimes.gvisor import runsc
from goldcage_workers.runtimes.host.loop_disk import PATH

LABEL = "goldcage.cell.v1"
"""The label on each container, whose value is its enclosure's folder. Docker stores the name."""
SHELL_IMAGE = "goldcage-empty:1"
"""The containers' image, which has only links into /usr. Our images are mounted, not copied."""

_PATIENCE = 120
_ADVISED = {
    "--directfs=false": "gVisor's kernel keeps capabilities on the host",
    "--file-access-mounts=exclusive": "files are slower",
}


class DockerSettings(Section):
    """The `[docker]` settings."""

    table = "docker"

    host: str | None = None
    """The daemon's socket. Unset, it is DOCKER_HOST, or else the usual one."""
    runtime: str = "runsc"
    """The name that Docker knows gVisor by."""


class Daemon:
    """A client of this host's Docker daemon."""

    def __init__(self) -> None:
        chosen = DockerSettings.load()
        self.runtime = chosen.runtime
        self.url = chosen.host or os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"

    @cached_property
    def _api(self) -> Any:
        try:
            import docker
        except ImportError:
            raise HostError("the Docker SDK is missing; install goldcage[docker]") from None
        if not self.url.startswith("unix://"):
            raise HostError(
                "Docker must be on this host, as sandboxes mount its files; "
                f"set {DockerSettings.variable('host')} to unix:///PATH"
            )
        try:
            return docker.APIClient(self.url, version="auto", timeout=_PATIENCE, max_pool_size=64)
        except docker.errors.DockerException:
            raise self._silent() from None

    def check(self) -> list[str]:
        with self._asking() as api:
            runtimes = api.info().get("Runtimes") or {}
        if self.runtime not in runtimes:
            raise HostError(
                f"Docker has no runtime {quote(self.runtime)}; run `runsc install` and reload "
                f"Docker, or set {DockerSettings.variable('runtime')} to its name for gVisor"
            )
        # A runtime that is a containerd shim has no path. Each container is verified anyway.
        if not (path := runtimes[self.runtime].get("path")):
            return []
        given = runtimes[self.runtime].get("runtimeArgs") or []
        # A bare name may be on the daemon's PATH only.
        if program := shutil.which(path, path=PATH):
            _check_runsc(self.runtime, Path(program), given)
        return [
            f"without {flag}, {why}; add it to the runtimeArgs of {self.runtime!r} in daemon.json"
            for flag, why in _ADVISED.items()
            if flag not in given
        ]

    def pid(self) -> int:
        """Returns the process that listens on the daemon's socket."""
        with self._asking(), socket.socket(socket.AF_UNIX) as probe:
            probe.connect(self.url.removeprefix("unix://"))
            return probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)

    def create(
        self, enclosure: Path, argv: list[str], env: dict[str, str], host_config: dict[str, Any]
    ) -> str:
        config = {
            "Image": SHELL_IMAGE,
            "Cmd": argv,
            "Env": [f"{name}={value}" for name, value in env.items()],
            "Hostname": "sandbox",
            "Labels": {LABEL: str(enclosure)},
            **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout"), True),
            "HostConfig": host_config | {"Runtime": self.runtime},
        }
        with self._asking() as api:
            if not api.images(SHELL_IMAGE, quiet=True):
                api.import_image_from_data(_links(), *SHELL_IMAGE.split(":"))
            return str(api.create_container_from_config(config, f"goldcage-{enclosure.name}")["Id"])

    def attach(self, container: str) -> socket.socket:
        with self._asking() as api:
            wanted = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
            attached = api.attach_socket(container, wanted)
        try:
            return socket.socket(fileno=os.dup(attached.fileno()))
        finally:
            attached._response.close()

    def start(self, container: str) -> None:
        with self._asking() as api:
            api.start(container)

    def remove(self, container: str) -> None:
        """Tries once to remove a container. One that stays has a label, for a later sweep."""
        with suppress(HostError), self._asking() as api:
            try:
                api.remove_container(container, v=True, force=True)
            except OSError as error:
                if getattr(error, "status_code", None) == 409:  # It is removing itself.
                    api.wait(container, timeout=_PATIENCE, condition="removed")

    def orphans(self, under: Path) -> list[str]:
        """Lists the containers whose enclosures were in this folder, and are gone."""
        with self._asking() as api:
            listed = api.containers(all=True, filters={"label": LABEL})
        enclosures = {one["Id"]: Path(one["Labels"][LABEL]) for one in listed}
        return [
            id
            for id, enclosure in enclosures.items()
            if under in enclosure.parents and not enclosure.exists()
        ]

    def close(self) -> None:
        if "_api" in vars(self):
            self._api.close()

    @contextmanager
    def _asking(self) -> Iterator[Any]:
        try:
            yield self._api
        except OSError as error:  # As all of the SDK's errors over HTTP are.
            if said := getattr(error, "explanation", None):
                raise HostError(f"Docker said: {printable(str(said).encode()[:400])}") from None
            raise self._silent() from None

    def _silent(self) -> HostError:
        variable = DockerSettings.variable("host")
        return HostError(f"Docker does not answer at {self.url}; start it, or set {variable}")


def _check_runsc(runtime: str, program: Path, flags: list[str]) -> None:
    try:
        found = runsc.identify(program)
    except HostError as error:
        raise HostError(
            f"Docker's runtime {runtime!r} cannot be used, as {error}; run `sudo goldcage setup` "
            f"and give that runtime the path {Settings.load().home}/bin/runsc in daemon.json, "
            f"or set {DockerSettings.variable('runtime')} to another"
        ) from None
    if "--directfs=false" in flags:  # Only then does gVisor's kernel start as nobody.
        found.check_reachable()


def _links() -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in ("bin", "lib", "lib64"):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, f"usr/{name}"
            tar.addfile(link)
    return archive.getvalue()
