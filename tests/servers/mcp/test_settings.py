"""What the operator's settings ask of a session."""

import pytest

from goldcage import ConfigError
from goldcage_servers.mcp.settings import McpSettings


def test_only_what_was_given_is_passed_on():
    given = McpSettings.load(idle=86_400, memory_mb=None, timeout=5).session()
    assert given == {"idle": 86_400, "labels": {"via": "mcp"}}


def test_times_that_contradict_each_other_are_refused():
    with pytest.raises(ConfigError, match="idle"):
        McpSettings.load(idle=60, lifetime=30)
