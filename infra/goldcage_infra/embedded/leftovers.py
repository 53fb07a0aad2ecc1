"""Takes out of the store what an embedded fleet would otherwise leave there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from goldcage_core.config.settings import Settings
from goldcage_core.errors import GoldcageError
from goldcage_core.patience import patience
from goldcage_infra.embedded import store
from goldcage_infra.terminal import notice

if TYPE_CHECKING:
    from goldcage_core.ledger import Ledger

PATIENCE = 5.0


def begin_journal(settings: Settings, url: str) -> int:
    from goldcage_core.ledger.content import journal

    return journal.begin(settings, url)


def clear(settings: Settings) -> None:
    """Removes the content of fleets that forget their jobs: this one, and any that was killed."""
    from goldcage_core.ledger.content import journal

    with _or_next_time():
        store.clear(settings.home)
        if settings.store:
            journal.clear(settings)


def sweep(connect: Callable[[], "Ledger"], *, alone: bool) -> None:
    """Removes the content of a durable fleet's jobs that are gone. `alone`, no upload will end."""
    with _or_next_time(), connect() as ledger:
        ledger.reaper.reap()
        if alone:
            ledger.sweeper.end_holds()
        ledger.sweeper.sweep()


@contextmanager
def _or_next_time() -> Iterator[None]:
    try:
        with patience(PATIENCE):
            yield
    except (GoldcageError, OSError) as error:
        notice(f"content stays in the store until a fleet next stops here: {error}")
