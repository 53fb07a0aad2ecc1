"""`sudo` for a sandbox, in which no program can be setuid. It runs on the image's Python, from 3.6.

Root starts it with `--serve`. A caller then hands that service its streams and its command, over a
socket that only the default user can reach. So it gives no more than a call as root would.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import pwd
import select
import struct
import sys

TYPE_CHECKING = False  # `typing`, `signal` and `socket` would double the time that it takes.
if TYPE_CHECKING:
    from typing import Any

SOCKET = "/var/lib/e2b/sudo/socket"
PASSED_ON = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM, _signal.SIGWINCH)
# No password is asked for, the environment is always kept, and HOME is always the target's.
CHANGE_NOTHING = ("-E", "-H", "-k", "-K", "-n", "-S", "-v")
LONG_FORMS = {
    "--login": "-i",
    "--non-interactive": "-n",
    "--preserve-env": "-E",
    "--set-home": "-H",
    "--shell": "-s",
    "--stdin": "-S",
    "--user": "-u",
    "--validate": "-v",
}
FDS = struct.Struct("4i")
"""The three streams, and the working folder."""


def parse(words: "list[str]") -> "dict[str, Any]":
    user, shell, own = "root", "", {}
    while words and words[0].startswith("-"):
        word = words.pop(0)
        if word == "--":
            break
        if word.startswith("--"):
            name, _, rest = word.partition("=")
            flag = LONG_FORMS.get(name, name)
        else:
            flag, rest = word[:2], word[2:]
            if rest and flag != "-u":
                words.insert(0, f"-{rest}")
        if flag == "-u" and (rest or words):
            user = rest or words.pop(0)
        elif flag in ("-i", "-s"):
            shell = flag
        elif flag not in CHANGE_NOTHING:
            sys.exit(f"sudo: this sandbox's sudo does not support {flag}")
    while words and "=" in words[0]:
        name, _, own[name] = words.pop(0).partition("=")
    caller = {"USER": os.environ.get("USER", ""), "UID": os.getuid(), "GID": os.getgid()}
    env = {**os.environ, **{f"SUDO_{name}": str(value) for name, value in caller.items()}}
    return {"user": user, "shell": shell, "env": env, "own": own, "argv": words}


def become(asked: "dict[str, Any]") -> None:
    """Turns this process, which is root's, into the command."""
    user, argv = asked["user"], asked["argv"]
    try:
        account = pwd.getpwuid(int(user[1:])) if user.startswith("#") else pwd.getpwnam(user)
    except (KeyError, ValueError):
        sys.exit(f"sudo: unknown user {user}")
    names = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
    if account.pw_uid:  # As for any action.
        names["PATH"] = f"{account.pw_dir}/.local/bin:{asked['env'].get('PATH', os.defpath)}"
    os.initgroups(account.pw_name, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    if asked["shell"]:
        login = ["-l"] if asked["shell"] == "-i" else []
        argv = [account.pw_shell or "/bin/sh", *login, *(argv and ["-c", '"$@"', "sudo", *argv])]
        if login and os.path.isdir(account.pw_dir):
            os.chdir(account.pw_dir)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these.
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, {**asked["env"], **names, **asked["own"]})
    except OSError as error:
        sys.exit(f"sudo: {argv[0]}: {error.strerror}")


def call(asked: "dict[str, Any]") -> int:
    """Has the service run the command, and gives its exit code."""
    link = _socket.socket(_socket.AF_UNIX)
    try:
        link.connect(SOCKET)
    except PermissionError:
        sys.exit("sudo: only the sandbox's default user may use it")
    except OSError:
        sys.exit("sudo: its service is not running; connect to the sandbox again to start it")
    request = marshal.dumps({**asked, "umask": os.umask(0o022)})
    fds = FDS.pack(0, 1, 2, os.open(".", os.O_PATH))
    link.sendmsg([len(request).to_bytes(4, "big")], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fds)])
    link.sendall(request)
    for number in PASSED_ON:
        if _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, lambda number, _: link.send(bytes([number])))
    return (link.recv(1) or b"\1")[0]


def attend(link: _socket.socket) -> None:
    """Runs one caller's command. It passes signals on, and kills it if the caller dies."""
    size, rights, _, _ = link.recvmsg(4, _socket.CMSG_SPACE(FDS.size))
    if not rights:  # It only asked whether the service is there.
        return
    asked, fds = marshal.loads(receive(link, int.from_bytes(size, "big"))), FDS.unpack(rights[0][2])
    ended, ending = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    _signal.signal(_signal.SIGCHLD, lambda *_: None)
    _signal.set_wakeup_fd(ending)
    child = os.fork()
    if not child:
        os.setsid()
        os.umask(asked["umask"])
        os.fchdir(fds[3])
        for number in range(3):
            os.dup2(fds[number], number)
    for fd in fds:
        os.close(fd)
    if not child:
        become(asked)
    while True:
        pid, status = os.waitpid(child, os.WNOHANG)
        if pid:
            killed = os.WIFSIGNALED(status)
            link.send(bytes([128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)]))
            return
        if ended in select.select([link.fileno(), ended], [], [])[0]:
            os.read(ended, 64)
            continue
        said = link.recv(1)
        os.killpg(child, said[0] if said else _signal.SIGKILL)
        if not said:
            return


def receive(link: _socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += link.recv(size - len(data)) or sys.exit(1)
    return data


def serve() -> None:
    """Returns once the service listens, which it may do already."""
    if not _socket.socket(_socket.AF_UNIX).connect_ex(SOCKET):
        return
    if os.path.lexists(SOCKET):
        os.unlink(SOCKET)
    os.chmod(os.path.dirname(SOCKET), 0o700)
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(SOCKET)
    os.chmod(SOCKET, 0o666)  # Its folder keeps others out.
    listener.listen(128)
    if os.fork():
        return
    os.setsid()
    os.chdir("/")
    for number in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), number)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    while True:
        link = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        try:
            if not os.fork():
                break
        except OSError:  # The sandbox is out of processes, and only this caller fails.
            pass
        link.close()
    listener.close()
    attend(link)


def main(words: "list[str]") -> int:
    if words == ["--serve"]:
        serve()
        return 0
    asked = parse(words)
    if not (asked["argv"] or asked["shell"]):
        return 0
    if not os.getuid():
        become(asked)
    return call(asked)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
