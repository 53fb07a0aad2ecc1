"""Finds whether an image's `python3` would start just as this interpreter did.

If so, a fork of init can run the image's scripts. The agent only compares the image's bytes with
its own files. Whatever of the image's must run, runs in the action's process.
"""

import os
import stat
import sys

from .accounts import USUAL_NAME
from .as_action_user import AsActionUser
from .view import View

UNLIKE, OWN_SITE, ALIKE, UNKNOWN = range(4)
"""With `OWN_SITE` the interpreter is the same, but `site` would find something else to do."""

_PYTHON = "python{}.{}".format(*sys.version_info)
LOOKED_FOR = (
    *("/etc/ld.so.preload", "/etc/localtime"),
    *("/usr/lib/locale/locale-archive", "/usr/share/locale/locale.alias"),
    *("/usr/lib/locale/C.UTF-8/LC_CTYPE", "/usr/lib/locale/C.utf8/LC_CTYPE"),
    f"/usr/lib/{os.uname().machine}-linux-gnu/gconv/gconv-modules.cache",
    *("/usr/pyvenv.cfg", "/usr/bin/pyvenv.cfg", "/usr/bin/pybuilddir.txt"),
    *("/usr/bin/python3._pth", f"/usr/bin/{_PYTHON}._pth", f"/usr/bin/lib/{_PYTHON}/os.py"),
    f"/usr/lib/{_PYTHON.replace('.', '')}.zip",
)
"""What Python and the C library look for as they start, and never again."""
_FOR_SITE = ("sitecustomize", "usercustomize", "apport_python_hook")
_LOADERS = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}
_CACHE = "/etc/ld.so.cache"
_PIECE, _MAX_CACHE = 1 << 18, 16 << 20

_SPECS = [getattr(module, "__spec__", None) for module in sys.modules.values()]


def compare(view: View, candidates: list[bytes]) -> int:
    """`candidates` are the places on the image's PATH where `python3` could be."""
    modules = [
        spec.origin for spec in _SPECS if spec and spec.has_location and spec.name not in _FOR_SITE
    ]
    mapped = _mapped()
    paths = dict.fromkeys((*LOOKED_FOR, *modules, *mapped))
    buffers = bytearray(_PIECE), bytearray(_PIECE)  # New memory for each piece would cost more.
    customizer = f"/usr/lib/{_PYTHON}/sitecustomize.py"
    ours = {path: _open(path) for path in (*paths, customizer)}
    our_site, our_links = _site(), _links(mapped)
    # Whatever else ran in this interpreter as it started would be in every fork.
    is_bare = [name for names in our_site for name in names or ()] in ([], ["sitecustomize.py"])
    try:
        with AsActionUser(view, USUAL_NAME, b"/"):
            python = next((path for path in candidates if os.access(path, os.X_OK)), b"")
            if not (
                os.fsdecode(python) == sys.executable
                and is_bare
                and _links(mapped) == our_links
                and all(_is_same(path, ours[path], buffers) for path in paths)
            ):
                return UNLIKE
            is_alike = _site() == our_site and _is_same(customizer, ours[customizer], buffers)
            return ALIKE if is_alike else OWN_SITE
    except (OSError, RecursionError):  # The second comes of a long chain of links.
        return UNLIKE
    finally:
        for fd in ours.values():
            if fd is not None:
                os.close(fd)


def _mapped() -> list[str]:
    with open("/proc/self/maps", "rb", buffering=0) as file:
        names = [line.split()[-1] for line in file.readall().splitlines()]
    return [os.fsdecode(name) for name in dict.fromkeys(names) if name.startswith(b"/")]


def _links(mapped: list[str]) -> dict[str, str]:
    """Returns the file behind each name by which Python, its loader and its libraries are found."""
    names = sys.executable, _LOADERS[os.uname().machine], *_library_paths(mapped)
    return {name: os.path.realpath(name) for name in names}


def _library_paths(mapped: list[str]) -> set[str]:
    """Returns where the dynamic loader's cache says that libraries by these names are."""
    if (fd := _open(_CACHE)) is None:
        return set()
    try:
        strings = os.read(fd, min(os.fstat(fd).st_size, _MAX_CACHE)).split(b"\0")
    finally:
        os.close(fd)
    names = tuple(os.fsencode(".".join(os.path.basename(path).split(".")[:3])) for path in mapped)
    found = (each for each in strings if each.startswith(b"/") and each.endswith(names))
    return {os.fsdecode(each) for each in found}


def _site() -> list[list[str] | None]:
    """Lists what `site` would act on, in each folder where it looks."""
    site = sys.modules["site"]
    found: list[list[str] | None] = []
    for folder in dict.fromkeys((*sys.path, site.USER_SITE, *site.getsitepackages())):
        try:
            names = os.listdir(folder)
        except OSError:
            found.append(None)
        else:
            found.append(sorted(n for n in names if n.endswith(".pth") or n.startswith(_FOR_SITE)))
    return found


def _open(path: str) -> int | None:
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_same(path: str, ours: int | None, buffers: tuple[bytearray, bytearray]) -> bool:
    if (theirs := _open(path)) is None:
        return ours is None
    try:
        info = os.fstat(theirs)
        if ours is None or not stat.S_ISREG(info.st_mode) or info.st_size != os.fstat(ours).st_size:
            return False
        one, other = buffers  # They are equal to begin with, so no length need be minded.
        return all(
            os.readv(theirs, [one]) == os.readv(ours, [other]) and one == other
            for _ in range(0, info.st_size, _PIECE)
        )
    finally:
        os.close(theirs)
