"""A whole fleet on one host: `goldcage dev`, and the private one that a single command starts."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from goldcage_core.config.discovery import find_url
from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_core.errors import HostError


@contextmanager
def reach(
    settings: Settings, risks: Collection[Risk], *, durable: bool = False, jobs: int = 1
) -> Iterator[str]:
    """Yields the URL of the configured or running fleet, or of a private one that serves `risks`.

    A `durable` private fleet keeps its jobs, apart from those of `goldcage dev`: its
    workers stop with the command, and would cost those their attempts.
    `jobs` is how many the command will send.
    """
    if url := find_url(settings):
        yield url
        return
    from goldcage_infra.embedded.fleet import Fleet
    from goldcage_infra.host import need_root, need_worker_extra

    purpose = "no fleet is running and GOLDCAGE_REDIS_URL is not set; starting one"
    need_worker_extra(purpose)
    need_root(purpose)
    with Fleet(settings, durable=durable, private=True) as fleet:
        for risk, problem in fleet.start_workers(risks, jobs=jobs).items():
            raise HostError(f"this host cannot serve {risk} risk: {problem}")
        yield fleet.url
