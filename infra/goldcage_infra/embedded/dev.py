"""`goldcage dev`: the embedded fleet, for clients on this host to find."""

import json
import logging
import os
import threading
from contextlib import closing, suppress
from pathlib import Path

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_core.errors import GoldcageError, HostError
from goldcage_core.policy import load_policy
from goldcage_infra.control.webhooks.sender import WebhookSettings
from goldcage_infra.embedded import gateway
from goldcage_infra.embedded.fleet import Fleet
from goldcage_infra.terminal import notice
from goldcage_servers.gateway.settings import GatewaySettings
from goldcage_workers.images.store import BASE, ImageStore
from goldcage_workers.runtimes.registry import drivers_for, runtime_named

log = logging.getLogger("goldcage.dev")


def serve(settings: Settings, options: GatewaySettings) -> None:
    """Runs the fleet until an exception, which is how signals arrive."""
    usual = load_policy(settings.policy).default_risk
    ImageStore(settings.home).get(BASE)
    problems = {risk: problem for risk in Risk if (problem := _problem(risk, settings))}
    _require(problems, usual)
    WebhookSettings.load().trust()  # Or control would fail again and again, behind "Ready".
    if settings.redis_url:
        notice("clients that have GOLDCAGE_REDIS_URL or redis_url set will not use this fleet")
    elif settings.url:
        notice("clients that have GOLDCAGE_URL or url set use that gateway, which may be another")

    address = settings.home / "dev.json"
    with Fleet(settings, durable=True, private=False) as fleet:
        front = gateway.start(fleet, options)
        fleet.start("control", "control").settled = True
        problems |= fleet.start_workers([risk for risk in Risk if risk not in problems])
        _require(problems, usual)
        for risk, problem in problems.items():
            log.info("a risk is not served", extra={"risk": risk, "why": problem})
        access_lines = gateway.access_lines(front) if front else []
        try:
            _publish(address, fleet.url)
            served = " and ".join(risk for risk in Risk if risk not in problems)
            ready = f"Ready: serving {served} risk at {fleet.url}. Ctrl-C stops."
            # In one write, as a program that waits for us may read only the first line.
            print("\n".join([ready, *access_lines, ""]), end="", flush=True)
            threading.Event().wait()
        finally:
            address.unlink(missing_ok=True)
            _say_what_is_awaited(fleet)


def _say_what_is_awaited(fleet: Fleet) -> None:
    with suppress(GoldcageError), fleet.ledger() as ledger:
        queues = ledger.admin.overview(patience=0).queues
        sessions = sum(queue.sessions for queue in queues)
        jobs = sum(queue.running for queue in queues) - sessions
        if jobs or sessions:
            notice(
                f"waiting, for the workers' grace at most, for running jobs ({jobs}) to end and "
                f"open sessions ({sessions}) to be saved; a second Ctrl-C stops them now"
            )


def _problem(risk: Risk, settings: Settings) -> str | None:
    """Why none of the risk's runtimes passes its quick check, if none does."""
    faults = []
    for driver in drivers_for(risk):
        try:
            with closing(runtime_named(driver, settings)) as runtime:
                runtime.check()
            return None
        except GoldcageError as error:
            faults.append(str(error))
    return "; and ".join(faults)


def _require(problems: dict[Risk, str], usual: Risk) -> None:
    """Without the default risk, the fleet would look well while ordinary jobs waited for good."""
    if usual in problems:
        raise HostError(f"this host cannot serve {usual} risk: {problems[usual]}")


def _publish(path: Path, url: str) -> None:
    new = path.with_suffix(".new")
    new.write_text(json.dumps({"version": 1, "redis_url": url, "pid": os.getpid()}) + "\n")
    new.chmod(0o644)  # It holds no secret: the socket's own mode keeps others out.
    new.replace(path)
