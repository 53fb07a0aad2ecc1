"""Builds, and jobs on tenants' images, on real workers that each have a host of their own."""

import base64
import json
from types import SimpleNamespace

import pytest

from goldcage import Action, BuildError, Client, GoldcageError, InvalidAction
from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from goldcage_workers.images.store import ImageStore
from tests.support.cli import Cli
from tests.support.doors import Served
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer
from tests.support.waiting import WAIT, until
from tests.workers.builds.registry_server import PASSWORD, USER, serving
from tests.workers.builds.support import programs
from tests.workers.egress.support import Server

pytestmark = [pytest.mark.needs_setup, pytest.mark.timeout(900)]

LONG = 5 * WAIT
DOCKERFILE = """\
FROM base
ENV GREETING=hello
WORKDIR /app
COPY note .
RUN echo building && date +%N > stamp && chown 1234 note && chmod 600 note
USER 1234
"""
POLICY = """
registries = ["{registry}"]

[tenants.small]
max_stored_mb = 20

[profiles.online]
min_risk = "medium"
hosts = ["127.0.0.1:{port}"]

[[rules]]
images = ["licensed"]
text = ["resell"]
deny = true

[[rules]]
images = ["licensed"]
labels = ["careful"]
min_risk = "high"
"""


def host(folder):
    """A home that has the base image, also under the name `licensed`."""
    real = Settings.load().home
    base = ImageStore(real).get("base")
    (names := folder / "images" / "names").mkdir(parents=True)
    (names.parent / "sha256").mkdir(0o700)
    (names.parent / "sha256" / base.digest).symlink_to(base.rootfs.parent)
    for name in ("base", "licensed"):
        (names / name).symlink_to(f"../sha256/{base.digest}")
    (folder / "bin").symlink_to(real / "bin")
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A fleet in which `acme` has built `app`, on a worker that has since left."""
    folder = tmp_path_factory.mktemp("building")
    for name in ("store", "project", "registry"):
        (folder / name).mkdir()
    (folder / "project" / "Dockerfile").write_text(DOCKERFILE)
    (folder / "project" / "note").write_text("mine\n")
    with (
        pytest.MonkeyPatch.context() as patch,
        Server() as server,
        serving(folder / "registry") as registry,
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder / "fleet") as fleet,
    ):
        (folder / "policy.toml").write_text(POLICY.format(port=server.port, registry=registry.host))
        login = {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
        (folder / "auth.json").write_text(json.dumps({"auths": {registry.host: login}}))
        patch.setenv("REGISTRY_AUTH_FILE", str(folder / "auth.json"))
        patch.setenv("SSL_CERT_FILE", str(registry.trust))
        patch.setenv("GOLDCAGE_STORE", str(folder / "store"))
        patch.setenv("GOLDCAGE_POLICY", str(folder / "policy.toml"))
        with Client(redis.url, tenant="acme") as cage:
            first, log = fleet.start_worker(warm=0, env={"GOLDCAGE_HOME": host(folder / "a")}), []
            image = cage.build_image("app", folder / "project", on_log=log.append, wait=LONG)
            assert first.stop() == 0
            fleet.start_worker(warm=0, env={"GOLDCAGE_HOME": host(folder / "b")})
            yield SimpleNamespace(
                folder=folder,
                fleet=fleet,
                cage=cage,
                image=image,
                log=log,
                server=server,
                registry=registry,
            )


def run(site, script, **options):
    return site.cage.run(Action.shell(script, **options), wait=LONG)


def begun(site, **options):
    """A build whose RUN is under way, and would last for good."""
    job = site.cage.submit_build(
        "app", dockerfile="FROM base\nRUN echo $((6*7)); sleep 9d", **options
    )
    log = lambda: b"".join(chunk.data for chunk in job.logs())  # noqa: E731
    until(lambda: job.state().final or b"42\n" in log(), "the step", LONG)
    return job


def test_another_worker_runs_the_image_with_its_owners_and_variables(site):
    image = site.image
    assert (image.user, image.workdir, image.env["GREETING"]) == ("1234", "/app", "hello")
    assert "building\n" in "".join(chunk.text for chunk in site.log)
    script = "echo $GREETING; cat note; stat -c '%u %a' note"
    result = run(site, script, image="app", user=image.user, cwd=image.workdir)
    assert (result.stdout, result.image) == (b"hello\nmine\n1234 600\n", image.digest), result
    with Client(site.fleet.url, tenant="zenith") as other, pytest.raises(InvalidAction):
        other.submit(Action.shell("true", image="app"))


def test_a_build_is_audited_and_metered(site, tmp_path):
    lines = Cli(tmp_path, GOLDCAGE_STORE=str(site.folder / "store"))("audit", "export").stdout
    ended = next(each for each in map(json.loads, lines.splitlines()) if each["event"] == "ended")
    assert (ended["op"], ended["image"]) == ("build", "acme/app")
    assert ended["image_digest"] == site.image.digest
    assert ended["usage"]["cpu_seconds"] > 0
    assert ended["usage"]["stored_bytes"] > site.image.stored_bytes


def test_run_has_its_profiles_network_and_no_other(site):
    fetch = f"FROM base\nRUN curl -fsS http://127.0.0.1:{site.server.port}/file && exit 99"
    online, offline = (
        site.cage.submit_build("net", dockerfile=fetch, profile=each) for each in ("online", None)
    )
    assert "code 99" in (result := online.result(LONG)).error
    assert [(each.port, each.allowed) for each in result.egress] == [(site.server.port, True)]
    assert "code 7" in offline.result(LONG).error


def test_the_cache_serves_another_worker_and_a_session_outlasts_its_image(site):
    cage, stamp = site.cage, Action.shell("cat /app/stamp")
    assert cage.build_image("again", site.folder / "project", wait=LONG).digest == site.image.digest
    with cage.session(image="again", wait=LONG) as session:
        assert cage.delete_image("again")
        assert session.run(stamp).stdout == run(site, "cat /app/stamp", image="app").stdout != b""


def test_a_job_whose_image_was_deleted_does_not_get_the_operators(site):
    with Client(site.fleet.url, tenant="late") as cage:
        cage.build_image("licensed", dockerfile="FROM scratch", wait=LONG)
        with Ledger(Settings.load(redis_url=site.fleet.url)) as ledger:
            ledger.admin.pause("medium")
            job = cage.submit(Action.shell("true", image="licensed"))
            cage.delete_image("licensed")
            ledger.admin.pause("medium", False)
        result = job.result(LONG)
    assert result.status == "denied"
    assert "'licensed' was deleted" in result.error


def test_a_copy_of_the_operators_image_escapes_no_rule_on_it(site):
    cage = site.cage
    with pytest.raises(BuildError, match="denied by rule 1"):
        cage.build_image("copy", dockerfile="FROM licensed\nRUN echo resell", wait=LONG)
    cage.build_image("copy", source="licensed", wait=LONG)
    assert run(site, "echo resell", image="app").status == "succeeded"
    assert run(site, "echo resell", image="copy").status == "denied"
    with cage.session(image="copy", wait=LONG) as session:
        assert session.run(Action.shell("echo resell")).status == "denied"
    job = cage.submit(Action.shell("true", image="copy", labels=["careful"]))
    with Ledger(Settings.load(redis_url=site.fleet.url)) as ledger:
        until(lambda: ledger.results.standing(job.id).job.queue == "high-own", "the move")


def test_a_build_that_fails_is_cancelled_or_times_out_leaves_the_old_image(site):
    with pytest.raises(BuildError, match="line 2: RUN exited with code 3") as caught:
        site.cage.build_image("app", dockerfile="FROM base\nRUN echo $((6*7)); exit 3", wait=LONG)
    assert caught.value.log.endswith("42")
    (job := begun(site)).cancel()
    assert job.result(LONG).status == "cancelled"
    assert begun(site, timeout=1).result(LONG).status == "timed_out"
    assert site.cage.image("app") == site.image
    assert not [*site.folder.glob("b/images/staging/*/build")]


def test_the_command_builds_lists_and_removes_with_only_a_key(site, tmp_path):
    served = Served(site.fleet.url)
    try:
        cli = Cli(tmp_path, GOLDCAGE_URL=served.url, GOLDCAGE_KEY=served.key("shell"))
        (cli.home / "images").unlink()
        (tmp_path / "app.Dockerfile").write_text("FROM scratch\nARG V\nENV V=$V\nCOPY app.* /\n")
        (tmp_path / ".dockerignore").write_text("home\n")
        done = cli("image", "build", "app", "app.Dockerfile", "--build-arg", "V=1=2")
        assert b"COPY app.* /" in done.stderr
        (listed,) = cli.json("image", "list")
        assert (listed["name"], listed["env"]["V"]) == ("app", "1=2")
        assert done.stdout.decode() == f"Image app is ready: {listed['digest']}\n"
        cli("image", "remove", "app")
        assert "has no image 'app'" in cli.refusal("image", "remove", "app")
        assert "registries" in cli.refusal("image", "build", "a", "--from", "registry.example/a")
    finally:
        served.stop()


def test_a_registrys_image_is_pulled_once_for_each_tenant(site):
    site.registry.push("team/shell:1", [programs("/bin/sh")], Env=["FROM=afar"])
    reference = f"{site.registry.host}/team/shell:1"

    def log_of(cage, step):
        chunks, dockerfile = [], f"FROM {reference}\nRUN echo $FROM {step} > /said"
        cage.build_image("shell", dockerfile=dockerfile, on_log=chunks.append, wait=LONG)
        return "".join(chunk.text for chunk in chunks)

    assert "pulling" in log_of(site.cage, 1)
    assert "pulling" not in log_of(site.cage, 2)
    with Client(site.fleet.url, tenant="zenith") as other:
        assert "pulling" in log_of(other, 3)
        assert other.build_image("plain", source=reference, wait=LONG).env["FROM"] == "afar"
    read = Action.command(["/bin/sh", "-c", "read line < /said; echo $line"], image="shell")
    assert site.cage.run(read, wait=LONG).stdout == b"afar 2\n"


def test_a_session_is_saved_through_the_gateway_and_lives_on(site):
    work = "echo kept >/work/a; mkdir -m 700 /run/lock; ln -s /etc/hosts link; rm /usr/bin/bc"
    look = "echo $GREETING; cat /work/a; stat -c '%u %a' note /run/lock; readlink link; ! which bc"
    with (
        Gateway(site.fleet) as gateway,
        Client(gateway.url, key=gateway.key("acme")) as cage,
        cage.session(image="app", user="root", cwd="/app", env={"TOKEN": "x"}) as session,
    ):
        session.run(Action.shell(work), LONG)
        saved = session.save_image("saved")
        assert session.read("/work/a") == b"kept\n"
    assert (saved.user, saved.workdir, "TOKEN" in saved.env) == ("root", "/app", False)
    result = site.cage.run(Action.shell(look, image="saved", user="root", cwd="/app"), LONG)
    assert result.stdout_text == "hello\nkept\n1234 600\n0 700\n/etc/hosts\n", result.error
    assert (result.exit_code, result.image) == (0, saved.digest)


def test_an_image_that_its_tenant_has_no_room_for_costs_no_session(site):
    with Client(site.fleet.url, tenant="small") as cage, cage.session(wait=LONG) as session:
        session.write("a", "kept")
        with pytest.raises(GoldcageError, match="past the 20 MiB"):
            session.save_image("saved")
        assert (session.read("a"), list(cage.images())) == (b"kept", [])


def test_an_image_with_files_in_its_users_folders_shares_no_kernel(site):
    dockerfile = "FROM base\nCOPY <<END /work/given\nbaked\nEND\n"
    site.cage.build_image("filled", dockerfile=dockerfile, wait=LONG)
    actions = [Action.shell("cat given", image="filled"), Action.shell("pwd", cwd="/new")]
    results = site.cage.map(actions, LONG, share_kernel=True)
    assert [(one.stdout, one.shared_kernel) for one in results] == [
        (b"baked\n", False),
        (b"/new\n", False),
    ]


def test_a_step_is_run_again_under_other_grants_and_its_user_is_the_images(site):
    dockerfile = """FROM base
        RUN echo "${http_proxy:+online}" >/seen && sed -i 's/^sandbox:/own:/' /etc/passwd
        ENV HOME=/app
    """
    for profile in None, "online":
        site.cage.build_image("twice", dockerfile=dockerfile, profile=profile, wait=LONG)
    look = Action.shell("cat /seen; echo $USER $HOME", image="twice", user=1000)
    assert site.cage.run(look, LONG).stdout == b"online\nown /app\n"
