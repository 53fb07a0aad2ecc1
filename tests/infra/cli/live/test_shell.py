"""`goldcage shell` and `goldcage run -t`, as a person at a terminal uses them."""

import signal

import psutil
import pytest

from tests.infra.cli.live.support import at_a_terminal, session_state
from tests.support.processes import wait_until_gone

PROMPT = "$"


def test_a_shell_in_a_new_session_is_a_whole_terminal(cli, way):
    label = f"new-{len(way)}"
    with at_a_terminal(cli, "shell", "--label", label, "-e", "WORD=ours", env=way) as terminal:
        terminal.shows(PROMPT)
        terminal.type("echo $WORD ${BASH_VERSION:+bash} $(stty size)\r")
        terminal.shows("ours bash 30 100")
        assert terminal.raw

        watches = 'trap "stty size" WINCH; echo ready$((6*7)); while sleep .1; do :; done'
        terminal.type(f"PS1='ended $?>'; sh -c '{watches}'\r")
        terminal.shows("ready42")
        terminal.child.setwinsize(25, 90)
        terminal.shows("25 90")
        terminal.type("\x03")
        terminal.shows("ended 130")

        terminal.type("python3 -q\r")
        terminal.shows(">>>")
        terminal.type("2 ** 11\x7f0\r")
        terminal.shows("1024\n>>>")
        terminal.type("\x1b[A0\r")
        terminal.shows(f"{2**100}\n>>>")
        terminal.type("exit(7)\rexit\r")
        assert (terminal.exit_code(), terminal.raw) == (7, False)
    assert session_state(cli, label) == "closed"


def test_a_running_session_shares_its_files_and_outlives_a_shell_that_is_left(cli, session):
    session.write("note", "from a client")
    with at_a_terminal(cli, "shell", session.id) as terminal:
        terminal.shows(PROMPT)
        terminal.type("cat note\r")
        terminal.shows("from a client")
        (process,) = session.processes()
        terminal.type("~.")
        assert (terminal.exit_code(), terminal.raw) == (129, False)
    assert (process.result(60).status, session.state()) == ("cancelled", "open")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGQUIT, None])
def test_the_terminal_is_put_back_however_it_ends(cli, session, ending):
    draws = r"printf '\033[?25l\033]52;c;eA==\a\033[31mred'; sleep 300"
    with at_a_terminal(cli, "shell", session.id, "--", "sh", "-c", draws) as terminal:
        terminal.shows("red")
        assert terminal.screen.cursor.hidden
        assert terminal.screen.buffer[0][0].fg == "red"
        terminal.child.kill(ending) if ending else session.close()
        assert terminal.exit_code() == (128 + ending if ending else 125)
        assert (terminal.raw, terminal.screen.cursor.hidden) == (False, False)
        assert b"]52" not in terminal.received


def test_the_keys_that_leave_work_while_the_link_hangs(cli):
    (gateway,) = (
        each for each in psutil.Process(cli.dev_process.pid).children() if "serve" in each.cmdline()
    )
    with at_a_terminal(cli, "shell", env=cli.through_gateway) as terminal:
        terminal.shows(PROMPT)
        gateway.suspend()
        try:
            terminal.type("is anybody there\r~.")
            assert (terminal.exit_code(), terminal.raw) == (129, False)
        finally:
            gateway.resume()


def test_without_a_terminal_a_shell_reads_a_script_and_its_bytes_are_exact(cli, session):
    script = b"test -t 0 || printf 'a\\n\\377'; echo oops >&2; exit 3"
    done = cli("shell", session.id, input=script, code=3)
    assert (done.stdout, done.stderr) == (b"a\n\xff", b"oops\n")
    assert cli("shell", session.id, "-n", "--", "cat", input=b"not sent").stdout == b""


def test_mistakes_name_their_mend(cli, session):
    assert "after --" in cli.refusal("shell", "vim", code=125)
    assert "session's" in cli.refusal("shell", session.id, "--memory-mb", "999", code=125)
    assert "no sessions" in cli.refusal("shell", "--profile", "jobs-only", code=125)
    assert "-t" in cli.refusal("run", "-t", "--retries", "1", "true", code=125)


def test_run_gives_a_terminal_and_brings_back_files(cli):
    asks = "printf 'name? '; read name; echo $name >name.txt"
    with at_a_terminal(cli, "run", "-it", "-o", "name.txt", "sh", "-c", asks) as terminal:
        terminal.shows("name?")
        terminal.type("Adx\x7fa\r")
        assert terminal.exit_code() == 0
    assert (cli.folder / "name.txt").read_text() == "Ada\n"


def test_run_gives_a_terminal_to_piped_input_too(cli):
    done = cli("run", "-t", "sh", "-c", "test -t 1 && wc -l", input=b"a\nb\nno end of line")
    assert done.stdout.endswith(b"2\r\n")


def test_a_line_that_a_terminal_would_cut_fails_the_command(cli):
    line = b"x" * 4000
    assert cli("run", "-t", "wc", "-c", input=line + b"\n").stdout.endswith(b"4001\r\n")
    assert "leave out -t" in cli.refusal("run", "-t", "wc", "-c", input=line * 2, code=125)


@pytest.mark.needs_setup
def test_with_no_fleet_a_private_one_serves_the_shell(alone):
    with at_a_terminal(alone, "shell") as terminal:
        terminal.shows(PROMPT)
        fleet = psutil.Process(terminal.child.pid).children(recursive=True)
        terminal.type("exit 5\r")
        assert terminal.exit_code() == 5
    wait_until_gone(fleet)
