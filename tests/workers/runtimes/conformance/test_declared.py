"""What only some runtimes do. Each does what it declares, and is never given the rest."""

import pytest

from goldcage import Action, InvalidAction, WaitTimeout
from tests.support.waiting import WAIT
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import printed

EMPTY_MODULE = b"\0asm\1\0\0\0"


def is_passed_over(run, action):
    """Whether the only worker leaves it waiting, and runs a later action."""
    job = run.cage.submit(action)
    try:
        assert run.program("exit7").exit_code == 7
        return job.state() == "queued"
    finally:
        job.cancel()


def batch_of_two(run):
    actions = [run.named("exit7"), run.named("exit7")]
    results = run.cage.map(actions, WAIT, share_kernel=True, window=1)
    return [(result.exit_code, result.shared_kernel) for result in results]


@shows(Feature.TOOLS)
def test_only_the_listed_tools_exist(run):
    sort, *others = (
        run.cage.run(run.action("command", argv, profile="tools", stdin="b\na\n"), wait=WAIT)
        for argv in (["sort"], ["/usr/bin/python3", "-V"], ["/proc/self/exe", "-V"])
    )
    assert printed(sort) == "a\nb\n"
    assert [(other.exit_code in (126, 127), other.stdout) for other in others] == [(True, b"")] * 2


@shows(Feature.SCRIPTS)
def test_an_unknown_image_is_refused_with_the_nearest(run):
    with pytest.raises(InvalidAction, match=r"bsae.*base"):
        run.cage.submit(Action.python("", image="bsae"))


@shows(Feature.EGRESS)
def test_the_proxy_is_reached_and_decides(run):
    script = """
        import os, socket
        host, port = os.environ["HTTPS_PROXY"].split("/")[2].split(":")
        with socket.create_connection((host, int(port))) as proxy:
            proxy.sendall(b"CONNECT other.invalid:443 HTTP/1.1\\r\\nHost: any\\r\\n\\r\\n")
            print(proxy.makefile().readline().split()[1])
    """
    result = run.cage.run(run.action("python", script, profile="hosts"), wait=WAIT)
    assert printed(result) == "403\n"
    assert [(one.host, one.allowed) for one in result.egress] == [("other.invalid", False)]


@shows(Feature.TOOLS, Feature.EGRESS, lacking=True)
@pytest.mark.parametrize("grant", ["tools", "hosts"])
def test_a_grant_that_it_cannot_honour_is_refused_at_submission(run, grant):
    with pytest.raises(InvalidAction, match=grant):
        run.cage.submit(run.named("cat", profile=grant))


@shows(Feature.SCRIPTS, Feature.PROCESSES, Feature.UNPRIVILEGED, lacking=True)
def test_a_process_waits_for_a_runtime_that_runs_processes(run):
    assert is_passed_over(run, Action.shell("true", profile="low"))


@shows(Feature.WASM)
def test_bytes_that_are_no_module_fail_and_the_next_module_runs(run):
    broken, sound = run.in_turn(run.action("wasm", EMPTY_MODULE + b"\xff"), run.named("exit7"))
    assert broken.status in ("failed", "denied")
    assert sound.exit_code == 7


@shows(Feature.WASM, lacking=True)
def test_a_module_is_refused_or_waits_for_the_wasm_runtime(run):
    module = run.action("wasm", EMPTY_MODULE)
    if run.risk == "low":
        assert is_passed_over(run, module)
    else:
        with pytest.raises(InvalidAction, match="no runtime above low runs Wasm"):
            run.cage.submit(module)


@shows(Feature.SHARING)
def test_a_batch_may_share_a_kernel(run):
    assert batch_of_two(run) == [(7, True)] * 2


@shows(Feature.SHARING, lacking=True)
def test_a_batch_that_asks_to_share_gets_a_sandbox_for_each_action(run):
    assert batch_of_two(run) == [(7, False)] * 2


@shows(Feature.SESSIONS)
def test_a_session_keeps_its_variables(run):
    profile = "low" if run.risk == "low" else None
    with run.cage.session(risk=run.risk, profile=profile, wait=WAIT) as session:
        results = [session.run(run.action("python", cell), WAIT) for cell in ("x = 6", "x * 7")]
    assert [result.value for result in results] == [None, "42"]


@shows(Feature.SESSIONS, lacking=True)
def test_a_session_waits_for_a_runtime_that_holds_sessions(run):
    with pytest.raises(WaitTimeout, match="no worker"):
        run.cage.session(risk="low", profile="low", wait=0.5)
