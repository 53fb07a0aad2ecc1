"""Packs the guest agent as files that a runtime can hand to a sandbox.

The bytecode serves a guest whose Python has this one's minor version; another compiles.
"""

import ast
import compileall
import hashlib
import marshal
import sys
import zipfile
from functools import cache
from importlib import resources
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from py_compile import PycInvalidationMode

from goldcage_workers.guest.action import SCRIPT_PATHS
from goldcage_workers.guest.hook import PACKAGE
from goldcage_workers.guest.loader import Module
from goldcage_workers.guest.session import shell
from goldcage_workers.guest.view import SCRIPTS

# Each after those that it imports.
_FOR_A_JAIL = ("linux", "user", "orders")
_FOR_INIT = ("process_tree", "oom_killer", "watcher", "session_init")
_FOR_THE_AGENT = (
    *_FOR_INIT,
    *("init_link", "state", "shell", "in_session", "step", "interpreter", "cell", "terminal"),
    *("process", "ports", "outside", "attributes", "moving", "descriptions", "calls"),
    *("transfers", "requests"),
)
_FOR_EVERY_CELL = (
    *("notebook_cells", "notebook_copies", "notebook_errors"),
    *("notebook_imports", "notebook_outputs"),
)
_FOR_LAYERS = {
    "Layers": ("layers",),
    "SavedLayers": (
        *("saved_format", "saved_attributes", "saved_writers", "saved_content", "saved_places"),
        *("saved_export", "saved_apply", "saved_layers"),
    ),
}
_UNCHECKED_BYTECODE = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


@cache
def _sources(part: str = "") -> dict[str, bytes]:
    found = (resources.files("goldcage_workers.guest") / part).iterdir()
    return dict(sorted((file.name, file.read_bytes()) for file in found if file.name[-3:] == ".py"))


def digest() -> str:
    """Returns a hash of the agent's source, which changes whenever the agent does."""
    return hashlib.sha256(repr(_sources()).encode()).hexdigest()


def write(folder: Path, *parts: str) -> None:
    """Writes the package into `folder`, with these of its subpackages."""
    for part in ("", *parts):
        (folder / PACKAGE / part).mkdir(parents=True, exist_ok=True)
        for name, source in _sources(part).items():
            (folder / PACKAGE / part / name).write_bytes(source)
    _compile_all(folder)


def write_jail_entry(folder: Path) -> None:
    """Writes a bubblewrap jail's `sitecustomize`.

    An interpreter that starts with this folder on its path waits to become an action.
    """
    modules = [*(_module("", name) for name in _FOR_A_JAIL), _module("jails", "entry")]
    # All in one file, as importing each would cost twice as much.
    call = f"\nexecute({modules!r})['enter']()\n"
    (folder / "sitecustomize.py").write_bytes(_sources()["loader.py"] + call.encode())
    _compile_all(folder)


def _compile_all(folder: Path) -> None:
    compileall.compile_dir(
        folder,
        quiet=1,
        optimize=0,
        stripdir=str(folder),
        invalidation_mode=PycInvalidationMode.UNCHECKED_HASH,
    )


def write_archive(path: Path) -> None:
    """Writes the agent as a zip file.

    An interpreter that starts with this zip file on its path becomes the agent.
    """
    start = _sources()["loader.py"] + _sources()["hook.py"]
    first = _with_imports("boot", [])
    pieces = {"boot": first, "agent": _with_imports("agent", first)[len(first) :]}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("sitecustomize.py", start)
        archive.writestr("sitecustomize.pyc", _UNCHECKED_BYTECODE + _compiled(start, "hook"))
        for piece, names in pieces.items():
            modules = [_module("", name) for name in names]
            compiled = [(name, tag, code, b"") for name, tag, code, _ in modules]
            archive.writestr(f"{piece}.{sys.implementation.cache_tag}", marshal.dumps(compiled))
            sources = [(name, "", b"", source) for name, _, _, source in modules]
            archive.writestr(f"{piece}.source", marshal.dumps(sources))


def _with_imports(name: str, loaded: list[str]) -> list[str]:
    """Returns `loaded` with this module at the end, and before it all that it imports."""
    if name in loaded:
        return loaded
    for node in ast.parse(_sources()[f"{name}.py"]).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            for other in [node.module] if node.module else [each.name for each in node.names]:
                loaded = _with_imports(other, loaded)
    return [*loaded, name]


def _compiled(source: bytes, name: str) -> bytes:
    return marshal.dumps(compile(source, f"{name}.py", "exec", dont_inherit=True, optimize=2))


def _module(part: str, name: str) -> Module:
    source = _sources(part)[f"{name}.py"]
    full_name = ".".join(filter(None, (PACKAGE, part, name)))
    return full_name, sys.implementation.cache_tag, _compiled(source, name), source


def hook() -> bytes:
    """Returns the `sitecustomize` in which an image's own Python waits for its script."""
    return _sources()["orders.py"]


def preloader() -> bytes:
    """Returns the source with which an image's own Python imports the modules that it names."""
    return _sources()["preload.py"]


@cache
def layers_code(name: str) -> list[Module]:
    """Gives the code of `Layers` or `SavedLayers`, which only a session that needs it gets."""
    return [_module("session", each) for each in _FOR_LAYERS[name]]


@cache
def session_code() -> tuple[list[Module], list[Module], dict[str, bytes]]:
    """Returns what only a session is sent: init's modules, the agent's, and files by path."""
    modules = {name: _module("session", name) for name in _FOR_THE_AGENT}
    files = {
        f"{SCRIPTS}/.notebook/{name}": source
        for name, source in _sources("session").items()
        if name.startswith("notebook")
    }
    for name in _FOR_EVERY_CELL:  # Compiling them would add a third to a session's first cell.
        _, tag, code, _ = _module("session", name)
        files[f"{SCRIPTS}/.notebook/__pycache__/{name}.{tag}.pyc"] = _UNCHECKED_BYTECODE + code
    files[SCRIPT_PATHS["python"]] = files.pop(f"{SCRIPTS}/.notebook/notebook.py")
    files[f"{SCRIPTS}/.notebook/preload.py"] = preloader()
    files[shell.START] = (
        resources.files("goldcage_workers.guest") / "session/shell.bash"
    ).read_bytes()
    return [modules[name] for name in _FOR_INIT], list(modules.values()), files
