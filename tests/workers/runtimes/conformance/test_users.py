"""An action's user and working directory, and the system that root may change."""

import json

import pytest

from goldcage import InvalidAction
from goldcage_workers.guest.user import ROOT_CAPABILITIES
from tests.support.waiting import WAIT
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import SMALL, printed
from tests.workers.stepping import Stepping


def alone(run, kind, source, **options):
    return run.cage.run(run.action(kind, source, **options), wait=WAIT)


@shows(Feature.ROOT, Feature.FRESH)
def test_root_changes_the_system_and_the_next_action_finds_it_as_built(run):
    change = """
        set -e
        mkdir /testbed; echo changed >>/etc/debian_version; rm /usr/bin/bc
        mv /usr/share/misc /usr/share/moved; useradd -m tester; chown tester /testbed
        echo "$(id -u) $HOME $USER $(stat -c %U /testbed) $(tail -1 /etc/debian_version)"
    """
    look = "ls -d /testbed /usr/bin/bc /usr/share/m{isc,oved}; grep -c changed /etc/debian_version"
    assert printed(alone(run, "shell", change, user="root")) == "0 /root root tester changed\n"
    assert alone(run, "shell", look, user="root").stdout == b"/usr/bin/bc\n/usr/share/misc\n0\n"


@shows(Feature.ROOT)
def test_root_has_dockers_capabilities_and_none_over_the_agent(run):
    script = """
        import ctypes, json, os, resource, socket, stat
        def refused(attempt, *args):
            try:
                attempt(*args)
            except (OSError, ValueError):
                return True
            return False
        def open_the_disk():
            os.mknod("/dev/disk", stat.S_IFBLK | 0o600, os.makedev(254, 0))
            open("/dev/disk", "rb")
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        socket.create_server(("127.0.0.1", 80))
        print(json.dumps([
            {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")}.pop(),
            status["CapEff"] == status["CapBnd"],
            ctypes.CDLL(None).mount(b"none", b"/mnt", b"tmpfs", 0, None) == -1,
            refused(open_the_disk),
            refused(open, "/proc/1/mem", "rb"),
            refused(resource.setrlimit, resource.RLIMIT_NPROC, (9999, 9999)),
        ]))
    """
    mask, *held = json.loads(printed(alone(run, "python", script, user="root")))
    assert mask == sum(1 << number for number in ROOT_CAPABILITIES.values())
    assert held == [True] * 5


@shows(Feature.ROOT, Feature.DISK)
def test_the_system_and_the_working_directory_share_disk_mb(run):
    script = "head -c 10M /dev/zero >/usr/a && echo first; head -c 10M /dev/zero >b && echo second"
    result = alone(run, "shell", script, user="root", **SMALL)
    assert result.stdout == b"first\n"
    assert "No space left" in result.stderr_text


@shows(Feature.ROOT)
@pytest.mark.parametrize(
    ("user", "ids"),
    [
        ("nobody", "65534 65534 /nonexistent"),
        (4242, "4242 0 /"),
        ("sandbox:0", "1000 0 /home/sandbox"),
    ],
)
def test_any_name_or_number_owns_its_new_folder_and_its_inputs(run, user, ids):
    script = "echo $(id -u) $(id -g) $HOME; stat -c %u . .. in/a | uniq; cp in/a out"
    options = {"user": user, "cwd": "/new/app", "files": {"in/a": "text"}, "outputs": ["out"]}
    result = alone(run, "shell", script, **options)
    assert printed(result) == f"{ids}\n{ids.split()[0]}\n"
    assert result.files["out"] == b"text"


@shows(Feature.ROOT)
@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"user": "nobdy"}, "no user 'nobdy'"),
        ({"user": "root:nobdy"}, "no group 'nobdy'"),
        ({"user": 1 << 32}, "a number from 0"),
        ({"cwd": "/root"}, "'/root' cannot be used: Permission denied"),
        ({"cwd": "/etc/passwd"}, "cannot be used: Not a directory"),
        ({"cwd": "/etc", "files": {"passwd": ""}}, "could not be written: Permission denied"),
    ],
)
def test_what_the_image_cannot_give_is_denied_with_the_cause(run, options, why):
    result = alone(run, "shell", "echo ran", **options)
    assert (result.status, result.stdout) == ("denied", b"")
    assert why in result.error


@shows(Feature.FOLDER, Feature.UNPRIVILEGED)
def test_outputs_are_read_with_the_actions_own_powers(run):
    result = alone(run, "shell", "true", cwd="/etc", outputs=["shadow", "hostname"])
    assert (list(result.files), list(result.file_errors)) == (["hostname"], ["shadow"])


@shows(Feature.FOLDER)
@pytest.mark.parametrize(("cwd", "path"), [("a/b", "/work/a/b"), ("/tmp/../tmp/a/", "/tmp/a")])
def test_cwd_holds_the_inputs_and_outputs_and_is_on_pythons_path(run, cwd, path):
    script = "import os, mine; print(os.getcwd(), file=open('out', 'w'))"
    result = alone(run, "python", script, cwd=cwd, files={"mine.py": ""}, outputs=["out"])
    assert (printed(result), result.files["out"].decode()) == ("", f"{path}\n")


@shows(Feature.FOLDER, lacking=True)
def test_a_module_takes_no_cwd(run):
    with pytest.raises(InvalidAction, match="cwd"):
        run.cage.submit(run.named("cat", cwd="/app"))


@shows(Feature.ROOT, lacking=True)
def test_root_is_refused_at_submission(run):
    with pytest.raises(InvalidAction, match="only 'sandbox' may run"):
        run.cage.submit(run.named("cat", user="root"))


@shows(Feature.ROOT, Feature.SHARING)
def test_root_never_shares_a_kernel(run):
    (result,) = run.cage.map([run.action("shell", "id", user="root")], WAIT, share_kernel=True)
    assert (result.status, result.attempts) == ("denied", [])
    assert "share_kernel" in result.error


@shows(Feature.ROOT, Feature.SESSIONS)
def test_steps_and_file_calls_have_their_sessions_user_and_folder_or_their_own(run):
    def step(kind, source, **options):
        return session.run(run.action(kind, source, **options), WAIT)

    where = "import os; print(os.getuid(), os.getcwd(), 'x' in dir())"
    with run.cage.session(risk=run.risk, user="root", cwd="/app", wait=WAIT) as session:
        session.write("note", "text")
        step("python", "x = 1")
        assert printed(step("shell", "stat -c %u $PWD/note; pwd")) == "0\n/app\n"
        assert printed(step("shell", "id -u; pwd", user="sandbox", cwd="/work")) == "1000\n/work\n"
        assert printed(step("python", where, cwd="sub")) == "0 /app/sub True\n"
        assert printed(step("python", where, user="sandbox")) == "1000 /app False\n"
        assert printed(step("python", where)) == "0 /app True\n"
        assert "no user 'nobdy'" in step("shell", "id", user="nobdy").error
        assert session.read("/app/note") == b"text"


@shows(Feature.ROOT, Feature.SESSIONS)
def test_a_session_of_an_unknown_user_is_refused(run):
    with pytest.raises(InvalidAction, match="no user 'nobdy'"):
        run.cage.session(risk=run.risk, user="nobdy", wait=WAIT)


@shows(Feature.ROOT, Feature.SESSIONS)
def test_a_session_outlives_root_killing_every_python(sandboxes):
    with Stepping(sandboxes) as session:
        session.shell("touch kept")
        session.shell("pkill python3; pkill -9 python3; kill -9 1; true", user="root")
        assert session.shell("ls") == "kept\n"


@shows(Feature.ROOT, Feature.SESSIONS)
def test_a_cell_imports_what_root_installs_after_its_python_began(sandboxes):
    with Stepping(sandboxes) as session:
        folder = session.value("import site, json; site.getsitepackages()[0]")
        install = f"cd {folder}; echo 'A = 1' >plain.py; echo /opt >new.pth; echo B=2 >/opt/edit.py"
        session.shell(install, user="root")
        assert session.value("import plain, edit; plain.A, edit.B") == "(1, 2)"


@shows(Feature.SESSIONS)
def test_a_step_learns_the_size_of_its_input(session):
    assert session.value("import os; os.fstat(0).st_size", stdin=b"four") == "4"
    assert session.shell("stat -Lc %s /dev/stdin", stdin=b"three") == "5\n"


@shows(Feature.FOLDER, Feature.FRESH)
@pytest.mark.parametrize("cwd", ["/dev/kept", "/run/goldcage", "/var/run/action/new"])
def test_cwd_gives_no_folder_in_the_agents_own(run, cwd):
    result = alone(run, "shell", "echo ran", cwd=cwd)
    assert (result.status, result.stdout) == ("denied", b"")
    assert "Permission denied" in result.error


@shows(Feature.ROOT)
def test_work_belongs_to_the_actions_user(run):
    result = alone(run, "shell", "stat -c %U . a", user="nobody", files={"a": ""})
    assert printed(result) == "nobody\nnobody\n"


@shows(Feature.ROOT, Feature.SESSIONS)
def test_another_user_neither_reads_a_root_step_nor_runs_before_it(sandboxes):
    with Stepping(sandboxes) as session:
        session.shell("echo 'print(\"planted\")' >sitecustomize.py; echo A=1 >mine.py")
        grader = session.run("python", "import mine; print(mine.A)  # answer", user="root")
        session.shell(": answer", user="root")
        seen = session.run("command", args=["grep", "-rls", "# answer\\|: answer", "/run"])
    assert (grader.stdout, seen.stdout) == ("1\n", "")
