"""What the command line may use of the client, besides its public names.

It is apart from server_api.py, which loads Redis's library. It may change in any release.
"""

from contextlib import closing
from typing import TYPE_CHECKING, Any

from goldcage import Action, Client, Job, Process, Session
from goldcage._backends.leaving import tidy
from goldcage._backends.processes.starting import Tty, starting
from goldcage_core.config.settings import Settings
from goldcage_core.contract.operations import Start

if TYPE_CHECKING:
    from goldcage_core.contract.usage_report import UsageReport

__all__ = [
    "check_open",
    "job_or_process",
    "start_for_most_output",
    "submit_for_most_output",
    "tidy",
    "usage_from",
]


def submit_for_most_output(client: Client, action: Action) -> Job:
    """Submits the action, wishing for as large a `max_output` as the policy gives freely.

    The wish is no part of the action, so it changes neither what a key names nor the risk.
    """
    return Job(client._backend, client._backend.submit(action, most_output=True))


def start_for_most_output(session: Session, action: Action, tty: Tty = False) -> Process:
    """Starts a process, with the same wish as `submit_for_most_output`."""
    return session._start(starting(action, tty), None, most_output=True)


def job_or_process(client: Client, job_id: str) -> Job:
    """Finds any job that the client may see. One that is a process is given as a `Process`."""
    job = client._backend.summary(job_id)
    if job.op != Start.name or not job.session:
        return Job(client._backend, job_id)
    sessions = client._sessions.everyones()
    return Session(client._backend, sessions, job.session, owned=False).process(job_id)


def check_open(session: Session) -> None:
    """Raises `SessionEnded`, with its cause, if the session has ended."""
    session.info().check()


def usage_from(gateway: str, settings: Settings, **asked: Any) -> "UsageReport":
    """Gives as much as the settings' key may see. `asked` are the route's parameters."""
    from goldcage._backends.http.link import Link  # Late, so that `goldcage run` starts fast.
    from goldcage_core.contract.usage_report import UsageReport

    given = {name: value for name, value in asked.items() if value}
    with closing(Link(gateway, settings.key, settings.redis_patience)) as link:
        return UsageReport.model_validate(link.call("GET", "/v1/usage", params=given))
