"""Describing, making, moving and removing a session's paths."""

import errno
import json
from datetime import UTC, datetime

from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.operations import MakeFolder, Move, Remove, Stat, Walk, Write
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.stepping import Stepping
from tests.workers.support import Recorder

DESCRIBE = (
    "find . -printf '%p %y %m %u %l' \\( -type f -printf ' %n %s %Ts' -o -true \\) -printf '\\n'"
)
DEEP = """
    import os
    for _ in range(1500):
        os.mkdir("deep")
        os.chdir("deep")
    open("end", "w").close()
"""
"""Past the longest path, Python's recursion limit, and the usual limit on open files."""


def perform(session, operation, **who):
    return session.stepper.perform(operation, Recorder(), 1 << 20, **who)


def done(session, operation, **who):
    outcome = perform(session, operation, **who)
    assert outcome.status == "succeeded", outcome
    return outcome.value


def cause(session, operation, **who):
    return errno.errorcode.get(perform(session, operation, **who).errno)


def stat(session, *args, **who):
    return FileStat.model_validate_json(done(session, Stat(*args), **who))


def walk(session, *args, **who):
    outcome = session.stepper.perform(Walk(*args), sink := Recorder(), 0, **who)
    assert outcome.status == "succeeded", outcome
    return [FileStat.model_validate(each) for each in json.loads(sink.files["content"])]


def described(session, folder):
    return sorted(session.shell(f"cd {folder}; {DESCRIBE}").splitlines())


@shows(Feature.SESSIONS)
def test_stat_describes_each_kind_of_path(session):
    session.shell("""
        mkdir stat; cd stat; printf abc >file; chmod 640 file; touch -d @1000000000.5 file
        ln -s file link; ln -s $'\\xff' broken; mkfifo pipe
    """)
    file = FileStat(
        path="/work/stat/file",
        kind="file",
        size=3,
        mode="640",
        uid=1000,
        gid=1000,
        owner="sandbox",
        group="sandbox",
        modified=datetime.fromtimestamp(1000000000.5, UTC),
    )
    assert stat(session, "stat/file") == stat(session, "link", True, cwd="/work/stat") == file
    link = stat(session, "stat/../stat/link")
    assert (link.path, link.kind, link.target) == ("/work/stat/link", "link", "file")
    assert stat(session, "stat/broken").target == "\\xff"
    assert stat(session, "stat/pipe").kind == "other"
    folder = stat(session, "/tmp/")
    assert (folder.path, folder.kind, folder.mode) == ("/tmp", "directory", "1777")
    assert cause(session, Stat("stat/broken", True)) == cause(session, Stat("absent")) == "ENOENT"
    assert cause(session, Stat("stat/file/below")) == "ENOTDIR"


@shows(Feature.SESSIONS)
def test_a_walk_goes_down_in_order_and_enters_no_link_or_closed_folder(session):
    session.shell("""
        mkdir -p walk/{a/b/c,shut/in,dim/in}; ln -s walk way; cd walk; printf abc >a/file
        touch a.txt; ln -s a link; chmod 0 shut; chmod 444 dim
    """)
    names = ["a", "a/b", "a/file", "a.txt", "dim", "link", "shut"]
    assert walk(session, "walk", 2) == [stat(session, f"walk/{name}") for name in names]
    assert [each.path for each in walk(session, "./a/", 9, cwd="/work/way")] == [
        f"/work/way/a/{name}" for name in ("b", "b/c", "file")
    ]
    assert [each.path for each in walk(session, "way")] == [
        f"/work/way/{name}" for name in names if "/" not in name
    ]
    assert walk(session, "walk/a/b/c") == []
    causes = [cause(session, Walk(f"walk/{name}")) for name in ("a.txt", "absent", "shut")]
    assert causes == ["ENOTDIR", "ENOENT", "EACCES"]


@shows(Feature.SESSIONS)
def test_a_walks_limit_is_for_all_of_its_folders_together(session):
    session.value("""
        import os
        for folder in "/dev/shm/many/a", "/dev/shm/many/b":
            os.makedirs(folder)
            open(f"{folder}/0", "w").close()
            for n in range(1, 4999):
                os.link(f"{folder}/0", f"{folder}/{n}")
    """)
    assert len(walk(session, "/dev/shm/many", 2)) == 10_000
    session.write("/dev/shm/many/c", b"")
    assert cause(session, Walk("/dev/shm/many", 2)) == "E2BIG"
    done(session, Remove("/dev/shm/many", True))


@shows(Feature.SESSIONS)
def test_a_write_replaces_a_files_attributes_or_leaves_them(session):
    first = {"user.a.b": "\u00e9\0\n", "user.empty": ""}
    for folder in "/work/marked", "/tmp/marked", "/home/sandbox/marked":
        path = f"{folder}/file"
        done(session, Write(path, b"1", attributes=first))
        done(session, Write(path, b"2"))
        session.shell(f"ln -s file {folder}/link")
        assert [each.attributes for each in walk(session, folder)] == [first, {}]
        assert stat(session, f"{folder}/link", True).attributes == first
        done(session, Write(path, b"3", attributes={"user.c": "d"}))
        seen = session.value(f"import os; os.listxattr({path!r}), os.getxattr({path!r}, 'user.c')")
        assert seen == "(['user.c'], b'd')"
        session.shell(f"chmod 200 {path}")
        assert stat(session, path).attributes == {}
        done(session, Write(path, b"4", attributes={}))
        session.shell(f"chmod 600 {path}")
        assert (stat(session, path).attributes, session.read(path)) == ({}, b"4")


@shows(Feature.SESSIONS)
def test_mkdir_makes_parents_and_says_whether_it_was_there(session):
    assert [done(session, MakeFolder("mk/a/b/")) for _ in range(2)] == ["true", "false"]
    assert session.shell("stat -c '%U %a' mk/a/b; touch mk/file") == "sandbox 755\n"
    assert cause(session, MakeFolder("mk/file")) == "EEXIST"
    assert cause(session, MakeFolder("mk/file/below")) == "ENOTDIR"
    assert cause(session, MakeFolder("/run/planted")) == "EACCES"


@shows(Feature.SESSIONS)
def test_remove_follows_no_link_and_empties_nothing_in_vain(session):
    session.shell("""
        mkdir -p rm/{kept,tree/a/shut,empty,fixed/a/b}; cd rm; touch {kept,tree/a}/file fixed/a/b/c
        ln -s ../../kept tree/a/link; ln -s kept link; mkfifo tree/pipe
        chmod 0 tree/a/shut; chmod 555 fixed/a/b
    """)
    faults = {
        Remove("rm/tree"): "ENOTEMPTY",
        Remove("rm/absent", True): "ENOENT",
        Remove("rm/link/", True): "ENOTDIR",
        Remove("rm/kept/.", True): "EINVAL",
        Remove("rm/kept/..", True): "EINVAL",
        Remove("/", True): "EINVAL",
    }
    assert {each: cause(session, each) for each in faults} == faults
    assert cause(session, Remove("/work", True)) in ("EBUSY", "EACCES", "EROFS")
    stuck = perform(session, Remove("rm/fixed", True))
    assert stuck.file_errors == {"/": "Permission denied, at 'a/b/c' in the folder"}
    for each in Remove("rm/tree/", True), Remove("rm/link", True), Remove("rm/empty"):
        done(session, each)
    assert session.shell("cd rm; echo * kept/*") == "fixed kept kept/file\n"


@shows(Feature.SESSIONS)
def test_move_renames_and_replaces_no_folder_that_holds_anything(session):
    session.shell("mkdir -p mv/{a,full/x}; cd mv; echo new >a/file; echo old >old; ln -s a link")
    done(session, Move("mv/a/file", "mv/old"))
    done(session, Move("mv/link", "mv/made/on/the way"))
    faults = {
        Move("mv/absent", "mv/unmade/b"): "ENOENT",
        Move("mv/a", "mv/full"): "ENOTEMPTY",
        Move("mv/old", "mv/full"): "EISDIR",
        Move("mv/a", "mv/a/unmade/b"): "EINVAL",
        Move("mv/old", "/run/planted"): "EACCES",
    }
    assert {each: cause(session, each) for each in faults} == faults
    left = "cd mv; cat old; readlink made/on/*; echo * a/*"
    assert session.shell(left) == "new\na\na full made old a/*\n"


@shows(Feature.SESSIONS)
def test_a_move_between_mounts_keeps_all_or_changes_nothing(session):
    session.shell("""
        mkdir -p far/{a/b,empty} /dev/shm/full/x; cd far; echo one >a/b/file; ln a/b/file same
        ln -s /etc/passwd link; mkfifo pipe; truncate -s 9M sparse; echo end >>sparse
        echo >run; chmod 751 run; touch -d @1000000000 run; chmod 700 a
    """)
    before = described(session, "far")
    for source, destination in ("far", "/tmp/far/away"), ("/tmp/far/away", "/dev/shm/far"):
        done(session, Move(source, destination))
        assert described(session, destination) == before
        assert cause(session, Stat(source)) == "ENOENT"
    done(session, Move("/dev/shm/far", "far"))

    assert cause(session, Move("far", "/dev/shm/full")) == "ENOTEMPTY"
    session.shell("chmod 555 far/a/b; echo >far/empty/shut; chmod 0 far/empty/shut")
    stuck = perform(session, Move("far", "/dev/shm/far")).file_errors["/"]
    assert "at 'empty/shut' in the folder, in moving it to '/dev/shm/far'" in stuck
    assert cause(session, Move("/etc/passwd", "/dev/shm/passwd")) in ("EACCES", "EROFS")
    assert session.shell("ls -A /dev/shm; rm -f far/empty/shut; cat far/a/b/file") == "full\none\n"

    stuck = perform(session, Move("far", "/dev/shm/far")).file_errors["/"]
    assert "it is whole at '/dev/shm/far', but was not all removed" in stuck
    session.shell(
        "tail -c4 /dev/shm/far/sparse | grep end; chmod -R u+w /dev/shm/*; rm -r /dev/shm/*"
    )


@shows(Feature.SESSIONS)
def test_a_move_between_mounts_keeps_attributes(session):
    done(session, Write("/tmp/tagged/file", b"", attributes={"user.a": "1"}))
    session.value("import os; os.setxattr('/tmp/tagged', 'user.b', b'2')")
    session.shell("chmod 400 /tmp/tagged/file")
    done(session, Move("/tmp/tagged", "tagged"))
    found = [stat(session, path).attributes for path in ("tagged", "tagged/file")]
    assert found == [{"user.b": "2"}, {"user.a": "1"}]


@shows(Feature.SESSIONS)
def test_no_tree_is_too_deep_to_move_or_remove(session):
    session.shell("cd /dev/shm; python3 -", stdin=DEEP.replace("\n    ", "\n").encode())
    done(session, Move("/dev/shm/deep", "/tmp/deep"))
    assert session.shell("find /tmp/deep -type f -printf '%d %f'; ls -A /dev/shm") == "1500 end"
    done(session, Remove("/tmp/deep", True))
    assert cause(session, Stat("/tmp/deep")) == "ENOENT"


@shows(Feature.SESSIONS, Feature.ROOT)
def test_root_moves_and_removes_the_images_folders_and_keeps_owners(session):
    session.shell("chown 7:12345 /usr/share/base-files/motd", user="root")
    assert cause(session, Remove("/usr/share/base-files", True)) == "EACCES"
    done(session, Move("/usr/share/base-files", "/opt/moved"), user="root")
    moved = stat(session, "/opt/moved/motd")
    assert (moved.owner, moved.group, moved.gid) == ("lp", "12345", 12345)
    assert cause(session, Remove("/work", True), user="root") == "EBUSY"
    for path in "/opt/moved", "/usr/share/lintian":
        done(session, Remove(path, True), user="root")
    assert cause(session, Stat("/usr/share/base-files")) == "ENOENT"


@shows(Feature.SESSIONS, Feature.TOOLS)
def test_these_calls_and_a_watch_need_no_program(sandboxes):
    images = ImageStore(sandboxes.settings.home)
    with Stepping(sandboxes, {"image": narrow(images, images.get("base"), ["sort"])}) as session:
        done(session, MakeFolder("/tmp/a/b"))
        watch = session.start("watch", args=[".", ""])
        watch.hears("ready")
        done(session, Move("/tmp/a", "a"))
        assert stat(session, "a/b").owner == "sandbox"
        done(session, Remove("a", True))
        watch.hears('"kind":"remove","path":"a"')
