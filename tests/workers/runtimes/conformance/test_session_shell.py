"""A session's shells, in sandboxes. tests/workers/guest has all that one remembers."""

from functools import partial

from goldcage_workers.guest.session.shell import FOLDER, MAX_MB
from tests.workers.runtimes.conformance.features import Feature, shows


@shows(Feature.SESSIONS)
def test_a_virtual_environment_stays_active_until_it_is_left(session):
    shell = partial(session.shell, shell_name="venv")
    session.shell("python3 -m venv --without-pip repo/.venv")
    shell("cd repo && . .venv/bin/activate")
    assert shell("pwd; which python") == "/work/repo\n/work/repo/.venv/bin/python\n"
    shell("deactivate")
    plain = "env | grep -Ev '^(PWD|OLDPWD|PS1)=' | sort"
    assert shell(plain) == session.shell(plain)
    assert session.shell("pwd", shell_name="another") == session.shell("pwd") == "/work\n"


@shows(Feature.SESSIONS)
def test_a_shell_outlives_each_way_that_a_script_can_end(session):
    shell = partial(session.run, "shell", shell_name="endings")
    assert shell("cd /tmp; a=(1); f() { echo ${a[@]} $PWD; }; exit 7").exit_code == 7
    broken = shell("a+=(2)\nif then")
    assert (broken.exit_code, "line 2: syntax error" in broken.stderr) == (2, True)
    assert shell("a+=(3); set -e; trap 'set +e; echo bye' EXIT; false").stdout == "bye\n"
    assert shell("a+=(lost); sleep 999", timeout=0.3).status == "timed_out"
    stopped = session.until(
        "began", "shell", "a+=(lost); echo began; sleep 999", shell_name="endings"
    )
    assert stopped.status == "cancelled"
    assert shell("f; cat; echo $1", stdin=b"in ", args=["arg"]).stdout == "1 2 3 /tmp\nin arg\n"


@shows(Feature.SESSIONS)
def test_a_process_begins_as_its_shell_is_and_changes_nothing_of_it(session):
    session.shell("cd /tmp; a=1", shell_name="parent")
    process = session.start("shell", "echo $a $PWD; a=2", shell_name="parent")
    assert process.result().stdout == "1 /tmp\n"
    assert session.shell("echo $a", shell_name="parent") == "1\n"


@shows(Feature.SESSIONS)
def test_a_state_past_the_limit_is_refused_aloud_and_takes_no_room(session):
    shell = partial(session.run, "shell", shell_name="large")
    shell("a=kept")
    session.shell(f"head -c {MAX_MB - 1}M /dev/zero >{FOLDER}/$UID/filler")
    too_large = shell("printf -v a %1100000s ''")
    assert too_large.exit_code == 0
    assert "did not keep this script's changes" in too_large.stderr
    assert session.shell("b=1", shell_name="beside large") == ""
    assert session.shell("echo $b", shell_name="beside large") == "1\n"
    assert shell("echo $a").stdout == "kept\n"
    session.shell(f"rm {FOLDER}/$UID/filler")


@shows(Feature.SESSIONS, Feature.ROOT)
def test_no_user_reads_or_writes_anothers_shell(session):
    session.shell("secret=roots", shell_name="mine", user="root")
    assert session.shell("echo ${secret-none}", shell_name="mine") == "none\n"
    tried = session.run("shell", f"cd {FOLDER}; cat 0/mine*; echo >0/mine; mkdir 5")
    assert (tried.stdout, tried.stderr.count("Permission denied")) == ("", 3)
    assert session.shell("echo $secret", shell_name="mine", user="root") == "roots\n"
