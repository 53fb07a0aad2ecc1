"""Makes an image from a Dockerfile, or from an image that Docker has or can pull."""

import io
import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from goldcage_core.contract.result import Pieces
from goldcage_core.errors import ConfigError, HostError
from goldcage_core.explain import quote
from goldcage_infra.setup.progress import ProgramFailed, Say, complaint, keeping_log, step
from goldcage_workers.images.files import DEFAULT_PATH, discard, furnish
from goldcage_workers.images.store import Image, ImageStore
from goldcage_workers.images.unpack import unpack
from goldcage_workers.runtimes.docker.daemon import DockerSettings

_METHOD_VERSION = 2
"""Raise it when the same Docker image should give other files."""
_PATIENCE = 3600
"""Seconds that Docker may be silent, as it is during a long step of a build."""
_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}


def from_dockerfile(store: ImageStore, name: str, path: Path, *, refresh: bool = False) -> Image:
    """Builds a Dockerfile with Docker, and installs the result as an image.

    `path` is the file, or a folder with a `Dockerfile`. Its folder is the build's context.
    """
    path = path / "Dockerfile" if path.is_dir() else path
    if not path.is_file():
        raise ConfigError(f"{path} is not a file; name a Dockerfile or its folder")
    with keeping_log(store.log_of(name)), _daemon() as api:
        with step("Building with Docker") as say:
            events = api.build(
                path=str(path.parent.absolute()),
                dockerfile=path.name,
                nocache=refresh,
                rm=True,
                forcerm=True,
                decode=True,
            )
            built = _follow(events, say, f"cannot build {path}")
        return _copy(api, store, name, built, {"from": "dockerfile", "source": path.name})


def from_image(store: ImageStore, name: str, reference: str, *, refresh: bool = False) -> Image:
    with keeping_log(store.log_of(name)), _daemon() as api:
        from docker.errors import NotFound

        found = None
        with suppress(NotFound):
            found = api.inspect_image(reference)
        # One that was never in a registry cannot be pulled again.
        if not found or (refresh and found.get("RepoDigests")):
            with step("Pulling with Docker") as say:
                events = api.pull(reference, stream=True, decode=True)
                _follow(events, say, f"cannot pull {quote(reference)}")
        return _copy(api, store, name, reference, {"from": "docker", "source": reference})


@contextmanager
def _daemon() -> Iterator[Any]:
    try:
        import docker
        from requests import ConnectionError, Timeout
    except ImportError:
        raise HostError("this needs the `docker` extra; install Goldcage with [docker]") from None

    environment = dict(os.environ)
    if host := DockerSettings.load().host:
        environment["DOCKER_HOST"] = host
    try:
        client = docker.from_env(timeout=_PATIENCE, environment=environment)
    except docker.errors.DockerException:
        raise HostError("cannot reach Docker; start it, or set DOCKER_HOST") from None
    try:
        with closing(client):
            yield client.api
    except docker.errors.APIError as error:
        raise HostError(f"Docker refused: {complaint(str(error.explanation))}") from None
    except (docker.errors.DockerException, ConnectionError, Timeout) as error:
        raise HostError(f"Docker failed: {complaint(str(error))}") from None


def _follow(events: Iterable[dict[str, Any]], say: Say, failure: str) -> str:
    """Shows a build or a pull as it goes. Returns the id of what was built."""
    built, output, this_step = "", list[str](), list[str]()
    for event in events:
        if "error" in event:
            after = f" (after {quote(complaint(''.join(this_step)), 200)})" if this_step else ""
            message = f"{failure}: {complaint(event['error'])}{after}"
            raise ProgramFailed(message, "".join([*output, event["error"], "\n"]))
        output.append(event.get("stream", ""))
        built = event.get("aux", {}).get("ID", built)
        text = (event.get("stream") or event.get("status") or "").strip()
        if text and not text.startswith(("--->", "Removing intermediate")):
            say(text)
            this_step = [] if text.startswith("Step ") else this_step
            this_step.append(f"{text}\n")
    return built


def _copy(api: Any, store: ImageStore, name: str, reference: str, origin: dict[str, str]) -> Image:
    details = api.inspect_image(reference)
    ours = f"linux/{_MACHINES.get(platform.machine(), platform.machine())}"
    if (theirs := f"{details.get('Os')}/{details.get('Architecture')}") != ours:
        raise HostError(f"{quote(reference)} is for {quote(theirs)}; use an image for {ours}")
    origin = origin | {"key": f"{_METHOD_VERSION}-{details['Id']}"}
    if image := store.reuse(name, origin["key"]):
        return image
    config = details.get("Config") or {}
    settings = config.get("Env") or []
    env = {"PATH": DEFAULT_PATH} | dict(each.split("=", 1) for each in settings if "=" in each[1:])

    with step("Copying the image out of Docker"), store.staging() as folder:
        rootfs = folder / "rootfs"
        # It is never started. Exporting it has Docker flatten the layers.
        container = api.create_container(details["Id"], ["none"], network_disabled=True)
        try:
            unpack(io.BufferedReader(Pieces(filter(None, api.export(container)))), rootfs)
        finally:
            api.remove_container(container, v=True, force=True)
        discard(rootfs / ".dockerenv")
        furnish(rootfs)
        user, workdir = config.get("User"), config.get("WorkingDir")
        return store.install(name, rootfs, env, origin=origin, user=user, workdir=workdir)
