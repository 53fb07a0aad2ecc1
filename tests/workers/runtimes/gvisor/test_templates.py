"""A backlog's sandboxes, which are copies of a template of their owner's."""

import os
import time
from contextlib import closing
from dataclasses import replace

import pytest

from goldcage import Action, Client
from goldcage_core.config.settings import Settings
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from goldcage_workers.runtimes.gvisor import Gvisor, processors, templates
from tests.support.waiting import WAIT, until
from tests.workers.runtimes.conformance.test_network import proxy_for, through
from tests.workers.support import run, say

LAYOUT = "print(hash('a'), id(object()))"


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(templates, "STARTS_FIRST", 0)


def saved(home):
    return list(home.glob("run/gvisor/*/templates/*"))


def python_only(shape, **env):
    image = narrow(ImageStore(Settings.load().home), shape.image, ("python3",))
    return replace(shape, image=replace(image, env=(*image.env, *env.items())))


@pytest.mark.parametrize("own_image", [False, True])
def test_copies_share_a_layout_within_their_owner_and_nothing_else(gvisor, shape, own_image):
    shape = python_only(shape) if own_image else shape
    script = f"""
        import os, random, time
        {LAYOUT}
        print(random.random(), os.urandom(8).hex(), time.time(), os.listdir(), sep="\\n")
        open("left", "w")
    """
    said = []
    for owner in "acme", "acme", "other":
        began = time.time()
        lines = say(gvisor.start_cheaply(shape, owner), script).splitlines()
        assert began - 0.05 < float(lines[3]) < time.time() + 0.05
        said.append(lines)
    layouts, numbers, secrets, _, files = zip(*said, strict=True)
    assert layouts[0] == layouts[1]
    assert not set(layouts[0].split()) & set(layouts[2].split())
    assert (len(set(numbers)), len(set(secrets)), set(files)) == (3, 3, {"[]"})


def test_a_copy_serves_another_user_and_a_granted_name(gvisor, shape):
    script = "import os, socket; print(os.getuid(), socket.gethostbyname('granted.test')[:4])"
    with proxy_for(hosts=["granted.test"]) as proxy:
        said = say(gvisor.start_cheaply(shape, "acme"), script, user="root", **through(proxy))
    assert said == "0 127.\n"


def test_a_copy_has_its_memory_and_no_more(gvisor, shape):
    shape = replace(shape, memory_mb=64)
    say(gvisor.start_cheaply(shape, "acme"), "b'x' * (56 << 20)")
    outcome, _ = run(gvisor.start_cheaply(shape, "acme"), "b'x' * (130 << 20)")
    assert outcome.status == "out_of_memory"


@pytest.mark.parametrize(
    "env", [{"GOLDCAGE_PRELOAD": "errno"}, {"PYTHONWARNINGS": "ignore::random.Random"}]
)
def test_a_python_that_may_hold_a_generator_is_not_copied(gvisor, shape, home, env):
    assert say(gvisor.start_cheaply(python_only(shape, **env), "acme"), "print(1)") == "1\n"
    assert not saved(home)


def test_a_damaged_template_is_dropped_and_fails_no_job(gvisor, shape, home):
    gvisor.start_cheaply(shape, "acme")
    (folder,) = saved(home)
    (folder / "checkpoint.img").write_bytes(b"damaged")
    assert say(gvisor.start_cheaply(shape, "acme"), "print(1)") == "1\n"
    assert not saved(home)


def test_templates_are_bounded_in_number_and_age(gvisor, shape, home, monkeypatch):
    monkeypatch.setattr(templates, "MOST", 1)
    for owner in "acme", "other":
        gvisor.start_cheaply(shape, owner)
    assert len(saved(home)) == 1
    monkeypatch.setattr(templates, "MOST", 2)
    monkeypatch.setattr(templates, "LIFE_SECONDS", 0.1)
    gvisor.start_cheaply(shape, "brief")
    until(lambda: len(saved(home)) == 1)


def test_a_large_template_is_not_kept(gvisor, shape, home, monkeypatch):
    monkeypatch.setattr(templates, "size_of", lambda _: templates.LARGEST + 1)
    gvisor.start_cheaply(shape, "acme")
    assert not saved(home)


def test_an_operator_can_turn_them_off(shape, home, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_GVISOR_TEMPLATES", "false")
    with closing(Gvisor(Settings(home=home))) as gvisor:
        gvisor.start_cheaply(shape, "acme")
        assert not saved(home)


def test_a_workers_backlog_shares_no_template_across_tenants_or_profiles(
    fleet, tmp_path, monkeypatch
):
    (policy := tmp_path / "policy.toml").write_text("[profiles.other]\n")
    monkeypatch.setenv("GOLDCAGE_POLICY", str(policy))
    with processors.bequeath({min(os.sched_getaffinity(0))}):  # So three jobs are a backlog.
        fleet.start_worker(slots=3, warm=0)

    def layouts(tenant, count, **options):
        with Client(fleet.url, tenant=tenant) as cage:
            results = cage.map([Action.python(LAYOUT, **options)] * count, WAIT)
            return {result.stdout_text.split()[0] for result in results}

    ours = layouts("acme", 16)
    assert len(ours) < 16
    assert not ours & (layouts("acme", 3, profile="other") | layouts("globex", 3))
