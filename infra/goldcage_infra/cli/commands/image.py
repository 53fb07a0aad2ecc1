"""`image`: building, listing and removing a tenant's images, and this host's."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from goldcage_core.errors import GoldcageError, HostError, ImageNotFound, InvalidAction
from goldcage_infra.cli import tenant_images
from goldcage_infra.cli.commands.common import AsJson, group
from goldcage_infra.host import need_root, need_worker_extra
from goldcage_infra.signals import exit_on_signals
from goldcage_infra.terminal import clock, notice, print_json, print_table, stamp

if TYPE_CHECKING:
    from goldcage_core.objectstore import ObjectStore
    from goldcage_workers.images.store import Image, ImageStore

app = group("Build, list and remove a tenant's images, and this host's.")

Name = Annotated[str, Argument(metavar="NAME", help="What actions call the image.")]
Whose = Annotated[
    str | None, Option(metavar="NAME", help="The tenant whose image it is, if no key says.")
]


@app.command()
def build(
    name: Name,
    packages: Annotated[
        Path | None,
        Argument(
            metavar="[FILE|FOLDER]",
            help="A folder or a Dockerfile, or else a TOML file of apt and pip packages.",
        ),
    ] = None,
    source: Annotated[
        str | None, Option("--from", metavar="REFERENCE", help="An image in a registry.")
    ] = None,
    build_arg: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A value for an ARG.")
    ] = None,
    target: Annotated[str | None, Option(metavar="STAGE", help="The stage to stop at.")] = None,
    profile: Annotated[
        str | None, Option(metavar="NAME", help="The profile that gives RUN its network.")
    ] = None,
    risk: Annotated[str | None, Option(metavar="RISK", help="medium or high.")] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="For the build.")] = None,
    memory_mb: Annotated[int | None, Option(metavar="MIB", help="For each RUN.")] = None,
    cpus: Annotated[float | None, Option(metavar="CORES", help="For each RUN.")] = None,
    disk_mb: Annotated[int | None, Option(metavar="MIB", help="For what RUN writes.")] = None,
    tenant: Whose = None,
    dockerfile: Annotated[
        Path | None,
        Option(help="With a folder, its Dockerfile. Alone, one for Docker to build on this host."),
    ] = None,
    docker_image: Annotated[
        str | None, Option(metavar="IMAGE", help="An image that Docker has or can pull.")
    ] = None,
    nix: Annotated[
        str | None, Option(metavar="TARGET", help="FILE.nix[#NAME], FLAKE#NAME or a store path.")
    ] = None,
    wasm: Annotated[Path | None, Option(metavar="MODULE", help="A WASI module.")] = None,
    files: Annotated[
        Path | None, Option("--with", metavar="FOLDER", help="Files that the module reads.")
    ] = None,
    env: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A variable for the module.")
    ] = None,
    refresh: Annotated[
        bool,
        Option(
            "--refresh", "--no-cache", help="Fetch and build again, though nothing has changed."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Build an image from one source. An image of that name is replaced.

    The fleet builds a folder, a Dockerfile or --from as a tenant's image. The other sources make
    an image of this host's, as root. `coding` and `data` come with Goldcage, and need no source.
    """
    if packages and packages.suffix.lower() != ".toml" and not packages.exists():
        raise GoldcageError(f"there is no file or folder {packages}; correct the path")
    options = {"target": target, "profile": profile, "risk": risk, "timeout": timeout}
    options |= {"memory_mb": memory_mb, "cpus": cpus, "disk_mb": disk_mb}
    if source or (packages and tenant_images.is_dockerfile(packages)):
        extra = dockerfile and not (packages and packages.is_dir())
        if extra or (source and packages) or any((docker_image, nix, wasm, files, env)):
            raise typer.BadParameter("give one of a folder, a Dockerfile and --from, and no other")
        if not all("=" in pair[1:] for pair in build_arg or ()):
            raise typer.BadParameter("write --build-arg as NAME=VALUE")
        arguments = dict(pair.split("=", 1) for pair in build_arg or ())
        how = {"source": source, "build_args": arguments, "cache": not refresh, **options}
        built = tenant_images.build(name, packages, dockerfile, tenant, **how)
        _say_ready(tenant_images.summary(built), as_json)
        return
    for option, value in (options | {"build_arg": build_arg, "tenant": tenant}).items():
        if value is not None:
            flag = option.replace("_", "-")
            raise typer.BadParameter(f"--{flag} needs a folder, a Dockerfile or --from")
    if not any((packages, dockerfile, docker_image, nix, wasm)):
        need_worker_extra("building an image")
        from goldcage_infra.images.recipe import shipped

        packages = shipped().get(name)
    if sum(map(bool, (packages, dockerfile, docker_image, nix, wasm))) != 1:
        raise typer.BadParameter(
            "give the image's name and one of FILE, FOLDER, --from, --dockerfile, --docker-image, "
            "--nix and --wasm"
        )
    if (files or env) and not wasm:
        raise typer.BadParameter("--with and --env need --wasm")
    if not all("=" in pair[1:] for pair in env or ()):
        raise typer.BadParameter("write --env as NAME=VALUE")
    need_worker_extra("building an image")
    store = _store_to_change("image build", name)
    if packages:
        from goldcage_infra.images.packages import build

        image = build(store, name, packages, refresh=refresh)
    elif dockerfile:
        from goldcage_infra.images.from_docker import from_dockerfile

        image = from_dockerfile(store, name, dockerfile, refresh=refresh)
    elif docker_image:
        from goldcage_infra.images.from_docker import from_image

        image = from_image(store, name, docker_image, refresh=refresh)
    elif nix:
        from goldcage_infra.images import from_nix

        image = from_nix.build(store, name, nix)
    elif wasm:
        from goldcage_infra.images.wasm_modules import register

        variables = dict(pair.split("=", 1) for pair in env or ())
        image = register(store, name, wasm, files, env=variables)
    store.prune()
    _announce(name)
    _say_ready(_summary(image), as_json)


@app.command("list")
def list_images(tenant: Whose = None, as_json: AsJson = False) -> None:
    """List this host's images, and then the tenant's. Exits with 1 if one cannot be read."""
    store, images, own, damaged = _store(), [], [], False
    names = [] if tenant else store.names()
    try:
        own = tenant_images.listed(tenant) if tenant or tenant_images.has_fleet() else []
    except GoldcageError as error:
        if not names:
            raise
        notice(f"the tenant's images are left out: {error}")
    for name in names:
        try:
            images.append(store.get(name))
        except HostError as error:
            notice(error)
            damaged = True
    if as_json:
        print_json([*map(_summary, images), *map(tenant_images.summary, own)])
        raise typer.Exit(damaged)
    rows = [
        (
            *(each.name, each.kind, each.digest[:12], clock(_built(each))),
            *(each.origin.get("source"), each.user, each.workdir),
        )
        for each in images
    ]
    print_table(
        ("name", "kind", "digest", "built", "source", "user", "workdir"),
        [*rows, *map(tenant_images.row, own)],
    )
    raise typer.Exit(damaged)


@app.command()
def inspect(name: Name, tenant: Whose = None, as_json: AsJson = False) -> None:
    """Show an image's digest, origin, size and environment."""
    if _is_a_tenants(name, tenant, of_host=True):
        own = tenant_images.find(name, tenant)
        print_json(tenant_images.summary(own)) if as_json else tenant_images.print_details(own)
        return
    image = _store().get(name)
    details = _summary(image)
    size = _size(image.rootfs) if os.access(image.rootfs, os.R_OK) else None
    details.update(bytes=size, path=str(image.rootfs))
    if as_json:
        print_json(details | {"env": dict(image.env)})
        return
    details |= details.pop("origin")
    details |= {"built": clock(_built(image)), "bytes": size and f"{size:,}"}
    print_table((), [*details.items(), *(("env", "=".join(pair)) for pair in image.env)])


@app.command()
def remove(name: Name, tenant: Whose = None, as_json: AsJson = False) -> None:
    """Remove an image. Its files stay for as long as a worker is using them."""
    if _is_a_tenants(name, tenant, of_host=os.geteuid() == 0):
        tenant_images.remove(name, tenant, as_json)
        return
    store = _store_to_change("image remove", name)
    store.remove(name)
    _report(*store.prune(), as_json)


@app.command()
def push(name: Name, as_json: AsJson = False) -> None:
    """Put an image in the store, from which workers pull it when a job needs it."""
    need_worker_extra("pushing an image")
    from goldcage_workers.images import pushed

    objects, image = _objects(), _store_to_change("image push", name).get(name)
    pushed.push(objects, image)
    _announce(name)
    if as_json:
        print_json(_summary(image))
    else:
        print(f"Image {name} is in {objects.address}: {image.digest}")


@app.command()
def withdraw(name: Name) -> None:
    """Take a pushed image out of the store, with its earlier versions."""
    from goldcage_workers.images import pushed

    pushed.withdraw(_objects(), name)


@app.command()
def prune(as_json: AsJson = False) -> None:
    """Delete the files of removed and replaced images that are no longer in use."""
    need_root("image prune")
    _report(*_store().prune(), as_json)


def _is_a_tenants(name: str, tenant: str | None, *, of_host: bool) -> bool:
    """Says which image a name means. With `of_host`, this host's own comes first."""
    if tenant:
        return True
    if of_host and name in _store().names():
        return False
    if not tenant_images.has_fleet():
        return False
    with suppress(ImageNotFound, InvalidAction):
        return bool(tenant_images.find(name, None))
    return not _store().names()  # The host's refusal can name a near one.


def _say_ready(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(summary)
    else:
        print(f"Image {summary['name']} is ready: {summary['digest']}")


def _objects() -> "ObjectStore":
    from goldcage_core.config.settings import Settings
    from goldcage_core.objectstore import open_store

    # An embedded fleet's own store is not for images, as that fleet has this host's.
    if not ((settings := Settings.load()).store and (objects := open_store(settings))):
        raise HostError("there is no store; set GOLDCAGE_STORE to s3://BUCKET/PREFIX or a folder")
    return objects


def _store() -> "ImageStore":
    from goldcage_core.config.settings import Settings
    from goldcage_workers.images.store import ImageStore

    return ImageStore(Settings.load().home)


def _store_to_change(command: str, name: str) -> "ImageStore":
    from goldcage_workers.images.store import BASE, check_name

    check_name(name)
    if name == BASE:
        raise HostError("sandboxes need the base image; only `goldcage setup --refresh` changes it")
    need_root(command)
    exit_on_signals()
    # The sandbox's user must be able to read what is built, whatever the operator's umask.
    os.umask(0o022)
    return _store()


def _report(deleted: list[str], in_use: list[str], as_json: bool) -> None:
    if as_json:
        print_json({"deleted": deleted, "in_use": in_use})
        return
    rows = [(digest[:12], "deleted") for digest in deleted]
    rows += [(digest[:12], "in use; `goldcage image prune` deletes it later") for digest in in_use]
    print_table((), rows)


def _announce(name: str) -> None:
    """Tells the fleet of an image, so that an action may name it before a worker notices it."""
    from goldcage_core.config.discovery import find_url
    from goldcage_core.config.settings import Settings

    try:
        if find_url(settings := Settings.load(redis_patience=0)):
            from goldcage_core.ledger import Ledger

            with Ledger(settings) as ledger:
                ledger.admin.announce_image(name)
    except GoldcageError as error:
        notice(f"the image is built, but the fleet was not told: {error}")


def _summary(image: "Image") -> dict[str, Any]:
    return {
        "name": image.name,
        "kind": image.kind,
        "digest": image.digest,
        "built": stamp(_built(image)),
        "user": image.user,
        "workdir": image.workdir,
        "origin": {name: text for name, text in image.origin.items() if text and name != "key"},
    }


def _built(image: "Image") -> datetime:
    return datetime.fromtimestamp(image.built, UTC)


def _size(root: Path) -> int:
    files = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
    return sum({info.st_ino: info.st_size for info in map(os.lstat, files)}.values())
