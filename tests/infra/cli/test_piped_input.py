"""What `run` makes of a pipe on its standard input."""

import shlex

import pytest

from tests.support.cli import PIPE, Cli


def test_piped_input_is_sent(cli):
    assert cli("run", "wc", "-l", input=b"1\n2\n").stdout == b"2\n"


@pytest.mark.parametrize("wrapper", ["", "timeout 300"])
def test_a_pipelines_slow_writer_is_waited_for(cli, wrapper):
    command = f"{wrapper} {shlex.join(cli.program)} run -- wc -l"
    with cli.start(f"(read go; seq 5) | {command}", program=["bash", "-c"], stdin=PIPE) as shell:
        assert b"waiting" in shell.stderr.readline()
        assert shell.communicate(b"go\n") == (b"5\n", b"")
        assert shell.returncode == 0


def test_an_idle_pipe_that_a_script_inherited_is_not_waited_for(cli):
    script = f"{shlex.join(cli.program)} run -- cat; echo ended $?"
    pipeline = f"cat | bash -c {shlex.quote(script)}"
    with cli.start(pipeline, program=["bash", "-c"], stdin=PIPE) as shell:
        assert shell.stdout.readline() == b"ended 0\n"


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
