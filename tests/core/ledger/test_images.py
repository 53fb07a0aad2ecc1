"""Tenants' images and build caches: who gets them, what they count for, and that none leaks."""

import io
import random
import re

import pytest

from goldcage import Action, ImageNotFound, InvalidAction
from goldcage_core.config.settings import Settings
from goldcage_core.contract.ids import new_id
from goldcage_core.errors import GoldcageError, QuotaExceeded, Unavailable
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content.overflow import HOLD
from goldcage_core.ledger.images import cache, records
from goldcage_core.ledger.images.cache import BuildCache
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.policy import Policy
from tests.support.by_hand import LEASE
from tests.support.cli import Cli
from tests.support.images import Builder
from tests.support.images import store_folder as store_folder
from tests.support.storage import MIB, noise, objects
from tests.tiers import scaled


@pytest.fixture
def builder(ledger):
    return Builder(ledger)


def under(ledger, **policy):
    return Builder(ledger, Policy.model_validate(policy))


def in_store(ledger, tenant="default"):
    return ledger.storage.standing(tenant=tenant).holders[0].store_bytes


def left(ledger):
    ledger.reaper.reap()
    ledger.sweeper.sweep()
    return set(objects(ledger))


def queue_of(ledger, policy=None, tenant="default", **options):
    action = Action.shell("true", **options)
    submission = Submission(id=new_id(), tenant=tenant, lane="lane")
    decision = (policy or Policy()).decide(action, tenant=tenant)
    return ledger.submit(action, decision, submission).queue


def cached(store, key):
    return file.getvalue() if store.get(key, file := io.BytesIO()) else None


class Interrupted(io.BytesIO):
    """A file during whose upload something happens."""

    def __init__(self, content, meanwhile):
        super().__init__(content)
        self._meanwhile = [meanwhile]

    def read(self, size=-1):
        while self._meanwhile:
            self._meanwhile.pop()()
        return super().read(size)


def test_an_image_outlasts_its_build_and_counts_until_it_is_deleted(ledger, builder, clock):
    record = builder.build(content=noise(5000), env={"A": "é"}, user="app", workdir="/app")
    clock.advance(400 * 86_400)
    assert left(ledger) == {record.key}
    assert ledger.images.get("default", "app") == record
    assert in_store(ledger) == 5000

    assert ledger.images.delete("default", "app")
    assert not ledger.images.delete("default", "app")
    assert (left(ledger), ledger.storage.standing().holders) == (set(), [])
    events = ledger.audit.take("worker", None).events
    assert {(each.event, each.reason) for each in events} == {
        ("published", f"image 'app' is now {record.digest}"),
        ("deleted", "image 'app' was deleted"),
    }


def test_another_tenant_is_answered_as_if_there_were_none(ledger, builder):
    def answers():
        with pytest.raises(ImageNotFound) as missing:
            ledger.images.get("zenith", "secret")
        with pytest.raises(InvalidAction) as refused:
            queue_of(ledger, tenant="zenith", image="secret")
        deleted = ledger.images.delete("zenith", "secret")
        return str(missing.value), str(refused.value), deleted, ledger.images.all("zenith")

    before = answers()
    builder.build("secret", "acme")
    assert answers() == before
    with pytest.raises(InvalidAction, match="did you mean 'secret'"):
        queue_of(ledger, tenant="acme", image="secrte")


def test_a_tenants_image_comes_first_unless_a_profile_pins_the_name(ledger, builder):
    policy = Policy.model_validate(
        {
            "profiles": {
                "pinned": {"image": "app"},
                "quick": {"image": "app", "min_risk": "low"},
                "narrow": {"tools": ["bash"]},
            }
        }
    )
    ledger.admin.announce_image("app")
    assert queue_of(ledger, image="app") == "medium[app]"
    builder.build()
    assert queue_of(ledger, image="app") == "medium-own"
    assert queue_of(ledger, image="app", risk="high") == "high-own"
    assert queue_of(ledger, image="app", tenant="other") == "medium[app]"
    assert queue_of(ledger, policy, image="app", profile="pinned") == "medium[app]"
    assert queue_of(ledger, policy, profile="quick") == "low[app]"
    with pytest.raises(InvalidAction, match="a list of tools holds only on the operator's"):
        queue_of(ledger, policy, image="app", profile="narrow")


def test_a_queued_job_gets_the_image_that_has_the_name_when_it_is_claimed(ledger, builder):
    claim = builder.started()
    builder.publish(claim, b"old")
    for _ in range(2):
        builder.submit(Action.shell("true", image="app"))
    new = builder.publish(claim, b"new", bases=["coding"])
    own = builder.take().own
    assert (own.image["id"], own.bases, left(ledger)) == (new.id, ["coding"], {new.key})
    ledger.images.delete("default", "app")
    assert builder.take().own.image is None


def test_a_sessions_steps_go_on_after_its_image_is_deleted_and_know_its_bases(ledger, builder):
    builder.build(bases=["coding"])
    session = builder.open(image="app").job.id
    ledger.images.delete("default", "app")
    builder.step(session, Action.shell("true"))
    assert builder.steps.take().own.bases == ["coding"]


@pytest.mark.parametrize("mishap", ["lease", "cancel", "fault", "stall"])
def test_a_publication_that_is_broken_off_changes_nothing(ledger, builder, clock, mishap):
    old, claim = builder.build(content=b"old"), builder.started()

    def meanwhile():
        if mishap == "fault":
            raise Unavailable("the disk failed")
        if mishap == "cancel":
            ledger.admin.cancel(claim.job.id)
            return
        clock.advance(LEASE + 1 if mishap == "lease" else HOLD + 1)
        if mishap == "stall":
            builder.beat(claim)
        ledger.reaper.reap()

    with pytest.raises(Superseded if mishap in ("lease", "cancel") else Unavailable):
        builder.publish(claim, b"newer", Interrupted(b"newer", meanwhile))
    assert ledger.images.get("default", "app") == old
    assert (left(ledger), in_store(ledger)) == ({old.key}, 3)


def test_what_a_killed_worker_uploaded_is_swept(ledger, builder, clock, monkeypatch):
    claim, script = builder.started(), ledger.connection.script

    def dying(name, **args):
        if args.get("step") in ("commit", "drop"):
            raise Unavailable("killed")
        return script(name, **args)

    monkeypatch.setattr(ledger.connection, "script", dying)
    with pytest.raises(Unavailable):
        builder.publish(claim)
    assert left(ledger)
    clock.advance(HOLD + 1)
    assert (left(ledger), in_store(ledger), ledger.images.all("default")) == (set(), 0, [])


def test_an_image_stays_whole_when_the_answer_to_its_commit_is_lost(ledger, builder, monkeypatch):
    claim, script = builder.started(), ledger.connection.script

    def deaf(name, **args):
        answer = script(name, **args)
        if args.get("step") == "commit":
            assert script(name, **args) == answer
            raise Unavailable("no answer")
        return answer

    monkeypatch.setattr(ledger.connection, "script", deaf)
    with pytest.raises(Unavailable):
        builder.publish(claim)
    assert (left(ledger), in_store(ledger)) == ({ledger.images.get("default", "app").key}, 5)


def test_the_cache_makes_way_for_an_image_and_the_quota_holds(ledger):
    builder = under(ledger, tenants={"*": {"max_stored_mb": 8}})
    claim = builder.started()
    store = BuildCache(builder.keeper(claim))
    assert store.put("a", io.BytesIO(noise(MIB))) == MIB
    assert store.put("over a quarter", io.BytesIO(noise(3 * MIB))) == 0
    with pytest.raises(QuotaExceeded, match="the image would take tenant 'default' past the 8 MiB"):
        builder.publish(claim, noise(9 * MIB))
    assert cached(store, "a") == noise(MIB)

    record = builder.publish(claim, noise(7 * MIB + 1))
    assert store.put("no room", io.BytesIO(noise(MIB))) == 0
    assert (cached(store, "a"), left(ledger)) == (None, {record.key})


def test_a_tenant_may_have_only_so_many_and_lists_them_in_pages(ledger, builder, monkeypatch):
    monkeypatch.setattr(records, "MAX_IMAGES", 3)
    monkeypatch.setattr(records, "PAGE", 2)
    for name in "cabb":
        builder.build(name)
    with pytest.raises(QuotaExceeded, match="has the 3 images that it may have"):
        builder.build("d")
    first, after = ledger.images.page("default")
    rest, end = ledger.images.page("default", after)
    assert ([each.name for each in first + rest], end) == (["a", "b", "c"], None)
    assert ledger.images.all("default") == first + rest


def test_max_keep_ends_an_image(ledger, clock):
    record = under(ledger, tenants={"*": {"max_keep": 100}}).build()
    assert record.expires == record.at + 100_000
    clock.advance(101)
    assert ledger.images.find("default", "app") is None
    assert (left(ledger), ledger.connection.redis.keys("*kept*")) == (set(), [])


def test_the_cache_is_one_tenants_and_drops_the_longest_unused(ledger, builder, clock, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    ours, theirs = (BuildCache(builder.keeper(builder.started(tenant=each))) for each in "ab")
    for key in ("1", "2", "3"):
        clock.advance(1)
        cached(ours, "1")
        ours.put(key, io.BytesIO(key.encode()))
    assert [cached(ours, key) for key in "123"] == [b"1", None, b"3"]
    assert cached(theirs, "1") is None
    assert (len(left(ledger)), in_store(ledger, "a"), ledger.storage.cached_bytes("a")) == (2, 2, 2)
    clock.advance(cache.UNUSED_FOR + 1)
    assert (left(ledger), in_store(ledger, "a")) == (set(), 0)


def test_a_damaged_entry_of_the_cache_is_a_miss(ledger, builder, store_folder):
    store = BuildCache(builder.keeper(builder.started()))
    store.put("a", io.BytesIO(b"sound"))
    (file,) = store_folder.glob("v1/jobs/*/out/kept/0")
    file.write_bytes(b"other")
    assert cached(store, "a") is None
    file.unlink()
    assert cached(store, "a") is None


def test_freeing_a_tenant_takes_its_images_and_its_cache(ledger, builder):
    theirs, claim = builder.build(tenant="other"), builder.started()
    BuildCache(builder.keeper(claim)).put("a", io.BytesIO(b"step"))
    builder.succeed(claim)
    assert ledger.storage.free("default").images == 1
    assert left(ledger) == {theirs.key}
    assert [each.tenant for each in ledger.storage.standing().holders] == ["other"]


def test_a_later_releases_image_is_refused_clearly(builder, ledger):
    builder.build(version=2)
    with pytest.raises(GoldcageError, match="'app' is from a newer Goldcage"):
        ledger.images.get("default", "app")


@pytest.mark.parametrize(
    ("policy", "options", "refusal"),
    [
        ({"root": False}, {}, "a build runs as root"),
        ({"profiles": {"p": {"root": False}}}, {"profile": "p"}, "a build runs as root"),
        ({"profiles": {"p": {"min_risk": "low"}}}, {"profile": "p"}, "a build runs as root"),
        ({"profiles": {"p": {"tools": ["git"]}}}, {"profile": "p"}, "a build runs as root"),
        ({"profiles": {"p": {"image": "x"}}}, {"profile": "p"}, "runs 'x' only, so it cannot"),
        ({"rules": [{"text": "xmrig", "deny": True}]}, {}, "denied by rule 1"),
        ({}, {"dockerfile": "FROM registry.example/app"}, "line 1.*registry.example"),
    ],
)
def test_the_policy_judges_a_build(ledger, policy, options, refusal):
    with pytest.raises(InvalidAction, match=refusal):
        under(ledger, **policy).ask_for(**{"dockerfile": "FROM base\nRUN xmrig"} | options)
    assert [each.event for each in ledger.audit.take("worker", None).events] == ["refused"]


def test_a_builds_limits_are_its_own_within_its_profiles_ceilings(ledger):
    builder = under(ledger, profiles={"small": {"max_memory_mb": 1000}})
    spec = builder.started(profile="small", cpus=1).spec()
    assert (spec.memory_mb, spec.timeout, spec.cpus, spec.user) == (1000, 1800, 1, "root")


def test_a_retried_build_is_a_build(ledger, builder):
    builder.finish(first := builder.started(context=b"tar"), "failed")
    ledger.retry(first.job.id, builder.policy)
    again = builder.take()
    assert (again.job.op, again.spec().stdin) == ("build", first.spec().stdin)


def test_with_no_store_a_build_is_refused(redis_server, monkeypatch):
    monkeypatch.delenv("GOLDCAGE_STORE")
    with (
        Ledger(Settings.load(redis_url=redis_server.url)) as ledger,
        pytest.raises(InvalidAction, match="this fleet has none; ask the operator to set"),
    ):
        Builder(ledger).ask_for()


@pytest.mark.parametrize("seed", range(scaled(2)))
def test_the_store_holds_just_what_is_named_and_counted(ledger, builder, clock, seed):
    chance, named = random.Random(seed), {}
    for _ in range(30):
        whose = tenant, name = chance.choice("ab"), chance.choice("xyz")
        match chance.choice(["build", "build", "delete", "free", "wait"]):
            case "build":
                named[whose] = builder.build(name, tenant, noise(chance.randrange(1, 99)))
            case "delete":
                assert ledger.images.delete(*whose) == bool(named.pop(whose, None))
            case "free":
                ledger.storage.free(tenant)
                named = {key: each for key, each in named.items() if key[0] != tenant}
            case "wait":
                clock.advance(chance.choice([1, HOLD, 9 * 86_400]))
        assert left(ledger) == {each.key for each in named.values()}
        assert in_store(ledger, tenant) == sum(
            each.stored for key, each in named.items() if key[0] == tenant
        )


def test_the_storage_command_shows_a_tenants_images(builder, redis_server, store_folder, tmp_path):
    claim = builder.started()
    BuildCache(builder.keeper(claim)).put("a", io.BytesIO(b"step"))
    builder.succeed(claim)
    cli = Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url, GOLDCAGE_STORE=str(store_folder))
    shown = cli("storage", "show", "default").stdout.decode()
    assert re.search(r"(?m)^app +5 B .*\n\(build cache\) +4 B", shown), shown
