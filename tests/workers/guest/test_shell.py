"""What a shell remembers, with this host's bash. The conformance suite tries it in sandboxes."""

import os
import subprocess
from importlib import resources
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldcage_workers.guest.protocol import Refusal
from goldcage_workers.guest.session import shell as guest
from tests.support.waiting import WAIT

USUAL = {b"PATH": b"/usr/bin:/bin", b"LANG": b"C.UTF-8", b"WHOLE": b"session"}


class Shell:
    """Starts bash as the agent does."""

    def __init__(self, folder):
        self.folder, self.usual = folder, dict(USUAL)
        self.state = bytes(folder / "state")
        (folder / "gone").mkdir()

    def run(self, script, *args, env=None, saves=True):
        guest.commit(self.state)
        own = {name.encode(): os.fsencode(value) for name, value in (env or {}).items()}
        variables = self.usual | guest.environment(self.state, self.usual, own, saves=saves)
        variables[b"BASH_ENV"] = str(resources.files(guest.__package__) / "shell.bash")
        variables[b"__goldcage_gone"] = self.folder / "gone"
        return self.bash(script, args, variables)

    def bash(self, script, args=(), variables=USUAL):
        (self.folder / "script").write_text(script)
        done = subprocess.run(
            ["bash", self.folder / "script", *args],
            env=variables,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=WAIT,
            check=False,
        )
        out, err = map(os.fsdecode, (done.stdout, done.stderr))
        return SimpleNamespace(code=done.returncode, out=out, err=err)

    def __call__(self, script, *args, **options):
        """The output of a script that must succeed, and say nothing else."""
        done = self.run(script, *args, **options)
        assert (done.code, done.err) == (0, ""), done
        return done.out


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("mkdir -p 'a b/c'; cd 'a b'; cd c", "pwd; cd -"),
        ("mkdir -p real; ln -sfn real link; cd link", "pwd; pwd -P"),
        ("pushd /usr >/dev/null; pushd /tmp >/dev/null", "dirs; popd; popd"),
        ("a=1; export b=$'x\\ny\\xff'; export -n WHOLE", "declare -p a b WHOLE; env | sort"),
        ("unset WHOLE IFS", "echo ${WHOLE-unset} ${IFS-unset}"),
        ("a=(1 '2 3' [9]=4); declare -A m=(['k ]']=v) none", "none[x]=1; declare -p a m none"),
        ("declare -i n=1; declare -r r=1; declare -n ref=n", "ref+=1; declare -p n r ref"),
        ("readonly IFS=:; uid=1; REPLY=kept; shopt -s nocasematch", "declare -p IFS uid REPLY"),
        ("f() { cat <<X\n$1\nX\n}; export -f f", "f one; bash -c 'f two'; declare -Fx"),
        ("shopt -s extglob\nf() { echo @(script); }\nshopt -u extglob", "declare -f f"),
        ("cd() { echo mine; }; printf() { :; }; declare() { :; }; set() { :; }", "cd /; pwd"),
        ("alias ll='echo long' builtin=false echo='echo again'", "ll x"),
        ("set -uaC -o pipefail +B; shopt -s globstar; shopt -u sourcepath", "set -o; shopt"),
        ("set -o posix; a=1", "set -o; echo $a"),
        ("unset $(compgen -v) 2>/dev/null; a=1", "echo $a ${WHOLE-unset} [,]new"),
        ("umask 777", "umask"),
        ("PATH=/nowhere; a=1", "echo $PATH $a"),
    ],
)
def test_two_scripts_do_what_they_would_as_one(shell, first, second):
    as_one = shell.bash(f"shopt -s expand_aliases\n{first}\n{second}")
    assert as_one.out
    shell(first)
    shell("")
    assert shell(second) == as_one.out


@pytest.mark.parametrize(
    "ending",
    [
        "exit 7",
        "set -e; false; a=late",
        "if then",
        "echo 'unclosed",
        "set -u; echo $unset",
        "no-such-command",
        "kill $$",
        "f() { local a=1 b=1; local -r c=1; local -n d=a; exit 3; }; g() { local a; f; }; g",
        "trap 'echo bye $? $a' EXIT; exit 4",
        "set -e; trap 'echo bye $?; exit 9' 0; false",
        "f() { local b=mine; trap 'echo $b' EXIT; exit 1; }; f",
        "trap 'echo no' EXIT; trap - EXIT",
        "trap '' exit",
        "trap 'echo one' EXIT; old=$(trap -p EXIT); trap 'echo two' EXIT; eval \"$old\"",
        "(trap 'echo inner' EXIT; a=inner); echo outer",
        "f() { trap 'echo left; trap - RETURN' RETURN; trap : INT; echo in; }; f; f; echo out",
        "trap 'echo failed' ERR; false; trap - ERR; false",
        "trap 'echo caught' USR1; kill -USR1 $$",
        "set -x; trap 'echo bye' EXIT",
        "set -x; exit 2",
        "exec >/dev/null 2>&1 3>&-",
        "echo $0 $# $1 $LINENO ${BASH_SOURCE[@]} $?; ls /proc/self/fd",
    ],
)
def test_a_script_ends_as_in_plain_bash_and_what_it_did_is_kept(shell, ending):
    script = f"cd /usr; a=kept\n{ending}\n"
    assert shell.run(script, "arg") == shell.bash(script, ["arg"])
    assert shell.run("echo $PWD $a ${b-}${c-}${d-}").out == "/usr kept\n"


def test_an_integer_that_holds_no_number_costs_no_other_variable(shell):
    shell("for n in {a..z}; do declare $n=$n; done; m='no number'; declare -i m; f() { echo f; }")
    assert shell("echo $a$e$l$o$t$z; f") == "aelotz\nf\n"


def test_a_function_that_bash_cannot_read_back_is_named_and_costs_no_other(shell):
    shell("a() { echo a; }; function m=n { :; }; z() { echo z; }; export -f z")
    done = shell.run("a; bash -c z; declare -F | grep -q m=n")
    assert done.out == "a\nz\n"
    assert ("forgot its function m=n" in done.err) == bool(done.code)  # A newer bash may read it.
    assert shell("a; z") == "a\nz\n"


def test_tracing_shows_only_the_scripts_own_commands(shell):
    shell("set -x")
    assert shell.run("echo a").err == "+ echo a\n"


@pytest.mark.parametrize("ending", ["kill -9 $$", "exec true"])
def test_a_script_that_cannot_save_leaves_the_shell_as_it_was(shell, ending):
    shell("a=before")
    shell.run(f"a=after; {ending}")
    assert shell("echo $a") == "before\n"


def test_a_state_that_was_cut_short_is_not_taken(shell):
    shell("a=before")
    shell("a=after")
    os.truncate(shell.state + b",new", os.path.getsize(shell.state + b",new") - 1)
    assert shell("echo $a") == "before\n"


def test_a_steps_own_variables_come_first_and_last_for_that_step(shell):
    show = "echo $WHOLE $a ${b-none}; printenv odd.name || :"
    own = {"WHOLE": "1", "a": "2", "b": "3", "odd.name": "4"}
    assert shell(show, env=own) == "1 2 3\n4\n"
    shell("readonly a=shells")
    assert shell(show, env=own) == "1 2 3\n4\n"
    assert shell(show) == "session shells none\n"
    shell("b=changed", env={"b": "given"})
    assert shell("printenv b") == "changed\n"


def test_a_script_that_only_reads_the_state_changes_none(shell):
    shell("a=1; cd /usr")
    assert shell("echo $a $PWD; a=2", saves=False) == "1 /usr\n"
    assert shell("echo $a") == "1\n"


def test_a_shell_whose_folder_has_gone_is_in_no_other(shell):
    shell("mkdir doomed; cd doomed; rmdir ../doomed")
    done = shell.run("ls -A")
    assert (done.code, done.out) == (0, "")
    assert "doomed is gone; cd to an absolute path" in done.err
    (shell.folder / "doomed").mkdir()
    assert shell("pwd") == f"{shell.folder}/doomed\n"


def test_the_sessions_own_bash_env_is_read_once(shell):
    (shell.folder / "env").write_text("count=$((count + 1))")
    shell.usual[b"BASH_ENV"] = bytes(shell.folder / "env")
    assert [shell("echo $count ${BASH_ENV##*/}") for _ in range(2)] == ["1 env\n"] * 2


def test_the_sessions_own_options_apply_unless_they_would_stop_it_remembering(shell):
    shell.usual[b"SHELLOPTS"] = b"errexit:nounset:pipefail:noclobber:allexport"
    shell("a=1", env={"b": "2"})
    assert shell("echo $a $-; env | grep -c goldcage || :", env={"c": "3"}) == "1 aehuBC\n0\n"
    shell.usual[b"POSIXLY_CORRECT"] = b"1"
    with pytest.raises(Refusal, match="POSIX mode"):
        shell("")


@settings(max_examples=15)
@given(st.lists(st.binary().map(lambda data: data.replace(b"\0", b"")), min_size=1, max_size=5))
def test_any_bytes_stay_data(tmp_path_factory, values):
    shell = Shell(tmp_path_factory.mktemp("shell"))
    shell('a=("$@"); b=$1', *values)
    printed = os.fsencode(shell('printf "%s\\0" "$b" "${a[@]}"'))
    assert printed.split(b"\0")[:-1] == [values[0], *values]
