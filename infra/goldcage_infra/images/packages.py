"""An image that is the base image plus apt and pip packages.

The host fetches everything, with its own configuration, and none of that enters the image.
"""

import hashlib
import importlib.util
import shutil
from collections.abc import Sequence
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_infra.host import tethered
from goldcage_infra.images.recipe import Recipe
from goldcage_infra.setup import base_image
from goldcage_infra.setup.apt import private_apt
from goldcage_infra.setup.progress import ProgramFailed, Say, keeping_log, run, step
from goldcage_workers.images import elf
from goldcage_workers.images.files import USER, discard, furnish, give, inside, make_folder
from goldcage_workers.images.store import BASE, Image, ImageStore

_METHOD_VERSION = 2
"""Raise it when the same recipe should give other files."""
_PYTHON = "/usr/bin/python3"
_PIP = ("-B", "-s", "-P", "-m", "pip", "--no-input", "--disable-pip-version-check")
_WORKBENCH = "/tmp/pip"
_WHEELS_TIME = 946_684_800
"""Given to what pip installs. Bytecode holds its source's time, which would change the digest."""
_STRANGER = 2_140_000_000
"""A user that neither the host nor a runtime has."""
_IMPORT = """
import sys
for name in sys.argv[1:]:
    try:
        __import__(name)
    except BaseException as error:
        __import__("traceback").print_exc()
        why = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        sys.exit(f"cannot import {name} ({why}); add its package, or correct the name")
"""
# What packages write about the machine that they were installed on.
_IDENTITY = (
    *("etc/machine-id", "etc/mailname", "var/lib/dbus/machine-id", "etc/ssh/ssh_host_*"),
    *("etc/ssl/*/ssl-cert-snakeoil.*", "var/cache/ldconfig/aux-cache"),
)


def build(store: ImageStore, name: str, path: Path, *, refresh: bool = False) -> Image:
    recipe, base = Recipe.load(path), store.get(BASE)
    env = recipe.variables
    inputs = repr((_METHOD_VERSION, base.digest, recipe.apt, recipe.pip, env, recipe.warm))
    key = hashlib.sha256(inputs.encode()).hexdigest()
    if not refresh and (image := store.reuse(name, key)):
        return image

    with keeping_log(store.log_of(name)), store.staging() as folder:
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
            if recipe.warm or recipe.preload:
                _warm(rootfs, recipe, say, path)
            for temporary in ("tmp", "var/tmp"):
                discard(rootfs / temporary)
            for pattern in _IDENTITY:
                place, _, last = pattern.partition("/")
                for found in list(inside(rootfs, place).glob(last)):
                    if found.parent.resolve().is_relative_to(rootfs.resolve()):
                        discard(found)
            furnish(rootfs)
            origin = {"from": "packages", "source": path.name, "key": key}
            origin |= {"apt": ", ".join(recipe.apt), "pip": ", ".join(recipe.pip)}
            return store.install(name, rootfs, dict(base.env) | env, origin=origin)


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
    except ProgramFailed as error:
        if "No matching distribution" not in str(error):
            raise
        raise ProgramFailed(
            f"{str(error).replace('ERROR: ', '')}; check its name and version, and that the "
            "host's pip reaches its index. A package with no wheel needs apt or a Dockerfile",
            error.output,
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

    Whatever is not compiled now is compiled again in every sandbox.
    """
    # With -S, no installed package's start-up file runs. A file that does not compile, such as
    # a template, is no fault of the image's.
    program = (
        "import compileall, os, pathlib, re\n"
        "for source in pathlib.Path('/usr/local/lib').rglob('*.py'):\n"
        f"    os.utime(source, ({_WHEELS_TIME},) * 2, follow_symlinks=False)\n"
        "for top in ('/usr/local/lib', '/usr/lib/python3'):\n"
        "    compileall.compile_dir(top, quiet=2, rx=re.compile('/tests/'))\n"
    )
    argv = ["PYTHONHASHSEED=0", _PYTHON, "-B", "-S", "-P", "-c", program]
    run(_within(rootfs, argv), say, "cannot compile the image's Python files")


def _warm(rootfs: Path, recipe: Recipe, say: Say, path: Path) -> None:
    """Imports the modules, and gives the files that they leave at home to root and `sandbox`.

    They run as a user who owns nothing else, with no network, and no process outlives them.
    """
    make_folder(home := rootfs / "tmp/home")
    give(home, _STRANGER, _STRANGER)
    confined = ["--net", "--ipc", "--pid", "--kill-child"]
    confined += [f"--setuid={_STRANGER}", f"--setgid={_STRANGER}"]
    variables = ["HOME=/tmp/home", "PYTHONHASHSEED=0"]
    # A preloaded module will have the image's variables, by which it may be found.
    own = [f"{name}={value}" for name, value in recipe.env.items()]
    for key, modules, env in ("warm", recipe.warm, []), ("preload", recipe.preload, own):
        if modules:
            argv = [*env, *variables, _PYTHON, "-B", "-P", "-c", _IMPORT, *modules]
            run(_within(rootfs, argv, confined), say, f"{path}: {key}")
    for folder, owner in (("/root", 0), ("/home/sandbox", USER)):
        for left in sorted(home.rglob("*")):
            if not left.is_symlink() and (left.is_dir() or left.is_file()):
                copy = inside(rootfs, f"{folder}/{left.relative_to(home)}")
                make_folder(copy) if left.is_dir() else shutil.copyfile(left, copy)
                give(copy, owner, owner)


def _within(rootfs: Path, argv: list[str], confined: Sequence[str] = ()) -> list[str]:
    """`argv`, run inside the image with none of the host's environment."""
    chroot = ["unshare", f"--root={rootfs}", "--wd=/", *confined]
    clean = ["/usr/bin/env", "-i", "HOME=/tmp", "LANG=C.UTF-8", "PATH=/usr/bin:/bin"]
    return tethered([*chroot, *clean, *argv], "KILL")
