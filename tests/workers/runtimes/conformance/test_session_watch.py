"""A watch's events, from each runtime's own inotify."""

import errno

import pytest

from goldcage_core.contract.file_events import EventDecoder
from tests.workers.runtimes.conformance.features import Feature, shows


class Watching:
    def __init__(self, session, path, recursive):
        self.session, self.path, self.rounds, self.seen = session, path, 0, 0
        self.process = session.start("watch", args=[path, "recursive" * recursive])
        self.process.hears("ready")

    def after(self, script):
        """The events of a script that runs in the folder. A last file marks their end."""
        self.rounds += 1
        mark = f"mark-{self.rounds}"
        self.session.shell(f"set -e; cd {self.path}; {script}; : >>{self.path}/{mark}")
        self.process.hears(f'"{mark}"')
        return [each for each in self.events() if "mark-" not in each]

    def events(self):
        events = EventDecoder().feed(bytes(self.process.heard))
        new, self.seen = events[self.seen :], len(events)
        return [
            " ".join(filter(None, (it.kind, it.old_path, it.path + "/" * it.is_directory)))
            for it in new
        ]


@pytest.fixture
def watch(session):
    begun = []

    def begin(path, recursive=False):
        begun.append(Watching(session, path, recursive))
        return begun[-1]

    yield begin
    for each in begun:
        each.process.process.cancel()
        each.process.result()


@shows(Feature.SESSIONS)
@pytest.mark.parametrize("folder", ["/work/watched", "/dev/shm/watched"])
def test_each_kind_of_change_is_one_event(session, watch, folder):
    session.shell(f"mkdir -p {folder}/below")
    watching = watch(folder)
    assert watching.after("echo one >>a") == ["create a", "write a"]
    assert watching.after("chmod 600 a") == ["chmod a"]
    assert watching.after("mv a b") == ["rename a b"]
    assert watching.after("mv b below; mv below/b c") == ["remove b", "create c"]
    assert watching.after("rm c; mkdir d; : >>d/unseen") == ["remove c", "create d/"]
    assert watching.after(""": >>$'\\xff\\n"\\\\é'""") == ['create \\xff\n"\\é']
    session.shell(f"rm -r {folder}")
    assert watching.process.result().status == "succeeded"
    assert watching.events()[-1] == "remove ./"


@shows(Feature.SESSIONS)
def test_a_recursive_watch_follows_folders_as_they_come_move_and_go(session, watch):
    session.shell("mkdir -p tree/old/er outside/in; ln -s ../outside tree/link")
    watching = watch("/work/tree", recursive=True)
    assert watching.after(": >>old/er/a; : >>link/unseen") == ["create old/er/a"]
    made = watching.after("mkdir -p a/b/c; : >>a/b/c/file")
    assert made == ["create a/", "create a/b/", "create a/b/c/", "create a/b/c/file"]
    assert watching.after("mv a z; rm z/b/c/file") == ["rename a z/", "remove z/b/c/file"]
    assert watching.after("mv z ../gone; : >>../gone/b/unseen") == ["remove z/"]
    came = watching.after("mv ../outside came")
    assert came == ["create came/", "create came/in/", "create came/unseen"]
    assert watching.after(": >>came/in/a") == ["create came/in/a"]


@shows(Feature.SESSIONS)
def test_a_watched_file_may_be_replaced(session, watch):
    session.shell("mkdir single; echo >single/file")
    watching = watch("single/file")
    session.shell("cd single; echo >other; mv other file; echo >>file")
    watching.process.hears('"write"')
    assert watching.events() == ["rename other file", "write file"]


@shows(Feature.SESSIONS)
def test_a_watch_that_cannot_be_had_exits_with_the_cause(session):
    session.shell("mkdir unwatched; chmod 0 unwatched")
    for path, number in ("absent", errno.ENOENT), ("unwatched", errno.EACCES):
        ended = session.start("watch", args=[path, ""]).result()
        assert (ended.exit_code, ended.stdout) == (number, "")
