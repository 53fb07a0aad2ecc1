"""A sandbox in the shapes that the SDKs read."""

import json
import math
from datetime import UTC, datetime, timedelta
from typing import Any

from goldcage import SessionInfo
from goldcage_servers.e2b.sandboxes import Facts, Sandbox, stays_paused
from goldcage_servers.e2b.tenancy import Tenancy

ENVD_VERSION = "0.6.4"
"""The SDKs choose what they may ask for by this."""
DOMAIN = "goldcage-does-not-support-get-host.invalid"
"""`get_host` asks us nothing. Without a domain, it would send its caller's traffic to E2B's."""


async def with_tokens(sandbox: Sandbox) -> dict[str, Any]:
    """Gives what a client needs in order to use the sandbox."""
    gateway, key_id = sandbox.tenancy.gateway, sandbox.tenancy.caller.key_id
    token = await gateway.call(gateway.keys.token, key_id, sandbox.id)
    tokens = {"envdAccessToken": token, "trafficAccessToken": token}
    return _identity(sandbox.info, sandbox.facts) | tokens


def in_detail(tenancy: Tenancy, info: SessionInfo, facts: Facts, metadata: str) -> dict[str, Any]:
    started = info.opened_at or info.created_at
    ends = info.deadline_at or datetime.now(UTC) + timedelta(seconds=info.deadline or 0)
    profile = tenancy.profile(info.profile)
    return _identity(info, facts) | {
        "startedAt": started.isoformat(),
        "endAt": ends.isoformat(),
        "state": "paused" if stays_paused(info) else "running",
        "cpuCount": math.ceil(info.cpus),
        "memoryMB": info.memory_mb,
        "diskSizeMB": info.disk_mb,
        "metadata": json.loads(metadata),
        "allowInternetAccess": bool(profile and profile.networked),
        "lifecycle": {
            "autoResume": facts.auto_resume,
            "onTimeout": "pause" if info.on_deadline == "pause" else "kill",
        },
        "pausedRetentionSeconds": None,
        "expiresAt": None,
    }


def _identity(info: SessionInfo, facts: Facts) -> dict[str, Any]:
    return {
        "sandboxID": info.id,
        "templateID": facts.template,
        "alias": facts.template,
        "clientID": "goldcage",
        "envdVersion": ENVD_VERSION,
        "domain": DOMAIN,
    }
