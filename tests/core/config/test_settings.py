"""Settings, from flags, variables and the file."""

import pytest

from goldcage import ConfigError
from goldcage_core.config.settings import Settings
from goldcage_workers.settings import WorkerSettings


@pytest.fixture
def write(tmp_path):
    def file(content):
        (path := tmp_path / "file.toml").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return file


def test_flags_beat_variables_which_beat_the_file(write, monkeypatch):
    text = "max_tries = 7\n[worker]\nslots = 1\ngrace = 1\nlease = 1\n"
    monkeypatch.setenv("GOLDCAGE_CONFIG", str(write(text)))
    monkeypatch.setenv("GOLDCAGE_WORKER_GRACE", "2")
    monkeypatch.setenv("GOLDCAGE_WORKER_LEASE", "2")
    options = WorkerSettings.load(lease=3, slots=None)
    assert (options.slots, options.grace, options.lease) == (1, 2, 3)
    assert Settings.load().max_tries == 7


def test_a_bad_setting_is_named_where_it_was_set(write, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_WORKER_SLOTS", "0")
    with pytest.raises(ConfigError, match="GOLDCAGE_WORKER_SLOTS: must be greater"):
        WorkerSettings.load()
    for text, message in [("redis_ulr = 1", "'redis_url'"), ("[wroker]", "'worker'")]:
        monkeypatch.setenv("GOLDCAGE_CONFIG", str(write(text)))
        with pytest.raises(ConfigError, match=f"file.toml.*did you mean {message}"):
            Settings.load()


def test_a_number_too_long_to_read_is_a_mistake_in_the_file(write, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_CONFIG", str(write("max_queued = " + "9" * 5000)))
    with pytest.raises(ConfigError, match="not valid TOML"):
        Settings.load()


def test_a_table_that_nothing_reads_is_refused(write, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_CONFIG", str(write("[sessions]\nidle = 5")))
    with pytest.raises(ConfigError, match="unknown table 'sessions'"):
        Settings.load()


@pytest.mark.parametrize(
    ("name", "section", "hint"),
    [
        ("GOLDCAGE_POLCY", Settings, "did you mean GOLDCAGE_POLICY?"),
        ("GOLDCAGE_POLICY_FILE", Settings, "did you mean GOLDCAGE_POLICY?"),
        ("goldcage_policy", Settings, "did you mean GOLDCAGE_POLICY?"),
        ("GOLDCAGE_CONFIG_FILE", Settings, "did you mean GOLDCAGE_CONFIG?"),
        ("GOLDCAGE_WORKER_POLICY", Settings, "did you mean GOLDCAGE_POLICY?"),
        ("GOLDCAGE_WORKER_REPLICAS", Settings, "did you mean GOLDCAGE_REPLICAS?"),
        ("GOLDCAGE_WROKER_SLOTS", WorkerSettings, "did you mean GOLDCAGE_WORKER_SLOTS?"),
        ("GOLDCAGE_WORKERS_GRACE", WorkerSettings, "did you mean GOLDCAGE_WORKER_GRACE?"),
        ("GOLDCAGE_WORKER_SLOT", WorkerSettings, "did you mean GOLDCAGE_WORKER_SLOTS?"),
    ],
)
def test_a_slip_for_a_setting_is_refused(monkeypatch, name, section, hint):
    monkeypatch.delenv("GOLDCAGE_CONFIG", raising=False)
    monkeypatch.setenv(name, "private")
    with pytest.raises(ConfigError, match=f"^{name} is not a setting") as refusal:
        section.load()
    assert (hint in str(refusal.value), "private" in str(refusal.value)) == (True, False)


def test_a_users_own_variables_are_left_alone(monkeypatch):
    own = "VERSION TOKEN TRACKER_TOKEN GATEWAY_URL WORKER_IMAGE REDIS_HOST REDIS_PORT API_KEY"
    for name in (*own.split(), "POLICY", "POLICY_FILE"):
        monkeypatch.setenv(f"GOLDCAGE_{name}", "own")
    assert str(Settings.load().policy) == "own"
    assert WorkerSettings.load()


@pytest.mark.parametrize("name", ["KEY_FILE", "KEYS", "URLS", "REDIS_USER", "CONFIG_DIR"])
def test_a_users_variable_may_resemble_a_setting_that_is_plainly_missed(monkeypatch, name):
    for setting in "CONFIG", "KEY", "URL", "REDIS_URL":
        monkeypatch.delenv(f"GOLDCAGE_{setting}", raising=False)
    monkeypatch.setenv(f"GOLDCAGE_{name}", "own")
    assert Settings.load()


def test_nothing_is_a_slip_for_a_setting_that_is_given(monkeypatch, write):
    monkeypatch.setenv("GOLDCAGE_POLICY_FILE", "own")
    assert Settings.load(policy="flag")
    monkeypatch.setenv("GOLDCAGE_CONFIG", str(write('policy = "file"')))
    assert Settings.load()


def test_what_kubernetes_sets_for_a_service_of_our_name_is_left_alone(monkeypatch):
    for service in "GOLDCAGE", "GOLDCAGE_WORKER", "GOLDCAGE_REDIS":
        for name, value in {
            "SERVICE_HOST": "10.0.0.1",
            "SERVICE_PORT": "80",
            "SERVICE_PORT_HTTP_ALT": "80",
            "PORT": "tcp://10.0.0.1:80",
            "PORT_80_TCP": "tcp://10.0.0.1:80",
            "PORT_80_TCP_PROTO": "tcp",
            "PORT_80_TCP_PORT": "80",
            "PORT_53_UDP_ADDR": "10.0.0.1",
        }.items():
            monkeypatch.setenv(f"{service}_{name}", value)
    monkeypatch.setenv("GOLDCAGE_EMPTY", "")
    assert Settings.load()
    assert WorkerSettings.load().port is None
