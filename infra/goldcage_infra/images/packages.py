"""An image that is the base image plus apt and pip packages.

The host fetches everything, with its own configuration, and none of that enters the image.
"""

import hashlib
import importlib.util
import shutil
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_infra.host import tethered
from goldcage_infra.images.recipe import Recipe
from goldcage_infra.setup import base_image
from goldcage_infra.setup.apt import private_apt
from goldcage_infra.setup.progress import Say, run, step
from goldcage_workers.images import elf
from goldcage_workers.images.files import discard, furnish, inside
from goldcage_workers.images.store import BASE, Image, ImageStore

_METHOD_VERSION = 1
"""Raise it when the same recipe should give other files."""
_PYTHON = "/usr/bin/python3"
_PIP = ("-B", "-s", "-P", "-m", "pip", "--no-input", "--disable-pip-version-check")
_WORKBENCH = "/tmp/pip"
# What packages write about the machine that they were installed on.
_IDENTITY = (
    *("etc/machine-id", "etc/mailname", "var/lib/dbus/machine-id", "etc/ssh/ssh_host_*"),
    *("etc/ssl/*/ssl-cert-snakeoil.*", "var/cache/ldconfig/aux-cache"),
)


def build(store: ImageStore, name: str, path: Path, *, refresh: bool = False) -> Image:
    recipe, base = Recipe.load(path), store.get(BASE)
    inputs = repr((_METHOD_VERSION, base.digest, recipe.apt, recipe.pip, recipe.env))
    key = hashlib.sha256(inputs.encode()).hexdigest()
    if not refresh and (image := store.reuse(name, key)):
        return image

    with store.staging() as folder:
        rootfs = folder / "rootfs"
        if recipe.apt:
            with private_apt() as apt, step("Installing the apt packages") as say:
                base_image.bootstrap(folder, apt, say, f"{path}: apt", recipe.apt)
        else:
            with step("Copying the base image") as say:
                copy = ["cp", "--archive", "--reflink=auto", str(base.rootfs), str(rootfs)]
                run(tethered(copy, "KILL"), say, "cannot copy the base image")
        if recipe.pip:
            with step("Installing the pip packages") as say:
                _fetch_wheels(rootfs, recipe.pip, say, f"{path}: pip")
                _install_wheels(rootfs, recipe.pip, say, f"{path}: pip")
        with step("Finishing the image") as say:
            _compile(rootfs, say)
            for pattern in _IDENTITY:
                place, _, last = pattern.partition("/")
                for found in list(inside(rootfs, place).glob(last)):
                    if found.parent.resolve().is_relative_to(rootfs.resolve()):
                        discard(found)
            furnish(rootfs)
            origin = {"from": "packages", "source": path.name, "key": key}
            origin |= {"apt": ", ".join(recipe.apt), "pip": ", ".join(recipe.pip)}
            return store.install(name, rootfs, dict(base.env) | recipe.env, origin=origin)


def _fetch_wheels(rootfs: Path, packages: list[str], say: Say, failure: str) -> None:
    """Runs pip on the image's Python but among the host's files.

    So it picks the wheels that suit the image, and finds the host's indexes, certificates and
    passwords. It takes wheels only, because building one would run a stranger's code here.
    """
    pip = importlib.util.find_spec("pip")
    if not pip or not pip.origin:
        raise HostError("pip packages need pip; install it beside Goldcage")
    bench = inside(rootfs, _WORKBENCH)
    unwanted = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(pip.origin).parent, bench / "lib/pip", ignore=unwanted)
    (bench / "wheels").mkdir()
    python = inside(rootfs, _PYTHON)
    if not (needs := elf.read(str(python))) or not needs.loader:
        raise HostError("the base image has no Python; run `sudo goldcage setup --refresh`")
    loader = inside(rootfs, needs.loader)
    argv = [
        *("env", "--unset=PYTHONHOME", f"PYTHONPATH={bench}/lib", "PIP_REQUIRE_VIRTUALENV=0"),
        *(str(loader), "--library-path", str(loader.parent), str(python), *_PIP),
        *("download", "--only-binary=:all:", f"--dest={bench}/wheels", "--", *packages),
    ]
    try:
        run(tethered(argv, "KILL"), say, failure)
    except HostError as error:
        if "No matching distribution" not in str(error):
            raise
        raise HostError(
            f"{str(error).replace('ERROR: ', '')}; check its name and version, and that the "
            "host's pip reaches its index. A package with no wheel needs apt or a Dockerfile"
        ) from None


def _install_wheels(rootfs: Path, packages: list[str], say: Say, failure: str) -> None:
    install = [
        *(_PYTHON, *_PIP, "install", "--no-index", f"--find-links={_WORKBENCH}/wheels"),
        *("--break-system-packages", "--ignore-installed", "--no-compile", "--no-cache-dir"),
        *("--root-user-action=ignore", "--", *packages),
    ]
    run(_within(rootfs, [f"PYTHONPATH={_WORKBENCH}/lib", *install]), say, failure)


def _compile(rootfs: Path, say: Say) -> None:
    """Compiles the image's Python modules.

    An image is read-only, so whatever is not compiled now is compiled by every action.
    """
    # With -S, no installed package's start-up file runs. A file that does not compile, such as
    # a template, is no fault of the image's.
    program = (
        "import compileall, py_compile, re\n"
        "for top in ('/usr/local/lib', '/usr/lib/python3'):\n"
        "    compileall.compile_dir(top, force=True, quiet=2, rx=re.compile('/tests/'),\n"
        "        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)\n"
    )
    argv = ["PYTHONHASHSEED=0", _PYTHON, "-B", "-S", "-P", "-c", program]
    run(_within(rootfs, argv), say, "cannot compile the image's Python files")


def _within(rootfs: Path, argv: list[str]) -> list[str]:
    """`argv`, run inside the image with none of the host's environment."""
    chroot = ["unshare", f"--root={rootfs}", "--wd=/"]
    clean = ["/usr/bin/env", "-i", "HOME=/tmp", "LANG=C.UTF-8", "PATH=/usr/bin:/bin"]
    return tethered([*chroot, *clean, *argv], "KILL")
