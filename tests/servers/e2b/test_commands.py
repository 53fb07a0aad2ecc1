"""Commands, terminals and `sudo`, through E2B's newest Python SDK."""

import hashlib

import e2b
import pytest

from tests.servers.e2b.support import options, out
from tests.support.waiting import until


def test_the_guest_looks_as_theirs(sandbox):
    assert out(sandbox, "id -un; id -gn; id -u; pwd; echo ~ $E2B_SANDBOX_ID").split() == [
        *("user", "user", "1000", "/home/user", "/home/user", sandbox.sandbox_id)
    ]
    assert out(sandbox, "id -un; pwd", user="root", cwd="/etc").split() == ["root", "/etc"]
    assert out(sandbox, "echo $PATH", envs={"PATH": "/opt/x:/bin"}) == "/opt/x:/bin"


def test_a_failure_has_its_code_and_both_streams(sandbox):
    with pytest.raises(e2b.CommandExitException) as failed:
        sandbox.commands.run("cat; echo out; echo err >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stdout, failed.value.stderr) == (
        3,
        "out\n",
        "err\n",
    )


def test_long_output_comes_whole(sandbox):
    text = sandbox.commands.run("seq 600000").stdout
    assert hashlib.md5(text.encode()).hexdigest() == out(sandbox, "seq 600000 | md5sum").split()[0]


def test_a_missing_folder_or_user_is_refused(sandbox):
    with pytest.raises(e2b.InvalidArgumentException, match="/nowhere"):
        sandbox.commands.run("true", cwd="/nowhere")
    with pytest.raises(e2b.InvalidArgumentException, match="no user 'ghost'"):
        sandbox.commands.run("true", user="ghost")


def test_a_timeout_kills_the_command(sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 611", timeout=1)
    until(lambda: not out(sandbox, "pgrep -x sleep -a | grep 611; true"), "the command to end")


def test_a_background_command_is_listed_fed_and_joined_by_another_gateway(site, sandbox):
    cat = sandbox.commands.run("cat", background=True, stdin=True, envs={"A": "1"}, cwd="/tmp")
    cat.disconnect()
    (listed,) = (each for each in sandbox.commands.list() if each.pid == cat.pid)
    assert (listed.args, listed.envs, listed.cwd) == (["-l", "-c", "cat"], {"A": "1"}, "/tmp")
    key = sandbox.connection_config.api_key
    other = e2b.Sandbox.connect(sandbox.sandbox_id, **options(site.strict, key))
    joined = other.commands.connect(cat.pid)
    sandbox.commands.send_stdin(cat.pid, "é" * 300_000)
    sandbox.commands.close_stdin(cat.pid)
    assert joined.wait().stdout == "é" * 300_000
    assert other.commands.connect(cat.pid).wait().exit_code == 0


def test_a_kill_is_done_when_it_returns(sandbox):
    pid = sandbox.commands.run("sleep 600", background=True).pid
    assert (sandbox.commands.kill(pid), sandbox.commands.kill(pid)) == (True, False)
    with pytest.raises(e2b.NotFoundException):
        sandbox.commands.connect(999_999)


def test_what_a_command_leaves_running_goes_on(sandbox):
    pid = out(sandbox, "nohup sleep 600 > /dev/null 2>&1 & echo $!")
    assert out(sandbox, f"kill {pid} && echo there") == "there"


def test_a_terminal_is_typed_at_and_resized(sandbox):
    terminal, shown = sandbox.pty.create(e2b.PtySize(rows=24, cols=80)), []
    sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=111))
    sandbox.pty.send_stdin(terminal.pid, b"sudo stty size; exit\r")
    assert terminal.wait(on_pty=shown.append).exit_code == 0
    assert b"30 111" in b"".join(shown)


def test_sudo_does_as_sudo_does(sandbox):
    script = """
        cd /tmp; echo text | sudo tee /etc/made > /dev/null; stat -c %U /etc/made
        sudo -nE A=1 sh -c 'echo $A$B $HOME $SUDO_USER $PWD'
        sudo -u nobody id -un; sudo -iu root pwd; sudo sudo -- id -u
        sudo sh -c 'exit 7'; echo $?
        sudo -u nobody sudo id 2>&1; sudo -b true 2>&1; sudo nonesuch 2>&1; true
    """
    assert out(sandbox, script, envs={"B": "2"}).splitlines() == [
        *("root", "12 /root user /tmp", "nobody", "/root", "0", "7"),
        "sudo: only the sandbox's default user may use it",
        "sudo: this sandbox's sudo does not support -b",
        "sudo: nonesuch: No such file or directory",
    ]


def test_what_sudo_runs_ends_with_its_caller(sandbox):
    def running():
        return out(sandbox, "pgrep -u root -x sleep; true")

    pid = sandbox.commands.run("sudo sleep 600", background=True).pid
    until(running, "it to begin")
    sandbox.commands.kill(pid)
    until(lambda: not running(), "it to end")
