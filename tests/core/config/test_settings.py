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
