"""Modes, folders, and a sandbox's users and limits, on the command line."""

import pytest

from goldcage import Action, Result, Risk, Status
from goldcage_infra.cli.exit_codes import exit_code
from tests.support.trees import described, make_tree
from tests.support.waiting import WAIT


def test_run_keeps_modes_both_ways_and_brings_a_folder_back_whole(cli, tmp_path):
    tree = make_tree(tmp_path / "proj")
    script = "./run.sh; id -un; pwd; cp run.sh made; ln -s /etc proj/etc"
    flags = "-f", tree, "-f", tree / "run.sh", "-o", "made", "-O", "proj", "--output-dir", "out"
    where = "--user", "root", "--cwd", "/app", "--max-processes", "50", "--cpu-timeout", "60"
    done = cli("run", *flags, *where, "sh", "-c", script, cwd=tmp_path)
    assert done.stdout == b"ran\nroot\n/app\n"
    assert b"left out out/proj/etc: it is a link" in done.stderr
    assert described(tmp_path / "out/proj") == described(tree)
    assert (tmp_path / "out/made").stat().st_mode & 0o777 == 0o755


def test_run_saves_no_folder_through_a_link(cli, tmp_path):
    for name in "here", "elsewhere":
        (tmp_path / name).mkdir()
    (tmp_path / "here/d").symlink_to("../elsewhere")
    done = cli("run", "-O", "d", "mkdir", "-p", "d/e", cwd=tmp_path / "here", code=125)
    assert b"would land outside" in done.stderr
    assert described(tmp_path / "elsewhere") == {}


def test_sessions_copies_folders_and_shows_the_user(cli, tmp_path):
    tree = make_tree(tmp_path / "in")
    with cli.client() as cage, cage.session(cwd="/tmp/place", wait=WAIT) as session:
        cli("sessions", "upload", session.id, tree, "/srv/app", "--user", "root")
        cli("sessions", "download", session.id, "/srv/app", tmp_path / "out", "--user", "root")
        assert "No such file" in cli.refusal("sessions", "download", session.id, "x", tmp_path)
        assert "cannot save" in cli.refusal(
            "sessions", "download", session.id, "/etc/passwd", tmp_path
        )
        assert b"/tmp/place" in cli("sessions").stdout
    assert described(tmp_path / "out") == described(tree)


@pytest.mark.parametrize(
    ("limit", "said"),
    [("cpu", "2 s of processor time; --cpu-timeout gives"), ("wall", "9 s; --timeout gives")],
)
def test_run_says_which_limit_timed_out(limit, said, capsys):
    result = Result(job_id="", status=Status.TIMED_OUT, risk=Risk.MEDIUM, limit=limit)
    assert exit_code(result, Action.shell("true", timeout=9, cpu_timeout=2)) == 124
    assert said in capsys.readouterr().err
