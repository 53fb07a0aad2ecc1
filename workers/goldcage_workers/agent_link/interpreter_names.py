"""The names of a session's interpreters, and the losses of variables that only the host knows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from goldcage_core.errors import InvalidAction

DEFAULT = ""
MAX_NAMED = 32


class InterpreterNames:
    """A name has its place from its first cell until it is stopped, also if its Python dies.

    The host keeps them because they must outlast the agent, when only the files come back.
    """

    def __init__(self, default_lost: str | None, named: Mapping[str, str | None]) -> None:
        self._untold = {DEFAULT: default_lost, **named}
        """By name, the loss that its next cell is to report, if there is one."""

    @property
    def default_lost(self) -> str | None:
        return self._untold.get(DEFAULT)

    @property
    def named(self) -> dict[str, str | None]:
        return {name: loss for name, loss in self._untold.copy().items() if name != DEFAULT}

    @contextmanager
    def admitting(self, name: str) -> Iterator[None]:
        """Gives a new name its place, unless the block refuses its cell. Raises `InvalidAction`."""
        if name == DEFAULT or name in self._untold:
            yield
            return
        if len(self.named) >= MAX_NAMED:
            raise InvalidAction(
                f"a session may have {MAX_NAMED} named interpreters; end one with stop_interpreter",
                field="interpreter_name",
            )
        self._untold[name] = None
        try:
            yield
        except InvalidAction:
            del self._untold[name]
            raise

    def lose(self, name: str, why: str) -> None:
        self._untold[name] = self._untold.get(name) or why

    def tell(self, name: str) -> str | None:
        """Gives the loss that is yet to be reported, once."""
        loss, self._untold[name] = self._untold.get(name), None
        return loss

    def free(self, name: str) -> None:
        self._untold.pop(name, None)
