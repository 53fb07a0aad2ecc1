"""A session's named interpreters."""

from functools import partial

import pytest

from goldcage_core.contract.operations import StopInterpreter
from goldcage_core.errors import InvalidAction
from goldcage_workers.agent_link import interpreter_names
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.restoring import Copy, checkpoint
from tests.workers.stepping import Stepping
from tests.workers.support import Recorder


def stop(session, name):
    assert session.stepper.perform(StopInterpreter.of(name), Recorder(), 0).status == "succeeded"


def seen(session, name, source="'x' in vars()"):
    step = session.run("python", source, interpreter_name=name)
    return step.value, step.variables_lost


@pytest.fixture
def session(session):
    yield session
    for name in session.stepper.interpreters:
        stop(session, name)


@shows(Feature.SESSIONS)
def test_each_has_its_own_variables_and_starts_in_its_first_cells_folder(session):
    one = partial(session.value, interpreter_name="one")
    session.value("whose = 'default'")
    assert one("import os; 'whose' in vars(), os.getcwd()", cwd="/tmp/a") == "(False, '/tmp/a')"
    one("whose = 'one'; os.chdir('/usr')", cwd="/tmp/a")
    folders = [one("os.getcwd()", cwd=cwd) for cwd in ("/tmp/a", "/tmp", "/work")]
    assert folders == ["'/usr'", "'/tmp'", "'/usr'"]
    assert (session.value("whose"), one("whose")) == ("'default'", "'one'")


@shows(Feature.SESSIONS)
def test_one_that_died_begins_again_in_its_folder_while_that_is_there(session):
    where, die = "import os; os.getcwd()", "import os; os._exit(3)"
    session.run("python", die, interpreter_name="one", cwd="/tmp/b")
    assert seen(session, "one", where) == ("'/tmp/b'", False)
    stop(session, "one")
    assert seen(session, "one", where) == ("'/work'", False)
    session.run("python", die, interpreter_name="two", cwd="/tmp/b")
    session.shell("rm -r /tmp/b")
    assert seen(session, "two", where) == ("'/work'", False)


@shows(Feature.SESSIONS)
def test_an_interrupt_or_a_stop_spares_the_others_and_their_children(session):
    child = "import os, subprocess; x = subprocess.Popen(['sleep', '{}'])".format
    session.value(child(9040), interpreter_name="one")
    session.value(child(9041), interpreter_name="two")
    step = session.until(
        "begun", "python", "os.system('sleep 9042 & echo begun; wait')", interpreter_name="two"
    )
    assert (step.status, step.variables_lost) == ("cancelled", False)
    assert {"9040", "9041", "9042"} & session.sleepers() == {"9040", "9041"}
    assert seen(session, "two") == ("True", False)
    for name in "two", "two", "never":
        stop(session, name)
    assert {"9040", "9041"} & session.sleepers() == {"9040"}
    assert (seen(session, "one"), seen(session, "two")) == (("True", False), ("False", False))


@shows(Feature.SESSIONS)
def test_a_loss_is_told_to_its_own_interpreter_unless_that_is_stopped(session):
    names = "", "one", "two"
    pids = [session.value("import os; x = os.getpid(); x", interpreter_name=n) for n in names]
    session.shell(f"kill -9 {pids[1]} {pids[2]}")
    stop(session, "two")
    assert [seen(session, n) for n in names] == [("True", False), ("False", True), ("False", False)]
    assert seen(session, "one", "import os; os._exit(3)") == (None, True)
    stop(session, None)
    assert seen(session, "") == ("False", False)


@shows(Feature.SESSIONS)
def test_a_name_past_the_limit_is_refused_until_another_is_stopped(session, monkeypatch):
    monkeypatch.setattr(interpreter_names, "MAX_NAMED", 1)
    with pytest.raises(InvalidAction, match="session's env"):  # It takes no place.
        session.run("python", "", interpreter_name="refused", env={"PYTHONHASHSEED": "7"})
    seen(session, "one")
    with pytest.raises(InvalidAction, match=r"^interpreter_name: .* stop_interpreter"):
        seen(session, "two")
    assert (seen(session, "one", "1"), session.value("2")) == (("1", False), "2")
    stop(session, "one")
    assert seen(session, "two", "3") == ("3", False)


@shows(Feature.SESSIONS, Feature.ROOT)
def test_another_user_has_none(session):
    with pytest.raises(InvalidAction, match=r"^interpreter_name: "):
        session.run("python", "", interpreter_name="one", user="root")


@shows(Feature.CHECKPOINTS)
def test_a_copy_has_them_renewed_and_reseeded(sandboxes, tmp_path):
    with Stepping(sandboxes, env={"WHOSE": "parent"}) as parent:
        parent.value("import os, random; x = 1", interpreter_name="one")
        saved = checkpoint(parent, tmp_path)
        drawn = parent.value("random.random()", interpreter_name="one")
    with Copy(sandboxes, saved, env={"WHOSE": "copy"}) as copy:
        assert copy.stepper.interpreters == ["one"]
        look = f"x, os.environ['WHOSE'], random.random() == {drawn}"
        assert seen(copy, "one", look) == ("(1, 'copy', False)", False)
