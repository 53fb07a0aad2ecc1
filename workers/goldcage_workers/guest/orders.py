"""Runs in the action's process: waits for the order that says what to become.

An interpreter is started as plain `python3 SCRIPT`, and is held in its `sitecustomize` hook
until the script is there. CPython then runs the script itself, so no frame of ours is on the
stack and nothing about `__main__` is imitated. This file is also that hook, in whatever
Python 3 an image has, so it stands alone and keeps to old syntax.
"""

import _signal  # type: ignore[import-not-found]
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FD = 3
YES, NO = b"+", b"-"

LOOK = 0
"""Say whether a program is there."""
LISTEN = 1
"""Hand over a socket that listens on a port of this process's loopback, and its namespace."""
EXEC = 2
"""Become another program."""
RESTART = 3
"""Become a new interpreter, which waits for the next order."""
RESUME = 4
"""Let this interpreter go on to the script."""
PRELOAD = 5
"""Import the image's modules, and wait for the next order. It gets no answer."""
RECONSIDER = 6
"""Say whether what is now in the working directory could have changed those imports."""
SITE = 7
"""Do what `site` does as the image's Python starts, and wait for the next order. No answer."""


def follow(preload: "Any" = None) -> None:
    """Carries out the agent's orders. It returns only if this interpreter is to run the script."""
    os.write(FD, YES)
    given = dict(os.environb)
    while True:
        verb, paths, argv, env, cwd, spool = marshal.loads(_read(int.from_bytes(_read(4), "big")))
        if verb == LOOK:
            os.write(FD, YES if any(os.access(path, os.X_OK) for path in paths) else NO)
        elif verb == LISTEN:
            _listen(int(argv[0]))
        elif verb == PRELOAD:
            _settle(cwd, "")
            given = _change_variables(given, env)
            preload.load()
        elif verb == SITE:
            _settle(cwd, "")
            given = _change_variables(given, env)
            _run_site()
        elif verb == RECONSIDER:
            _settle(cwd, "")
            os.write(FD, YES if preload.came_too_soon() else NO)
        else:
            break
    if verb != RESTART:
        os.close(FD)
    _settle(cwd, spool)
    if verb != RESUME:
        _execute(paths, argv, env, name_by_path=verb == RESTART)
    _change_variables(given, env)
    sys.argv[1:] = map(os.fsdecode, argv)
    getattr(sys, "orig_argv", [])[2:] = sys.argv[1:]
    sys.path.insert(0, os.getcwd())


def step_aside(hook_folder: str) -> None:
    """Leaves the interpreter as it would be without the hook."""
    sys.path.remove(hook_folder)
    sys.path_importer_cache.pop(hook_folder, None)
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # The image's own, which ours hid.
    except ImportError:
        sys.modules["sitecustomize"] = ours
    # This would come after the hook, and so look in the working directory too.
    site: Any = sys.modules["site"]
    customize = site.execusercustomize
    if site.ENABLE_USER_SITE:
        customize()
    site.execusercustomize = lambda: setattr(site, "execusercustomize", customize)


def _run_site() -> None:
    """This interpreter began among other files, where `site` has run already."""
    site: Any = sys.modules["site"]
    sys.path[:] = [each for each in sys.path if each not in site.getsitepackages()]
    ours = sys.modules.pop("sitecustomize")
    skip = site.execusercustomize
    skip()
    site.main()
    site.execusercustomize = skip
    sys.modules.setdefault("sitecustomize", ours)


def _change_variables(old: "dict[bytes, bytes]", new: "dict[bytes, bytes]") -> "dict[bytes, bytes]":
    """Those that a preloaded module has set stay."""
    for name in old.keys() - new.keys():
        os.environb.pop(name, None)
    os.environb.update({name: value for name, value in new.items() if old.get(name) != value})
    return new


def _read(count: int) -> bytes:
    data = b""
    while len(data) < count:
        data += os.read(FD, count - len(data)) or os._exit(1)
    return data


def _settle(cwd: bytes, spool: str) -> None:
    """Enters the working directory, and takes a file as standard input, whose size can be asked."""
    try:
        os.chdir(cwd)
        if spool:
            fd = os.open(spool, os.O_RDONLY)
            os.dup2(fd, 0)
            os.close(fd)
    except OSError as error:
        os.write(2, str(error).encode(errors="replace") + b"\n")
        os._exit(126)


def _listen(port: int) -> None:
    import _socket

    listener, agent = _socket.socket(), _socket.socket(fileno=os.dup(FD))
    listener.bind(("127.0.0.1", port))
    listener.listen(1024)
    namespace = os.open("/proc/self/ns/net", os.O_RDONLY)
    fds = b"".join(fd.to_bytes(4, "little") for fd in (listener.fileno(), namespace))
    agent.sendmsg([YES], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fds)])
    os.close(namespace)
    listener.close()
    agent.close()


def _in_view(path: bytes) -> bytes:
    """/proc/self/exe leads to the agent's interpreter, which the image may not have."""
    return os.path.realpath(path) if os.path.samefile(path, "/proc/self/exe") else path


def _execute(
    paths: "list[bytes]", argv: "list[bytes]", env: "dict[bytes, bytes]", name_by_path: bool
) -> None:
    # Python ignores these two, and a program would inherit that.
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
    code, why = 127, "command not found"
    for path in paths:
        try:
            os.execve(_in_view(path), [path, *argv[1:]] if name_by_path else argv, env)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            code, why = 126, error.strerror or "cannot execute"
    os.write(2, argv[0] + b": " + why.encode() + b"\n")
    os._exit(code)


if __name__ == "sitecustomize":
    _preload = None
    if os.environ.get("GOLDCAGE_PRELOAD"):
        _preload = sys.modules.pop(__import__("goldcage_preload").__name__)
    step_aside(os.path.dirname(__file__))
    follow(_preload)
