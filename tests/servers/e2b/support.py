"""Points E2B's SDKs at a gateway."""

from goldcage_core.ledger.access.keys import e2b_spelling


def close_all(site, **whose):
    for session in site.gateway.ledger.sessions.page(state="live", **whose).items:
        site.gateway.ledger.sessions.close(session.id)


def variables(gateway, key):
    """With either address missing, an SDK would send the key to E2B's cloud."""
    urls = dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL"), gateway.url)
    return urls | {
        "E2B_API_KEY": e2b_spelling(key),
        "E2B_DOMAIN": "unused.invalid",
        "no_proxy": "*",
    }


def options(gateway, key):
    return {"api_url": gateway.url, "sandbox_url": gateway.url, "api_key": key}


def out(sandbox, command, **how):
    return sandbox.commands.run(command, **how).stdout.strip()
