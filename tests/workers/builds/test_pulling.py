import base64
import json
import os

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_infra.setup.doctor import pull_advice
from goldcage_workers.builds import workspace
from goldcage_workers.builds.site import BuildFailed
from tests.workers.builds.registry_server import PASSWORD, USER, serving
from tests.workers.builds.support import Site, folder, link, listing, owned, programs, tar_of

pytestmark = pytest.mark.needs_setup


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("registry")) as started:
        yield started


@pytest.fixture
def site(registry, gvisor, tmp_path, monkeypatch):
    login = {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
    (tmp_path / "auth.json").write_text(json.dumps({"auths": {registry.host: login}}))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
    monkeypatch.setenv("SSL_CERT_FILE", str(registry.trust))
    return Site(tmp_path, gvisor, [registry.host])


def test_layers_are_applied_in_order_with_their_whiteouts_owners_and_settings(registry, site):
    first = {"app/gone": "", "app/tree/gone": "", "app/opaque/gone": "", "app/real/stays": "old"}
    first |= {"app/linked": link("real"), "app/own": {"content": "own", "uid": 5, "mode": 0o4700}}
    second = {"app/.wh.gone": "", "app/.wh.tree": "", "app/opaque/new": "new"}
    second |= {"app/opaque/.wh..wh..opq": "", "app/linked": folder(), "app/linked/.wh..wh..opq": ""}
    layers = [tar_of(first), tar_of(second), tar_of(second)]
    registry.push("team/app:1", layers, Env=["A=b=c", "PATH=/bin"], User="5", WorkingDir="/app")
    built = site.build(f"FROM {registry.host}/team/app:1")
    assert listing(built.rootfs / "app") == {"opaque/new": "new", "real/stays": "old", "own": "own"}
    assert owned(built.rootfs / "app/own") == (5, 0, 0o700)
    assert (built.env, built.user, built.workdir) == ({"A": "b=c", "PATH": "/bin"}, "5", "/app")


def test_a_short_name_a_digest_and_an_index_lead_to_this_platforms_image(registry, site):
    other = registry.push("library/multi:other", [tar_of({"app/is": "other"})], "s390x")
    ours = registry.push("library/multi:ours", [tar_of({"app/is": "ours"})])
    index = registry.push_index("library/multi:2", [other, ours])
    text = f"FROM multi:2\nCOPY --from=multi:other@{index['digest']} / /app/copied"
    assert listing(site.build(text).rootfs / "app") == {"is": "ours", "copied/app/is": "ours"}
    with pytest.raises(BuildFailed, match="is not for linux/"):
        site.build("FROM multi:other")


def test_a_pulled_image_runs_steps_and_is_pulled_again_only_when_its_tag_moves(registry, site):
    accounts = tar_of({"etc/passwd": "root:x:0:0::/root:/bin/sh\n"})
    registry.push("library/shell:1", [programs("/bin/sh"), accounts])
    text = """
        FROM shell:1
        RUN while read -r line; do echo "$line"; done </etc/passwd >/seen; set >/variables
        RUN echo app:x:1000:1000::/: >>/etc/passwd
    """
    built = site.build(text)
    assert (built.rootfs / "seen").read_text() == "root:x:0:0::/root:/bin/sh\n"
    assert (built.rootfs / "etc/passwd").read_text().count(":1000:1000:") == 1
    assert "REGISTRY_AUTH_FILE" not in (built.rootfs / "variables").read_text()
    site.build(text)
    assert ("pulling" in site.output, site.sandboxes) == (False, 0)
    registry.push("library/shell:1", [programs("/bin/sh"), accounts, tar_of({"moved": ""})])
    assert (site.build(text).rootfs / "moved").exists()
    assert site.sandboxes == 1


def test_scratch_runs_what_was_copied_into_it(site):
    text = 'FROM scratch\nADD shell.tar /\nRUN ["/bin/sh", "-c", "echo ran >/tmp/out"]'
    assert listing(site.build(text, {"shell.tar": programs("/bin/sh")}).rootfs / "tmp") == {
        "out": "ran\n"
    }


def test_a_missing_image_fails_the_build_before_any_step(registry, site):
    with pytest.raises(BuildFailed, match=r"^line 2: cannot pull .*/absent:1: .*manifest unknown"):
        site.build(f"FROM scratch\nCOPY --from={registry.host}/absent:1 a b")
    assert site.output == ""


def test_a_pull_needs_the_policy_the_credentials_and_a_trusted_certificate(
    registry, site, monkeypatch
):
    registry.push("guarded:1", [tar_of({"a": ""})])
    text = f"FROM {registry.host}/guarded:1"
    monkeypatch.setenv("REGISTRY_AUTH_FILE", os.devnull + "-absent")
    with pytest.raises(BuildFailed, match="authentication required"):
        site.build(text)
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(BuildFailed, match="certificate"):
        site.build(text)
    site.registries = ["127.0.0.1"]
    with pytest.raises(BuildFailed, match="allows no pull"):
        site.build(text)


@pytest.mark.parametrize("key", ["urls", "URLs"])
def test_a_layer_at_another_address_is_not_fetched(registry, site, key):
    elsewhere = {key: [f"https://{registry.host}/elsewhere"]}
    registry.push("library/foreign:1", [tar_of({"a": ""})], descriptor=elsewhere)
    with pytest.raises(BuildFailed, match="layers outside its registry"):
        site.build("FROM foreign:1")


def test_steps_that_an_image_keeps_for_later_builds_are_refused(registry, site):
    registry.push("library/triggers:1", [tar_of({"a": ""})], OnBuild=["RUN true"])
    with pytest.raises(BuildFailed, match="ONBUILD"):
        site.build("FROM triggers:1")


def test_a_download_is_counted_as_it_grows_whatever_its_manifest_says(registry, site, monkeypatch):
    registry.push("library/bomb:1", [bytes(20 << 20)])
    monkeypatch.setattr(workspace, "MAX_BYTES", 1 << 20)
    with pytest.raises(BuildFailed, match="has written over"):
        site.build("FROM bomb:1")


def test_doctor_asks_for_skopeo_only_where_the_policy_names_a_registry(tmp_path, monkeypatch):
    (policy := tmp_path / "policy.toml").write_text('registries = ["registry.example"]')
    assert pull_advice(Risk.MEDIUM, Settings(policy=policy)) == []
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install skopeo" in pull_advice(Risk.MEDIUM, Settings(policy=policy))[0]
    assert pull_advice(Risk.MEDIUM, Settings()) == []
