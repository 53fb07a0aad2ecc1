"""`image`: building, listing and removing this host's images."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from goldcage_core.errors import GoldcageError, HostError
from goldcage_infra.cli.commands.common import AsJson, group
from goldcage_infra.host import need_root, need_worker_extra
from goldcage_infra.signals import exit_on_signals
from goldcage_infra.terminal import clock, notice, print_json, print_table, stamp

if TYPE_CHECKING:
    from goldcage_core.objectstore import ObjectStore
    from goldcage_workers.images.store import Image, ImageStore

app = group("Build, list and remove this host's images.")

Name = Annotated[str, Argument(metavar="NAME", help="What actions call the image.")]


@app.command()
def build(
    name: Name,
    packages: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A TOML file of apt and pip packages.")
    ] = None,
    dockerfile: Annotated[Path | None, Option(help="A Dockerfile, or its folder.")] = None,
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
        bool, Option("--refresh", help="Fetch and build again, though nothing has changed.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Build an image from one source. An image of that name is replaced."""
    if sum(map(bool, (packages, dockerfile, docker_image, nix, wasm))) != 1:
        raise typer.BadParameter(
            "give the image's name and one of FILE, --dockerfile, --docker-image, --nix and --wasm"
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
    if as_json:
        print_json(_summary(image))
    else:
        print(f"Image {name} is ready: {image.digest}")


@app.command("list")
def list_images(as_json: AsJson = False) -> None:
    """List the images. Exits with 1 if one cannot be read."""
    store, images, damaged = _store(), [], False
    for name in store.names():
        try:
            images.append(store.get(name))
        except HostError as error:
            notice(error)
            damaged = True
    if as_json:
        print_json([_summary(image) for image in images])
        raise typer.Exit(damaged)
    rows = [
        (each.name, each.kind, each.digest[:12], clock(_built(each)), each.origin.get("source"))
        for each in images
    ]
    print_table(("name", "kind", "digest", "built", "source"), rows)
    raise typer.Exit(damaged)


@app.command()
def inspect(name: Name, as_json: AsJson = False) -> None:
    """Show an image's digest, origin, size and environment."""
    image = _store().get(name)
    details = _summary(image)
    details.update(bytes=_size(image.rootfs), path=str(image.rootfs))
    if as_json:
        print_json(details | {"env": dict(image.env)})
        return
    details |= details.pop("origin")
    details |= {"built": clock(_built(image)), "bytes": f"{details['bytes']:,}"}
    print_table((), [*details.items(), *(("env", "=".join(pair)) for pair in image.env)])


@app.command()
def remove(name: Name, as_json: AsJson = False) -> None:
    """Remove an image. Its files stay for as long as a worker is using them."""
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
        "origin": {name: text for name, text in image.origin.items() if text and name != "key"},
    }


def _built(image: "Image") -> datetime:
    return datetime.fromtimestamp(image.built, UTC)


def _size(root: Path) -> int:
    files = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
    return sum({info.st_ino: info.st_size for info in map(os.lstat, files)}.values())
