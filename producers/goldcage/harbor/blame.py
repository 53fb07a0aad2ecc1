"""Keeps a trial that the fleet failed from getting a reward."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from goldcage import FileError, GoldcageError, InvalidAction, SessionEnded
from goldcage.adapter_tools import SandboxLost

_spoiled: dict[Hashable, str] = {}
"""By trial, as a verifier may have an environment of its own."""


class RuntimeRequestError(SandboxLost):
    """The fleet failed a trial.

    Harbor goes by an error's name. Under this one it retries the trial and does not grade it.
    """


@contextmanager
def noting_faults(trial: Hashable) -> Iterator[None]:
    try:
        yield
    except (FileError, InvalidAction):
        raise
    except GoldcageError as error:
        why = error.summary if isinstance(error, SessionEnded) else str(error)
        _spoiled.setdefault(trial, why)
        check_unspoiled(trial, error)


def check_unspoiled(trial: Hashable, cause: Exception | None = None) -> None:
    """Raises the trial's first fault again, as agents, and Harbor itself, swallow some errors."""
    if trial in _spoiled:
        mend = "run the trial again, as --max-retries does"
        raise RuntimeRequestError(f"{_spoiled[trial]}; {mend}") from cause
