"""Finding the indexes that the host's own package managers are set up for. None is contacted."""

import base64
import os

import pytest

from goldcage_core.errors import ConfigError
from goldcage_workers.egress.indexes import apt, npm, pip
from goldcage_workers.egress.indexes.source import Absent, Index, Login
from goldcage_workers.egress.settings import EgressSettings
from goldcage_workers.guest.network import APT_OFFER
from tests.workers.egress.support import VALUE, leaks

KEY = "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nabcd\n-----END PGP PUBLIC KEY BLOCK-----\n"


@pytest.fixture(autouse=True)
def bare_host(monkeypatch, tmp_path):
    for name in [*os.environ]:
        if name.lower().startswith(("pip_", "npm_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("HOME", str(tmp_path))


def told(source):
    text = b"".join(source.files.values())
    assert leaks(text + repr(source).encode()) == []
    return text.decode()


def test_pips_indexes_logins_and_proxy(monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:p%40ss@one.test/simple")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "file:///wheels http://two.test:81/x/")
    monkeypatch.setenv("PIP_PROXY", "near.test:3128")
    monkeypatch.setenv("no_proxy", "two.test")
    (tmp_path / ".netrc").write_text(f"machine two.test login you password {VALUE}\n")
    source = pip.find(())
    assert source.indexes == [
        Index("https://one.test/simple/", Login.basic("me", "p@ss")),
        Index("http://two.test:81/x/", Login.basic("you", VALUE)),
    ]
    assert "index-url = https://one.test/simple/\n" in told(source)
    assert source.proxy_for("https", "one.test") == Index("http://near.test:3128/")
    assert source.proxy_for("http", "two.test") is None


def test_a_pip_with_no_index_has_only_those_that_the_operator_names(monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(Absent, match="no index"):
        pip.find(())
    assert pip.find(["http://one.test"]).indexes == [Index("http://one.test/")]


@pytest.mark.needs_setup
def test_npms_registries_and_logins(monkeypatch, tmp_path):
    monkeypatch.setenv("TOKEN", VALUE)
    pair = base64.b64encode(b"me:pass").decode()
    (tmp_path / ".npmrc").write_text(
        "\ufeffregistry = https://one.test/npm ; ours\r\n\r\n//one.test/:_authToken=${TOKEN}\r\n"
        f'@a:registry=https://two.test/\r\n//two.test/:_auth="{pair}"\r\n'
        "@b:registry=https://you:word@three.test/\r\n#@c:registry=https://four.test/\r\n"
    )
    source = npm.find(None)
    assert set(source.indexes) >= {
        Index("https://one.test/npm/", Login.bearer(VALUE)),
        Index("https://two.test/", Login.basic("me", "pass")),
        Index("https://three.test/", Login.basic("you", "word")),
    }
    assert "@b:registry=https://three.test/\n" in told(source)
    assert "four" not in told(source)


@pytest.mark.needs_setup
def test_apts_sources_keys_logins_and_proxies(monkeypatch, tmp_path):
    (tmp_path / "sources.list.d").mkdir()
    inline = "".join(f" {line or '.'}\n" for line in KEY.splitlines())
    files = {
        "apt.conf": f'Dir::Etc "{tmp_path}"; Acquire::http::Proxy "http://near.test:1";'
        'Acquire::http::Proxy::two.test "DIRECT";',
        "key.gpg": "binary",
        "sources.list": f"# ours\n\ndeb [signed-by={tmp_path}/key.gpg] https://one.test/a x main\n"
        "deb file:/local ./\n",
        "sources.list.d/more.sources": "# ours\n\nTypes: deb\nURIs: http://two.test/b\n"
        "Suites: x-updates\nComponents: main\nTrusted: yes\n\n\n# theirs\nTypes: deb\n"
        f"URIs: http://one.test/c\nSuites: y\nComponents: main\nSigned-By:\n{inline}",
        "auth.conf": f"machine one.test login me password {VALUE}\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    source = apt.find(None)
    assert source.indexes == [
        Index("https://one.test/a/", Login.basic("me", VALUE)),
        Index("http://two.test/b/"),
        Index("http://one.test/c/"),  # As in apt, a login with no scheme is for https alone.
    ]
    keys = {content: path for path, content in source.files.items()}
    assert source.files[APT_OFFER].decode() in told(source)
    assert source.files[APT_OFFER].decode().splitlines() == [
        f"x deb [signed-by={keys[b'binary']}] https://one.test/a/ x main",
        "x deb [trusted=yes] http://two.test/b/ x-updates main",
        f"y deb [signed-by={keys[KEY.encode()]}] http://one.test/c/ y main",
    ]
    assert source.proxy_for("https", "one.test") == Index("http://near.test:1/")
    assert source.proxy_for("http", "two.test") is None


@pytest.mark.parametrize("setting", ["pip_indexes", "npm_registry", "package_files", "apt_sources"])
def test_a_bad_setting_is_named_and_not_quoted(monkeypatch, setting):
    monkeypatch.setenv(variable := EgressSettings.variable(setting), "ftp://me:hunter2@one.test/")
    with pytest.raises(ConfigError, match="must be") as caught:
        EgressSettings.load()
    assert setting in str(caught.value) or variable in str(caught.value)
    assert "hunter2" not in str(caught.value)
