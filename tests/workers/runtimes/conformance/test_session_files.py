"""A session's direct calls on files, and its steps' inputs and outputs."""

import errno
import io
import tarfile

import pytest

from goldcage import InvalidAction
from goldcage_core.contract import saving, trees
from goldcage_core.contract.operations import Download, Upload
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from tests.support.trees import archive, described, make_tree
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.stepping import Stepping
from tests.workers.support import Recorder


def causes(session, kind, paths, **options):
    steps = {path: session.run(kind, path=path, stdin=b"new", **options) for path in paths}
    assert [step.files for step in steps.values() if step.errno] == [{}] * len(paths)
    return {path: errno.errorcode[step.errno] for path, step in steps.items()}


@shows(Feature.SESSIONS)
def test_files_are_written_read_and_listed_by_either_kind_of_path(session):
    data = bytes(range(256)) * 2000
    session.write("made/deep/a b.bin", data)
    session.write("/work/made/empty", b"")
    session.write("/tmp/new/ü", b"text")
    assert (session.read("/work/made/deep/a b.bin"), session.read("made/empty")) == (data, b"")
    made = "cat /tmp/new/ü; stat -c ' %U %a' made/deep made/empty"
    assert session.shell(made) == "text sandbox 755\n sandbox 644\n"
    session.shell("cd made; ln -s empty link; mkfifo pipe; printf x >$'\\xff'; chmod 700 empty")
    session.write("made/link", b"abc")
    assert session.shell("stat -c %a made/empty") == "700\n"
    assert session.run("list", path="made").entries == (
        ("\\xff", "file", 1),
        ("deep", "directory", 0),
        ("empty", "file", 3),
        ("link", "link", 0),
        ("pipe", "other", 0),
    )


@shows(Feature.SESSIONS)
def test_a_call_fails_with_its_cause_and_never_hangs(session):
    session.shell("mkdir bad; cd bad; mkfifo pipe; ln -s loop loop; echo old >shut; chmod 0 shut")
    either = {
        "/etc": "EISDIR",
        "bad/pipe": "EINVAL",
        "/dev/zero": "EINVAL",
        "bad/loop": "ELOOP",
        "bad/shut": "EACCES",
        "bad/shut/below": "ENOTDIR",
        "x" * 300: "ENAMETOOLONG",
        "a\0b": "EINVAL",
        "": "ENOENT",
    }
    assert causes(session, "write", either) == either
    assert causes(session, "read", [*either, "absent"]) == either | {"absent": "ENOENT"}
    assert causes(session, "read", ["/etc/passwd"], max_file_bytes=9) == {"/etc/passwd": "EFBIG"}
    unlisted = {"bad/pipe": "ENOTDIR", "absent": "ENOENT"}
    assert causes(session, "list", unlisted) == unlisted
    assert session.shell("chmod 600 bad/shut; cat bad/shut") == "old\n"


@shows(Feature.SESSIONS)
def test_calls_have_the_actions_user_and_view(session):
    root = [name for name, *_ in session.run("list", path="../../..").entries]
    assert root == session.shell("LC_ALL=C ls -A /").split()
    assert causes(session, "write", ["/run/planted"]) == {"/run/planted": "EACCES"}
    assert causes(session, "write", ["/usr/planted"])["/usr/planted"] in ("EROFS", "EACCES")
    # The agent's descriptors hold the stream to the host, and process 1's is root's.
    for path in "/proc/self/fd", "/proc/1/root/":
        assert session.run("list", path=path).errno in (errno.ENOENT, errno.EACCES), path


@shows(Feature.SESSIONS)
def test_a_steps_inputs_and_outputs_have_them_too(session):
    session.shell("mkdir io; cd io; echo old >in; ln -s /run away; echo >shut; chmod 0 shut")
    step = session.run("shell", "cp io/in io/out", files={"io/in": b"new"}, outputs=["io/*"])
    assert step.files == {"io/in": b"new", "io/out": b"new"}
    assert set(step.file_errors) == {"io/away", "io/shut"}
    step = session.run("shell", "mkdir io/.a io/b; touch io/.a/c; chmod 0 io/b", outputs=["io"])
    assert set(step.files) == {"io/in", "io/out", "io/.a/c"}
    assert set(step.file_errors) == {"io/away", "io/shut", "io/b"}
    with pytest.raises(InvalidAction, match=r"'io/away/planted' could not be written: Permission"):
        session.run("shell", "touch io/ran", files={"io/away/planted": b"", "after": b""})
    session.shell("test ! -e io/ran -a ! -e /run/planted")


@shows(Feature.SESSIONS, Feature.TOOLS)
def test_calls_need_neither_python_nor_a_shell(sandboxes):
    images = ImageStore(sandboxes.settings.home)
    with Stepping(sandboxes, {"image": narrow(images, images.get("base"), ["sort"])}) as session:
        for kind, program in ("python", "python3"), ("shell", "bash"):
            with pytest.raises(InvalidAction, match=f"the image has no {program}"):
                session.run(kind)
        session.write("in", b"b\na\n")
        step = session.run("command", args=["sort", "in", "-o", "out"], outputs=["o*"])
        assert step.files["out"] == session.read("out") == b"a\nb\n"
        assert [name for name, *_ in session.run("list", path=".").entries] == ["in", "out"]


def perform(session, operation, most=64 << 20, **who):
    sink = Recorder()
    return session.stepper.perform(operation, sink, most, **who), sink.files.get("content")


@shows(Feature.SESSIONS)
def test_a_folder_is_uploaded_merged_and_downloaded_whole(session, tmp_path):
    tree = make_tree(tmp_path / "in")
    session.shell("mkdir -p /tmp/tree; cd /tmp/tree; echo >extra; ln -s /etc/passwd run.sh")
    for _ in range(2):
        assert perform(session, Upload.of(tree, "/tmp/tree"))[0].status == "succeeded"
    script = "cd /tmp/tree; ./run.sh; rm extra; echo >shut; chmod 0 shut; stat -c %U .git"
    assert session.shell(script) == "ran\nsandbox\n"
    session.shell("python3 -c \"import socket; socket.socket(1).bind('/tmp/tree/socket')\"")
    outcome, data = perform(session, Download("/tmp/tree"))
    assert outcome.file_errors.keys() == {"shut", "socket"}
    assert saving.save(io.BytesIO(data), tmp_path / "out") == {}
    copied, given = described(tmp_path / "out"), described(tree)
    assert copied.keys() == given.keys()
    assert all(copied[name] == given[name] for name in given if not (tree / name).is_dir())

    step = session.shell("a/b/run.sh; ./program", **folder_and_program(tree))
    assert step == "ran\nran\n"


def folder_and_program(tree):
    files = {"a/b": lambda: trees.packed(str(tree)), "program": (tree / "run.sh").read_bytes()}
    return {"files": files, "unpack": ["a/b"], "modes": {"program": "700"}}


@shows(Feature.SESSIONS)
def test_a_copy_that_fails_says_where_and_keeps_the_session(session):
    session.shell("mkdir -p /tmp/faults/folder; cd /tmp/faults; truncate -s 1T big; mkfifo pipe")
    after = ("after", tarfile.REGTYPE, bytes(1 << 20))
    faults = [
        (Upload("/tmp/faults", archive(("folder", tarfile.REGTYPE, b""), after)), "EISDIR"),
        (Upload("/tmp/faults/big", archive(after)), "ENOTDIR"),
        (Upload("/run/planted", archive(after)), "EACCES"),
        (Upload("/tmp/faults", archive(("../up", tarfile.REGTYPE, b""))), "EBADMSG"),
        (Upload("/tmp/faults", archive(after)[:9000]), "EBADMSG"),
        (Upload("/tmp/faults", b""), "EBADMSG"),
        (Download("/tmp/faults"), "EFBIG"),
        (Download("/tmp/faults/pipe"), "EINVAL"),
        (Download("/tmp/faults/absent"), "ENOENT"),
    ]
    outcomes = [perform(session, operation) for operation, _ in faults]
    assert [(errno.errorcode[outcome.errno], data) for outcome, data in outcomes] == [
        (cause, None) for _, cause in faults
    ]
    assert outcomes[0][0].file_errors == {"/": "Is a directory, at 'folder' in the folder"}
    assert session.shell("echo alive") == "alive\n"


@shows(Feature.SESSIONS)
def test_the_whole_system_can_be_packed_as_it_is(session, run):
    session.shell(
        "mkdir -p ~/packed; cd ~/packed; echo >a; ln -f a b; ln -sf /etc/passwd c; echo >d"
    )
    tops = session.shell("ls -A /").split()
    without = (
        *(f"/{top}" for top in tops if top not in ("home", "proc")),
        "/home/sandbox/packed/d",
    )
    user = "sandbox" if run.risk == "low" else "root"
    _, data = perform(session, Download("/", without=without), user=user)
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        found = {each.name: each for each in tar}
    assert {name.split("/")[1] for name in found if name.count("/") > 1} == {"home"}
    assert found["./proc"].isdir()
    a, b, c, d = (found.get(f"./home/sandbox/packed/{name}") for name in "abcd")
    assert (a.uid, a.gid, a.uname, b.linkname, c.linkname, d) == (
        *(1000, 1000, "", a.name, "/etc/passwd", None),
    )
