"""What `run` makes of a pipe on its standard input."""

import os
import shlex

import pytest

from tests.support.cli import PIPE, Cli


def test_piped_input_is_sent(cli):
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:  # Filled first, or the command may find it idle.
        pipe.write(b"1\n2\n")
    with open(reading, "rb") as pipe:
        assert cli("run", "wc", "-l", stdin=pipe).stdout == b"2\n"


@pytest.fixture
def script(cli):
    """Puts the real command in a script, in place of `RUN`."""
    return lambda text: text.replace("RUN", f"{shlex.join(cli.program)} run")


@pytest.mark.parametrize(
    "reader",
    ["RUN wc -l", "timeout 300 RUN wc -l", "sb wc -l", '(sh -c "RUN wc -l; true"; true)'],
)
def test_a_pipelines_slow_writer_is_waited_for(cli, script, reader):
    (cli.folder / "count").write_text("echo began >&2; wc -l")
    reader = reader.replace("wc -l", "-f count sh count")
    pipeline = script(f'sb() {{ RUN "$@"; }}; (read go; seq 5) | {reader}')
    with cli.start(pipeline, program=["bash", "-c"], stdin=PIPE) as shell:
        assert b"began\n" in iter(shell.stderr.readline, b"")
        assert shell.communicate(b"go\n") == (b"5\n", b"")
        assert shell.returncode == 0


def test_an_idle_pipe_that_a_script_inherited_is_not_waited_for(cli, script):
    text = script("(RUN cat; echo ended $?) | cat")
    with cli.start(text, program=["bash", "-c"], stdin=PIPE) as shell:
        assert shell.stdout.readline() == b"ended 0\n"


@pytest.mark.parametrize(
    ("shell", "line"),
    [
        ("bash", "RUN cat"),
        ("bash -es -- -c", "echo -n $(timeout 300 RUN cat)"),
        ("bash", "{ RUN cat; } 2>/dev/null"),
        ("sh", "RUN cat 2>&1"),
        ("cat >script; bash <script", "RUN cat"),
    ],
)
def test_the_script_that_a_shell_is_reading_is_left_to_it(cli, script, shell, line):
    # Some shells read ahead.
    text = script(f"{line}\n#{'.' * 20_000}\necho two\n").encode()
    done = cli(shell, program=["bash", "-c"], input=text)
    assert (done.stdout, done.stderr) == (b"two\n", b"")


def test_but_it_is_sent_on_request(cli, script):
    assert cli(program=["bash"], input=script("RUN -i cat\ndata\n").encode()).stdout == b"data\n"


@pytest.mark.parametrize(
    ("shell", "line"),
    [
        ("bash", "echo data | sb"),
        ("bash", "sb <<< data"),
        ("sh", "RUN cat <<END\ndata\nEND"),
        ("bash", "echo data | bash -ec 'RUN cat; true'"),
        ("bash", 'echo "RUN cat; true" >file; echo data | sh file'),
    ],
)
def test_what_such_a_script_feeds_the_command_is_sent(cli, script, shell, line):
    text = script(f"sb() {{ RUN cat; true; }}\n{line}\necho two\n").encode()
    assert cli(program=[shell], input=text).stdout == b"data\ntwo\n"


def test_so_is_what_a_shell_at_a_terminal_feeds_it(cli, script):
    ours, theirs = os.openpty()
    program = ["setsid", "--ctty", "bash", "--norc"]
    with open(ours, "w") as keys, cli.start(program=program, stdin=theirs, stderr=theirs) as shell:
        os.close(theirs)
        print(script("unset HISTFILE; { RUN cat; } <<< data; exit"), file=keys, flush=True)
        assert shell.stdout.read() == b"data\n"


def test_input_that_comes_too_late_for_the_program_fails_the_command(hand, redis_server, tmp_path):
    hand.beat()
    cli = Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url)
    with cli.start("run", "wc", "-l", stdin=PIPE) as run:
        claim = hand.begin()
        run.stdin.write(b"late\n")
        run.stdin.flush()
        hand.finish(claim, stdout=b"0\n")
        assert run.wait(60) == 125
        assert b"was not given" in run.stderr.read()
